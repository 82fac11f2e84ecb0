/* Every SIMD level that this processor has, against the reference. The kernels are built without
 * sanitizers, so every buffer here touches a page that cannot be read or written. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/util.h"
#include "proto/kernels/kernels.h"
#include "proto/shape.h"
#include "tests/support/reference.h"
#include "tests/support/suite.h"

#define ROOM ((size_t)64 << 10)
#define SOURCES_MAX 5
#define TARGETS_MAX 3
#define POISON 0xa5
#define MARGIN 256

static struct simd_level levels[SIMD_LEVELS_MAX];

/* ROOM bytes between two guards. */
static char *fenced_room(size_t number)
{
    static char *rooms[SOURCES_MAX + TARGETS_MAX];
    if (!rooms[number]) {
        char *all = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ck_assert(all != MAP_FAILED && mprotect(all + ROOM, ROOM, PROT_READ | PROT_WRITE) == 0);
        rooms[number] = all + ROOM;
    }
    return rooms[number];
}

static void expect_bits(const struct simd_level *level, const struct pass *pass, colld_type type,
                        const void *found, const void *expected)
{
    if (memcmp(found, expected, pass->count * reference_size(type)) == 0)
        return;
    size_t at = 0;
    while (reference_load(type, found, at) == reference_load(type, expected, at))
        at++;
    ck_abort_msg("%s: %s of %u x %s: element %zu of %zu is 0x%llx, not 0x%llx", level->name,
                 pass->op ? op_name(pass->op) : "copy", pass->sources, type_name(pass->type), at,
                 (size_t)pass->count, (unsigned long long)reference_load(type, found, at),
                 (unsigned long long)reference_load(type, expected, at));
}

static struct pass pass_of(colld_type type, colld_op op, uint32_t sources, uint32_t targets,
                           size_t count, const struct job_operand *operands)
{
    return (struct pass){.type = type,
                         .op = op,
                         .divisor = op == COLLD_AVG ? sources : 0,
                         .sources = sources,
                         .targets = targets,
                         .count = count,
                         .operands = operands};
}

/* The bits of `variant` choose the end of the room, streaming, and whether it is in place. */
static void check_pass(const struct simd_level *level, struct test_data data, size_t count,
                       unsigned variant)
{
    static char expected[ROOM];
    static char poison[MARGIN];
    bool at_end = variant & 1;
    uint32_t sources = data.op ? 1 + data.seed % SOURCES_MAX : 1;
    uint32_t targets = 1 + data.seed % TARGETS_MAX;
    size_t bytes = count * reference_size(data.type);
    struct job_operand operands[SOURCES_MAX + TARGETS_MAX];
    memset(poison, POISON, MARGIN);
    for (uint32_t i = 0; i < sources + targets; i++) {
        char *start = fenced_room(i) + (at_end ? ROOM - bytes : 0);
        operands[i] = (struct job_operand){start};
        memset(at_end ? start - MARGIN : start, POISON, bytes + MARGIN);
        if (i < sources)
            reference_fill(&data, (int)i, 0, count, start);
    }
    if (variant & 4)
        operands[sources] = operands[sources - 1];
    if (data.op)
        reference_fill_reduced(&data, (int)sources, 0, count, expected);
    else
        reference_fill(&data, 0, 0, count, expected);
    struct pass pass = pass_of(data.type, data.op, sources, targets, count, operands);
    level->run(&pass, variant & 2);
    for (uint32_t i = sources; i < sources + targets; i++) {
        const char *target = operands[i].data;
        expect_bits(level, &pass, data.type, target, expected);
        if (memcmp(at_end ? target - MARGIN : target + bytes, poison, MARGIN) != 0)
            ck_abort_msg("%s wrote outside %zu %s", level->name, count, type_name(data.type));
    }
}

START_TEST(every_type_and_operator_matches_the_reference)
{
    static const size_t counts[] = {0, 1, 3, 15, 16, 17, 31, 63, 64, 65, 255, 256, 257, 1027};
    uint64_t seed = 0;
    for (colld_type type = COLLD_BOOL; type <= COLLD_F64; type++)
        for (colld_op op = 0; op <= COLLD_BXOR; op++)
            for (size_t i = 0; reference_defines(type, op) && i < COUNT_OF(counts) * 8; i++)
                check_pass(&levels[_i], (struct test_data){type, op, seed++, true}, counts[i / 8],
                           i % 8);
}
END_TEST

