#include <string.h>

#include "daemon/base/util.h"
#include "proto/shape.h"
#include "tests/support/suite.h"

static const uint64_t counts[] = {1, 0, 5, /* all_to_all_v's out_counts: */ 2, 2, 3};

/* Of 3 ranks, with 10 i32 each or `counts`, and rank 2 as the root. */
static struct call_spec spec_of(enum call_kind kind)
{
    bool uneven = kind_count_arrays(kind);
    return (struct call_spec){.shape = {.kind = kind,
                                        .count = uneven ? 0 : 10,
                                        .type = COLLD_I32,
                                        .op = kind_reduces(kind) ? COLLD_SUM : 0,
                                        .root = kind_has_root(kind) ? 2 : 0},
                              .counts = uneven ? counts : NULL,
                              .size = 3};
}

static colld_status check(const struct call_spec *spec, uint32_t rank)
{
    struct extents extents;
    struct text why;
    return spec_check(spec, rank, &extents, &why);
}

START_TEST(each_kind_has_its_buffers)
{
    static const struct {
        enum call_kind kind;
        uint32_t rank;
        struct extents extents;
    } cases[] = {
        {CALL_ALL_REDUCE, 1, {40, 40}},
        {CALL_REDUCE, 1, {40, 0}},
        {CALL_REDUCE, 2, {40, 40}},
        {CALL_REDUCE_SCATTER, 1, {120, 40, 0, 40}},
        {CALL_REDUCE_SCATTER_V, 2, {24, 20, 0, 4}},
        {CALL_ALL_GATHER, 2, {40, 120, 80, 0}},
        {CALL_ALL_GATHER_V, 1, {0, 24, 4, 0}},
        {CALL_BROADCAST, 1, {0, 40}},
        {CALL_BROADCAST, 2, {40, 0}},
        {CALL_GATHER, 0, {40, 0}},
        {CALL_GATHER, 2, {40, 120, 80, 0}},
        {CALL_SCATTER, 0, {0, 40}},
        {CALL_SCATTER, 2, {120, 40, 0, 80}},
        {CALL_ALL_TO_ALL, 1, {120, 120}},
        {CALL_ALL_TO_ALL_V, 1, {24, 28}},
        {CALL_SEND, 1, {40, 0}},
        {CALL_RECV, 1, {0, 40}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct call_spec spec = spec_of(cases[i].kind);
        struct extents extents;
        struct text why;
        ck_assert_int_eq(spec_check(&spec, cases[i].rank, &extents, &why), COLLD_OK);
        ck_assert_msg(memcmp(&extents, &cases[i].extents, sizeof(extents)) == 0, "case %zu", i);
    }
}
END_TEST

START_TEST(only_the_own_block_may_overlap)
{
    struct call_spec spec = spec_of(CALL_ALL_GATHER);
    struct extents extents;
    struct text why;
    const uint64_t out = 1000;
    ck_assert_int_eq(spec_check(&spec, 1, &extents, &why), COLLD_OK);
    for (uint64_t in = out - 50; in < out + 130; in++) {
        bool in_place;
        bool apart = in + 40 <= out || in >= out + 120;
        colld_status status = spec_check_overlap(&spec, &extents, in, out, &in_place, &why);
        ck_assert_int_eq(status, apart || in == out + 40 ? COLLD_OK : COLLD_ERR_INVALID);
        ck_assert(status || in_place == !apart);
    }
}
END_TEST

START_TEST(every_rank_refuses_a_size_that_overflows_at_the_root)
{
    struct call_spec spec = spec_of(CALL_GATHER);
    spec.shape.count = UINT64_C(1) << 53;
    for (uint32_t rank = 0; rank < 3; rank++)
        ck_assert_int_eq(check(&spec, rank), COLLD_ERR_INVALID);
    spec.shape.count /= 2;
    ck_assert_int_eq(check(&spec, 0), COLLD_OK);
}
END_TEST

START_TEST(fields_that_a_kind_does_not_use_must_be_zero)
{
    struct call_spec specs[6];
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        specs[i] = spec_of(CALL_ALL_GATHER);
    specs[0].shape.op = COLLD_SUM;
    specs[1].shape.root = 1;
    specs[2].shape.reserved[2] = 1;
    specs[3].counts = counts;
    specs[4].shape.kind = CALL_BARRIER;
    specs[5].shape.kind = CALL_KIND_END;
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        ck_assert_msg(check(&specs[i], 0) == COLLD_ERR_INVALID, "case %zu", i);
}
END_TEST

START_TEST(doubling_is_limited_by_what_it_carries)
{
    struct call_spec spec = spec_of(CALL_ALL_REDUCE);
    spec.shape.algorithm = ALGORITHM_DOUBLING;
    spec.shape.type = COLLD_F16; /* whose partial sums are f32 */
    spec.shape.count = DOUBLING_MAX_BYTES / 4;
    ck_assert_int_eq(check(&spec, 0), COLLD_OK);
    spec.reproducible = true; /* and now all three inputs travel */
    ck_assert_int_eq(check(&spec, 0), COLLD_ERR_UNSUPPORTED);
    spec.reproducible = false;
    spec.shape.count++;
    ck_assert_int_eq(check(&spec, 0), COLLD_ERR_UNSUPPORTED);
    spec.shape.op = COLLD_MAX;
    ck_assert_int_eq(check(&spec, 0), COLLD_OK);
}
END_TEST

START_TEST(names_lead_back_to_their_values)
{
    const char *(*const tables[])(unsigned) = {kind_name, type_name, op_name, algorithm_name};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (unsigned value = 0; value < 300; value++)
            if (tables[i](value))
                ck_assert_int_eq(value_named(tables[i], tables[i](value)), value);
        ck_assert_int_eq(value_named(tables[i], ""), -1);
    }
    ck_assert_int_eq(value_named(type_name, "BF16"), COLLD_BF16);
}
END_TEST

SUITE(shape)
{
    tcase_add_test(tests, each_kind_has_its_buffers);
    tcase_add_test(tests, only_the_own_block_may_overlap);
    tcase_add_test(tests, every_rank_refuses_a_size_that_overflows_at_the_root);
    tcase_add_test(tests, fields_that_a_kind_does_not_use_must_be_zero);
    tcase_add_test(tests, doubling_is_limited_by_what_it_carries);
    tcase_add_test(tests, names_lead_back_to_their_values);
}
