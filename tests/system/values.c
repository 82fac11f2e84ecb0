/* Small cases with results that can be worked out on paper. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

#define GUARD 0x5a5a5a5a

static const colld_call each_algorithm[] = {{.algorithm = NULL},
                                            {.algorithm = "direct"},
                                            {.algorithm = "ring"},
                                            {.algorithm = "tree"},
                                            {.algorithm = "doubling"}};
#define ALGORITHMS COUNT_OF(each_algorithm)

static void run_both(const char *one_daemon, const char *several, void (*run)(struct rank *rank))
{
    run_job("", (struct job_spec){.layout = one_daemon, .run = run});
    run_job(NO_BOARD, (struct job_spec){.layout = one_daemon, .run = run});
    run_job("", (struct job_spec){.layout = several, .run = run});
}

static void expect_all_reduce(const struct rank *rank, const void *in, const void *expected,
                              size_t count, colld_type type, colld_op op)
{
    size_t bytes = count * reference_size(type);
    char *out = malloc(bytes);
    EXPECT(out);
    for (size_t i = 0; i < ALGORITHMS; i++) {
        memset(out, 0xa5, bytes);
        EXPECT_OK(colld_all_reduce(rank->group, in, out, count, type, op, &each_algorithm[i]));
        EXPECT_MSG(memcmp(out, expected, bytes) == 0, "%s of %s is wrong on algorithm %s",
                   op_name(op), type_name(type), algorithm_name(i));
    }
    free(out);
}

static void call_with_nothing(struct rank *rank)
{
    static const size_t zeros[5];
    colld_group *group = rank->group;
    EXPECT_OK(colld_all_reduce(group, NULL, NULL, 0, COLLD_F32, COLLD_SUM, NULL));
    EXPECT_OK(colld_reduce(group, NULL, NULL, 0, COLLD_F32, COLLD_SUM, 1, NULL));
    EXPECT_OK(colld_reduce_scatter(group, NULL, NULL, 0, COLLD_F32, COLLD_SUM, NULL));
    EXPECT_OK(colld_reduce_scatter_v(group, NULL, NULL, zeros, COLLD_F32, COLLD_SUM, NULL));
    EXPECT_OK(colld_all_gather(group, NULL, NULL, 0, COLLD_F32, NULL));
    EXPECT_OK(colld_all_gather_v(group, NULL, NULL, zeros, COLLD_F32, NULL));
    EXPECT_OK(colld_broadcast(group, NULL, 0, COLLD_F32, 2, NULL));
    EXPECT_OK(colld_gather(group, NULL, NULL, 0, COLLD_F32, 3, NULL));
    EXPECT_OK(colld_scatter(group, NULL, NULL, 0, COLLD_F32, 4, NULL));
    EXPECT_OK(colld_all_to_all(group, NULL, NULL, 0, COLLD_F32, NULL));
    EXPECT_OK(colld_all_to_all_v(group, NULL, zeros, NULL, zeros, COLLD_F32, NULL));
    if (rank->rank == 0)
        EXPECT_OK(colld_send(group, NULL, 0, COLLD_F32, 1, 0, NULL));
    if (rank->rank == 1)
        EXPECT_OK(colld_recv(group, NULL, 0, COLLD_F32, 0, 0, NULL));

    static const size_t ones[] = {1, 1, 1, 1, 1};
    static const size_t from_others[] = {1, 1, 0, 1, 1};
    int32_t me = rank->rank;
    int32_t in[] = {10 * me, 10 * me + 1, 10 * me + 2, 10 * me + 3, 10 * me + 4};
    int32_t out[] = {GUARD, GUARD, GUARD, GUARD, GUARD};
    EXPECT_OK(colld_all_to_all_v(group, me == 2 ? NULL : in, me == 2 ? zeros : ones, out,
                                 from_others, COLLD_I32, NULL));
    EXPECT(memcmp(out, (int32_t[]){me, 10 + me, 30 + me, 40 + me, GUARD}, sizeof(out)) == 0);
    expect_all_reduce(rank, &me, &(int32_t){10}, 1, COLLD_I32, COLLD_SUM);
}

START_TEST(empty_calls_succeed_and_leave_the_group_in_step)
{
    run_both("00000", "20110", call_with_nothing);
}
END_TEST

static void sum_fewer_elements_than_ranks(struct rank *rank)
{
    static const size_t counts[] = {1, 2, 7, 9};
    for (size_t i = 0; i < COUNT_OF(counts) * ALGORITHMS; i++) {
        size_t count = counts[i / ALGORITHMS];
        int32_t data[11];
        for (size_t at = 0; at < COUNT_OF(data); at++)
            data[at] = at >= 1 && at <= count ? rank->rank + 1 : GUARD;
        EXPECT_OK(colld_all_reduce(rank->group, data + 1, data + 1, count, COLLD_I32, COLLD_SUM,
                                   &each_algorithm[i % ALGORITHMS]));
        for (size_t at = 0; at < COUNT_OF(data); at++)
            EXPECT(data[at] == (at >= 1 && at <= count ? 36 : GUARD));
    }
}

START_TEST(counts_around_the_group_size_are_exact)
{
    run_both("00000000", "31023102", sum_fewer_elements_than_ranks);
    run_job("", (struct job_spec){.layout = "71302645", .run = sum_fewer_elements_than_ranks});
}
END_TEST

static void average_the_ranks(struct rank *rank)
{
    float in[1001];
    float expected[1001];
    for (size_t i = 0; i < COUNT_OF(in); i++) {
        in[i] = (float)rank->rank + 1;
        expected[i] = (float)(rank->size + 1) / 2;
    }
    expect_all_reduce(rank, in, expected, 1, COLLD_F32, COLLD_AVG);
    expect_all_reduce(rank, in, expected, 1001, COLLD_F32, COLLD_AVG);
}

START_TEST(an_average_divides_once_by_the_whole_size)
{
    static const char *const layouts[] = {"102", "20110", "310232", "4031224", "012340123405611"};
    static const char zeros[] = "000000000000000";
    run_both(zeros + strlen(zeros) - strlen(layouts[_i]), layouts[_i], average_the_ranks);
}
END_TEST

static void gather_in_place(struct rank *rank)
{
    int32_t data[] = {10, 20, GUARD};
    if (rank->rank == 0) {
        EXPECT_OK(colld_gather(rank->group, data, NULL, 1, COLLD_I32, 1, NULL));
        return;
    }
    data[0] = 0;
    EXPECT_STATUS(colld_gather(rank->group, data, data, 1, COLLD_I32, 1, NULL), COLLD_ERR_INVALID);
    EXPECT_ERROR_HAS("overlap");
    EXPECT_OK(colld_gather(rank->group, data + 1, data, 1, COLLD_I32, 1, NULL));
    EXPECT(data[0] == 10 && data[1] == 20 && data[2] == GUARD);
}

START_TEST(a_gather_in_place_takes_the_roots_own_block)
{
    run_both("00", "10", gather_in_place);
}
END_TEST

static void sum_misaligned(struct rank *rank)
{
    static const size_t shifts[] = {1, 3, 7};
    static const size_t counts[] = {1, 33, 4099, 70001};
    for (size_t i = 0; i < COUNT_OF(counts) * 4; i++)
        checked_call_run(rank, &(struct checked_call){.kind = CALL_ALL_REDUCE,
                                                      .type = COLLD_BF16,
                                                      .op = COLLD_SUM,
                                                      .count = counts[i / 4],
                                                      .seed = i,
                                                      .in_place = i & 1,
                                                      .in = i & 2 ? &mapped_memory : NULL,
                                                      .out = i & 2 ? &mapped_memory : NULL,
                                                      .shift = shifts[rank->rank]});
}

START_TEST(misaligned_buffers_are_exact)
{
    run_both("000", "101", sum_misaligned);
}
END_TEST

static void average_extreme_halves(struct rank *rank)
{
    const uint16_t halves[] = {0x7b53, 0x0001}; /* 60000 and 2^-24 */
    expect_all_reduce(rank, halves, halves, 2, COLLD_F16, COLLD_AVG);
}