/* A pass from one source to one target, either of which may be f32. */
static void convert(const struct simd_level *level, colld_type type, colld_type from, colld_type to,
                    void *in, size_t count)
{
    void *found = xcalloc(count, 4);
    void *expected = xcalloc(count, 4);
    for (size_t i = 0; i < count; i++)
        reference_store(to, expected, i,
                        reference_encode(to, reference_decode(from, reference_load(from, in, i))));
    struct job_operand operands[] = {{in, .wide = from != type}, {found, .wide = to != type}};
    struct pass pass = pass_of(type, COLLD_SUM, 1, 1, count, operands);
    level->run(&pass, false);
    expect_bits(level, &pass, to, found, expected);
    free(found);
    free(expected);
}

START_TEST(every_narrow_float_widens_exactly_and_comes_back)
{
    static uint16_t codes[1 << 16];
    for (colld_type type = COLLD_F8E4M3; type <= COLLD_BF16; type++) {
        size_t count = (size_t)1 << 8 * reference_size(type);
        for (size_t code = 0; code < count; code++)
            reference_store(type, codes, code, code);
        convert(&levels[_i], type, type, COLLD_F32, codes, count);
        convert(&levels[_i], type, type, type, codes, count);
    }
}
END_TEST

/* No format keeps more than a float's top 19 bits, and the next decides the rounding. Below that,
 * only zero or not matters. So these are all the floats that can round differently. */
START_TEST(every_float_rounds_to_the_nearest_narrow_one)
{
    static const uint32_t low_bits[] = {0, 1, 0xfff};
    const size_t count = COUNT_OF(low_bits) << 20;
    uint32_t *floats = xcalloc(count, 4);
    for (size_t i = 0; i < count; i++)
        floats[i] = (uint32_t)(i / COUNT_OF(low_bits)) << 12 | low_bits[i % COUNT_OF(low_bits)];
    for (colld_type type = COLLD_F8E4M3; type <= COLLD_BF16; type++)
        convert(&levels[_i], type, COLLD_F32, type, floats, count);
    free(floats);
}
END_TEST

START_TEST(every_pair_of_bytes_reduces_like_the_reference)
{
    static const colld_type types[] = {COLLD_BOOL, COLLD_I8, COLLD_U8, COLLD_F8E4M3, COLLD_F8E5M2};
    static uint8_t left[1 << 16], right[1 << 16], found[1 << 16], expected[1 << 16];
    for (size_t i = 0; i < sizeof(left); i++) {
        left[i] = (uint8_t)i;
        right[i] = (uint8_t)(i >> 8);
    }
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        for (colld_op op = COLLD_SUM; op <= COLLD_BXOR; op++) {
            if (!reference_defines(types[i], op))
                continue;
            struct job_operand operands[] = {{left}, {right}, {found}};
            struct pass pass = pass_of(types[i], op, 2, 1, sizeof(left), operands);
            levels[_i].run(&pass, false);
            reference_reduce(types[i], op, (const void *[]){left, right}, 2, pass.count, expected);
            expect_bits(&levels[_i], &pass, types[i], found, expected);
        }
    }
}
END_TEST

/* Each code meets some that leave it alone, round it, tie, cancel it or overflow. */
START_TEST(every_16_bit_float_sums_like_the_reference)
{
    static const uint16_t steps[] = {0,      1,      0x0400, 0x0480, 0x2c00, 0x3001,
                                     0x8000, 0x8001, 0xd400, 0xfb80, 0xfc00};
    static uint16_t left[1 << 16], right[1 << 16], found[1 << 16], expected[1 << 16];
    for (size_t round = 0; round < 4 * COUNT_OF(steps); round++) {
        colld_type type = round & 1 ? COLLD_F16 : COLLD_BF16;
        colld_op op = round & 2 ? COLLD_AVG : COLLD_SUM;
        for (size_t i = 0; i < COUNT_OF(left); i++) {
            left[i] = (uint16_t)i;
            right[i] = (uint16_t)(i + steps[round / 4]);
        }
        struct job_operand operands[] = {{left}, {right}, {found}};
        struct pass pass = pass_of(type, op, 2, 1, COUNT_OF(left), operands);
        levels[_i].run(&pass, false);
        reference_reduce(type, op, (const void *[]){left, right}, 2, pass.count, expected);
        expect_bits(&levels[_i], &pass, type, found, expected);
    }
}
END_TEST

