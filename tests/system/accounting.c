/* What the daemon records of each user's work, and the alerts on its metrics. */
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define CALLS 10
#define COUNT 1000

static double metric(const struct cluster *cluster, const char *series)
{
    struct output metrics = shell("collctl --socket %s metrics", cluster->daemons[0].socket);
    struct text start;
    text_set(&start, "\ncolld_%s ", series);
    const char *line = strstr(metrics.text, start.chars);
    ck_assert_msg(line, "there is no %s", series);
    double value = strtod(line + start.length, NULL);
    free(metrics.text);
    return value;
}

static double own_metric(const struct cluster *cluster, const char *name)
{
    struct text series;
    text_set(&series, "user_%s_total{uid=\"%u\"}", name, geteuid());
    return metric(cluster, series.chars);
}

static void reduce_twice_over(struct rank *rank)
{
    static float values[COUNT];
    for (int phase = 1; phase <= 2; phase++) {
        for (int i = 0; i < CALLS; i++)
            EXPECT_OK(
                colld_all_reduce(rank->group, values, values, COUNT, COLLD_F32, COLLD_SUM, NULL));
        arrive(rank);
        if (phase == 1)
            await_phase(rank, 1);
    }
}

START_TEST(each_call_is_counted_once_and_outlasts_its_group)
{
    struct job_spec spec = {
        .layout = _i == 2 ? "001" : "00", .name = "x uid=7", .run = reduce_twice_over};
    struct scenario scenario = scenario_start_job(_i == 1 ? NO_BOARD : "", spec, 0);
    const struct cluster *cluster = scenario.cluster;
    await_arrivals(&scenario, scenario.job.size);
    ck_assert_double_eq(own_metric(cluster, "calls"), 2 * CALLS);
    ck_assert_double_eq(metric(cluster, "groups_finished_total"), 0);
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    AWAIT(metric(cluster, "groups_finished_total") == 1);
    ck_assert_double_eq(own_metric(cluster, "calls"), 4 * CALLS);
    ck_assert_double_eq(own_metric(cluster, "bytes"), 4 * CALLS * COUNT * 4);
    ck_assert_double_eq(metric(cluster, "groups_broken_total{cause=\"lost\"}"), 0);
    ck_assert_int_eq(count_in_log(cluster, 0, " outcome=ok "), 1);
    ck_assert_int_eq(count_in_log(cluster, 0, " calls=40 bytes=160000 name=x uid=7\n"), 1);
    scenario_end(&scenario);
}
END_TEST

static void disagree(struct rank *rank)
{
    int values[2] = {0};
    EXPECT_STATUS(colld_all_reduce(rank->group, values, values, 1 + (size_t)rank->rank, COLLD_I32,
                                   COLLD_SUM, NULL),
                  COLLD_ERR_MISMATCH);
}

static void leave_the_other_waiting(struct rank *rank)
{
    if (rank->rank == 0)
        EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
}

START_TEST(broken_groups_are_counted_by_their_cause)
{
    struct cluster *cluster = cluster_new(2, "");
    void (*const jobs[])(struct rank *) = {disagree, leave_the_other_waiting, disagree};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        struct test_job job = job_start(cluster, (struct job_spec){.layout = "01", .run = jobs[i]});
        job_wait(&job);
    }
    AWAIT(metric(cluster, "groups_finished_total") == 3);
    ck_assert_double_eq(metric(cluster, "groups_broken_total{cause=\"mismatch\"}"), 2);
    ck_assert_double_eq(metric(cluster, "groups_broken_total{cause=\"lost\"}"), 1);
    ck_assert_double_eq(metric(cluster, "groups_broken_total{cause=\"timeout\"}"), 0);
    ck_assert_int_eq(count_in_log(cluster, 0, " outcome=mismatch "), 2);
    cluster_free(cluster);
}
END_TEST

static void reduce_much_and_rest(struct rank *rank)
{
    for (uint32_t round = 0; round < 4; round++)
        EXPECT_OK(checked_sum(rank->group, 1 << 20, round));
    arrive(rank);
    await_phase(rank, 1);
}

static bool worker_time_stands(const struct cluster *cluster)
{
    double before = own_metric(cluster, "worker_seconds");
    return own_metric(cluster, "worker_seconds") == before;
}

START_TEST(worker_time_grows_with_work_and_stands_without_it)
{
    uint64_t start = clock_now();
    struct scenario scenario = scenario_start("--workers 2" NO_BOARD, "00", reduce_much_and_rest);
    await_arrivals(&scenario, 2);
    double spent = own_metric(scenario.cluster, "worker_seconds");
    /* No processor adds 32 MiB in less. */
    ck_assert_double_gt(spent, 50e-6);
    ck_assert_double_lt(spent, 2 * (double)(clock_now() - start) / SECOND);
    AWAIT(worker_time_stands(scenario.cluster));
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

/* These two run from the root of the source tree. */
START_TEST(the_alerts_fire_when_they_should)
{
    EXPECT_OUTPUT(shell("promtool test rules tests/system/alerts.yml"), 0, "SUCCESS");
}
END_TEST

START_TEST(the_alerts_name_only_metrics_that_the_daemon_has)
{
    struct cluster *cluster = cluster_new(1, "");
    struct output missing =
        shell("collctl --socket %s metrics >%s/m && names=$(grep -o 'colld_[a-z_]*' "
              "configs/alerts.yml) && "
              "for name in $names; do grep -q \"^# TYPE $name \" %s/m || echo $name; done",
              cluster->daemons[0].socket, cluster->folder, cluster->folder);
    ck_assert_str_eq(missing.text, "");
    EXPECT_OUTPUT(missing, 0, "");
    cluster_free(cluster);
}
END_TEST

SUITE(accounting)
{
    tcase_add_loop_test(tests, each_call_is_counted_once_and_outlasts_its_group, 0, 3);
    tcase_add_test(tests, broken_groups_are_counted_by_their_cause);
    tcase_add_test(tests, worker_time_grows_with_work_and_stands_without_it);
    tcase_add_test(tests, the_alerts_name_only_metrics_that_the_daemon_has);
    if (output_has(shell("command -v promtool"), "/"))
        tcase_add_test(tests, the_alerts_fire_when_they_should);
    else
        suite_skip("the_alerts_fire_when_they_should",
                   "promtool is missing; `make promtool` fetches it");
}