START_TEST(an_f16_average_neither_overflows_nor_underflows)
{
    run_both("0000", "2012", average_extreme_halves);
}
END_TEST

static void compare_with_a_nan(struct rank *rank)
{
    static const double others[] = {1, 2, 3, 4};
    for (colld_type type = COLLD_F8E4M3; type <= COLLD_F64; type++) {
        uint64_t in[4];
        uint64_t nans[4];
        for (int i = 0; i < 4; i++) {
            double value = i == rank->rank ? NAN : others[rank->rank];
            reference_store(type, in, i, reference_encode(type, value));
            reference_store(type, nans, i, reference_encode(type, NAN));
        }
        expect_all_reduce(rank, in, nans, 4, type, COLLD_MIN);
        expect_all_reduce(rank, in, nans, 4, type, COLLD_MAX);
    }
    float zero = rank->rank == 2 ? -0.0F : 0.0F;
    expect_all_reduce(rank, &zero, &(float){-0.0F}, 1, COLLD_F32, COLLD_MIN);
    expect_all_reduce(rank, &(float){-zero}, &(float){0.0F}, 1, COLLD_F32, COLLD_MAX);
}

START_TEST(min_and_max_propagate_a_nan_from_any_rank_and_order_the_zeros)
{
    run_both("0000", "2012", compare_with_a_nan);
}
END_TEST