START_TEST(a_partial_result_in_f32_loses_nothing)
{
    static const colld_op ops[] = {COLLD_SUM, COLLD_PROD, COLLD_AVG};
    static uint16_t expected[777];
    const size_t count = COUNT_OF(expected);
    for (colld_type type = COLLD_F8E4M3; type <= COLLD_BF16; type++) {
        for (size_t op = 0; op < COUNT_OF(ops); op++) {
            struct test_data data = {type, ops[op], op, true};
            struct job_operand operands[5];
            for (int i = 0; i < 5; i++) {
                size_t size = i == 2 ? 4 : reference_size(type);
                operands[i] = (struct job_operand){fenced_room(i) + ROOM - count * size, 0, i == 2};
            }
            reference_fill(&data, 0, 0, count, operands[0].data);
            reference_fill(&data, 1, 0, count, operands[1].data);
            reference_fill(&data, 2, 0, count, operands[3].data);
            struct pass pass = pass_of(type, data.op, 2, 1, count, operands);
            pass.divisor = 0;
            levels[_i].run(&pass, false);
            pass.operands += 2;
            pass.divisor = data.op == COLLD_AVG ? 3 : 0;
            levels[_i].run(&pass, false);
            reference_fill_reduced(&data, 3, 0, count, expected);
            expect_bits(&levels[_i], &pass, type, operands[4].data, expected);
        }
    }
}
END_TEST

START_TEST(the_reference_knows_the_published_formats)
{
    static const struct {
        colld_type type;
        bool exact;
        double value;
        uint64_t bits;
    } known[] = {
        {COLLD_F8E4M3, true, 448, 0x7e},         {COLLD_F8E4M3, true, 0x1p-9, 0x01},
        {COLLD_F8E4M3, false, 464, 0x7e},        {COLLD_F8E4M3, false, 465, 0x7f},
        {COLLD_F8E5M2, true, 57344, 0x7b},       {COLLD_F8E5M2, true, -0x1p-16, 0x81},
        {COLLD_F8E5M2, false, 61440, 0x7c},      {COLLD_F16, true, 65504, 0x7bff},
        {COLLD_F16, false, 65520, 0x7c00},       {COLLD_F16, true, 0x1p-24, 0x0001},
        {COLLD_F16, false, 0x1p-25, 0x0000},     {COLLD_F16, false, 2049, 0x6800},
        {COLLD_F16, false, 2051, 0x6802},        {COLLD_BF16, true, -2, 0xc000},
        {COLLD_BF16, true, 3.140625, 0x4049},    {COLLD_BF16, true, INFINITY, 0x7f80},
        {COLLD_F32, false, 0.1, 0x3dcccccd},     {COLLD_F32, true, -0.0, 0x80000000},
        {COLLD_F64, true, 0x1p-1074, 0x0000001}, {COLLD_F64, true, 0.1, 0x3fb999999999999a},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        ck_assert_uint_eq(reference_encode(known[i].type, known[i].value), known[i].bits);
        ck_assert_int_eq(reference_decode(known[i].type, known[i].bits) == known[i].value,
                         known[i].exact);
    }
}
END_TEST

SUITE(kernels)
{
    int count = (int)simd_levels(levels);
    tcase_add_test(tests, the_reference_knows_the_published_formats);
    tcase_add_loop_test(tests, every_type_and_operator_matches_the_reference, 0, count);
    tcase_add_loop_test(tests, every_narrow_float_widens_exactly_and_comes_back, 0, count);
    tcase_add_loop_test(tests, every_float_rounds_to_the_nearest_narrow_one, 0, count);
    tcase_add_loop_test(tests, every_pair_of_bytes_reduces_like_the_reference, 0, count);
    tcase_add_loop_test(tests, every_16_bit_float_sums_like_the_reference, 0, count);
    tcase_add_loop_test(tests, a_partial_result_in_f32_loses_nothing, 0, count);
#ifdef __x86_64__
    if (count < SIMD_LEVELS_MAX)
        suite_skip(count == 1 ? "the avx2 and avx512 kernels" : "the avx512 kernels",
                   "this processor lacks the instructions");
#endif
}
