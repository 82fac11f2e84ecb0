#include "tests/support/scale.h"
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

SUITE(scale)
{
    tcase_add_test(tests, eight_daemons_agree_over_three_links_each_and_report_a_killed_rank);
    tcase_add_test(tests, one_daemon_serves_many_busy_groups);
    tcase_add_test(tests, one_client_may_hold_many_groups);
}