static void reduce_integers_and_bools(struct rank *rank)
{
    static const int32_t numbers[2][3] = {{3, -3, 10}, {4, -4, 20}};
    static const uint8_t bools[2][3] = {{1, 1, 0}, {1, 0, 0}};
    int me = rank->rank;
    expect_all_reduce(rank, numbers[me], (int32_t[]){3, -3, 15}, 3, COLLD_I32, COLLD_AVG);
    expect_all_reduce(rank, bools[me], (uint8_t[]){1, 1, 0}, 3, COLLD_BOOL, COLLD_SUM);
    expect_all_reduce(rank, bools[me], (uint8_t[]){1, 0, 0}, 3, COLLD_BOOL, COLLD_PROD);
    expect_all_reduce(rank, &(int8_t){100}, &(int8_t){-28}, 1, COLLD_I8, COLLD_AVG);
}

START_TEST(integer_averages_truncate_and_bools_are_logical)
{
    run_both("00", "10", reduce_integers_and_bools);
}
END_TEST

static const float cancelling[] = {1e8F, 1, -1e8F, 1};

static float *sum_cancelling(const struct rank *rank, size_t count, const colld_call *call)
{
    float *data = malloc(count * sizeof(float));
    EXPECT(data);
    for (size_t i = 0; i < count; i++)
        data[i] = cancelling[rank->rank];
    EXPECT_OK(colld_all_reduce(rank->group, data, data, count, COLLD_F32, COLLD_SUM, call));
    return data;
}

static void sum_with_delays(struct rank *rank)
{
    static const size_t counts[] = {1, 70001};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        float *first = sum_cancelling(rank, counts[i], NULL);
        EXPECT_OK(colld_broadcast(rank->group, first, counts[i], COLLD_F32, 0, NULL));
        for (uint64_t run = 0; run < 100; run++) {
            usleep(reference_hash(run, i, (uint64_t)rank->rank) % 300);
            void *again = sum_cancelling(rank, counts[i], NULL);
            EXPECT(memcmp(first, again, counts[i] * sizeof(float)) == 0);
            free(again);
        }
        free(first);
    }
}

START_TEST(the_order_of_arrival_does_not_change_a_sum)
{
    run_both("0000", "2012", sum_with_delays);
}
END_TEST

static void sum_reproducibly(struct rank *rank)
{
    static const size_t counts[] = {1, 3, 1000, 16001, 70001};
    for (size_t i = 0; i < COUNT_OF(counts) * ALGORITHMS; i++) {
        size_t count = counts[i / ALGORITHMS];
        colld_call call = each_algorithm[i % ALGORITHMS];
        call.channels = (int)(i % 4);
        if (i % ALGORITHMS == ALGORITHM_DOUBLING && count * 16 > DOUBLING_MAX_BYTES)
            continue;
        float *sums = sum_cancelling(rank, count, &call);
        for (size_t at = 0; at < count; at++)
            EXPECT(sums[at] == 1);
        free(sums);
    }
}

START_TEST(a_reproducible_sum_is_the_same_wherever_the_ranks_run)
{
    static const char *const layouts[] = {"0000", "0011", "0101", "1000", "2012", "3120"};
    run_job("--chunk-size 16K", (struct job_spec){.layout = layouts[_i],
                                                  .options.flags = COLLD_REPRODUCIBLE,
                                                  .run = sum_reproducibly});
}
END_TEST

SUITE(values)
{
    tcase_add_test(tests, empty_calls_succeed_and_leave_the_group_in_step);
    tcase_add_test(tests, counts_around_the_group_size_are_exact);
    tcase_add_loop_test(tests, an_average_divides_once_by_the_whole_size, 0, 5);
    tcase_add_test(tests, a_gather_in_place_takes_the_roots_own_block);
    tcase_add_test(tests, misaligned_buffers_are_exact);
    tcase_add_test(tests, an_f16_average_neither_overflows_nor_underflows);
    tcase_add_test(tests, min_and_max_propagate_a_nan_from_any_rank_and_order_the_zeros);
    tcase_add_test(tests, integer_averages_truncate_and_bools_are_logical);
    tcase_add_test(tests, the_order_of_arrival_does_not_change_a_sum);
    tcase_add_loop_test(tests, a_reproducible_sum_is_the_same_wherever_the_ranks_run, 0, 6);
}
