#include "tests/support/scale.h"
#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

START_TEST(eight_daemons_agree_over_three_links_each_and_report_a_killed_rank)
{
    struct wide_group result = scale_wide_group(8);
    ck_assert_uint_eq(result.idle.links, 0);
    ck_assert_uint_eq(result.after_small.links, 3);
}
END_TEST

START_TEST(one_daemon_serves_many_busy_groups)
{
    scale_busy_groups(20, 20);
}
END_TEST

static void work_beside_idle_groups(struct rank *rank)
{
    scale_hold_groups(rank, rank->client, 100);
    EXPECT(cluster_status(rank->cluster, 0, "groups") == 101);
    checked_call_run(
        rank, &(struct checked_call){.kind = CALL_ALL_GATHER, .type = COLLD_I32, .count = 50000});
}

START_TEST(one_client_may_hold_many_groups)
{
    run_job("", (struct job_spec){.layout = "00", .run = work_beside_idle_groups});
}
END_TEST

/* Enough ranks that blocks are packed within a host too, in the queue's arena and through windows.
 */
static void move_small_blocks(struct rank *rank)
{
    static const struct checked_call calls[] = {
        {CALL_ALL_TO_ALL, COLLD_U8, .count = 3},
        {CALL_ALL_TO_ALL, COLLD_U32, .count = 1100, .in_place = true, .in = &mapped_memory},
        {CALL_ALL_TO_ALL, COLLD_U32, .count = 1100},
        {CALL_ALL_TO_ALL_V, COLLD_I16, .count = 5000},
        {CALL_ALL_GATHER_V, COLLD_F64, .count = 3},
        {CALL_ALL_GATHER, COLLD_U32, .count = 1100, .in_place = true, .call.algorithm = "ring"},
        {CALL_REDUCE_SCATTER, COLLD_BF16, COLLD_SUM, .count = 5, .call.algorithm = "direct"}};
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        checked_call_run(rank, &calls[i]);
}

START_TEST(small_blocks_of_many_ranks_are_exact)
{
    run_job("", (struct job_spec){.layout = _i ? "01010101010101010101010101010101"
                                               : "00000000000000001111111111111111",
                                  .run = move_small_blocks});
}
END_TEST

static void reduce_large_chunks(struct rank *rank)
{
    checked_call_run(rank, &(struct checked_call){CALL_ALL_REDUCE, COLLD_BF16, COLLD_AVG,
                                                  .count = 1100001,
                                                  .call = {.algorithm = "tree", .channels = 1},
                                                  .in = &mapped_memory, .out = &mapped_memory});
}

/* The first host reduces 4 inputs and a wide partial result into 4 outputs, 2 MiB of each at once.
 */
START_TEST(a_pass_that_runs_in_parts_is_exact)
{
    run_job("--chunk-size 4M", (struct job_spec){.layout = "000011", .run = reduce_large_chunks});
}
END_TEST

SUITE(scale)
{
    tcase_add_test(tests, eight_daemons_agree_over_three_links_each_and_report_a_killed_rank);
    tcase_add_test(tests, one_daemon_serves_many_busy_groups);
    tcase_add_loop_test(tests, small_blocks_of_many_ranks_are_exact, 0, 2);
    tcase_add_test(tests, a_pass_that_runs_in_parts_is_exact);
    tcase_add_test(tests, one_client_may_hold_many_groups);
}
