/* Taking a host out of service. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

static struct output collctl(const struct cluster *cluster, const char *arguments)
{
    return shell("collctl --socket %s %s", cluster->daemons[0].socket, arguments);
}

static void expect_refusal(const struct cluster *cluster, const char *reason)
{
    struct failure failure = {COLLD_ERR_UNAVAILABLE, {"takes no new jobs", reason}};
    struct test_job job = job_start(
        cluster, (struct job_spec){
                     .layout = "0", .unjoined = true, .run = hosts_fail, .argument = &failure});
    job_wait(&job);
}

static void expect_service(const struct cluster *cluster)
{
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "00", .run = hosts_all_reduce});
    job_wait(&job);
}

static void make_every_kind_of_group(struct rank *rank)
{
    colld_group *groups[4];
    colld_client *second;
    arrive(rank);
    await_phase(rank, 1);
    EXPECT_OK(colld_connect(rank->cluster->daemons[rank->daemon].socket, &second));
    EXPECT_OK(colld_split(rank->group, rank->rank % 2, 0, NULL, &groups[0]));
    EXPECT_OK(colld_join(rank->client, "sub", rank->rank, rank->size, &rank->options, &groups[1]));
    EXPECT_OK(colld_join(second, "again", rank->rank, rank->size, &rank->options, &groups[2]));
    EXPECT_OK(colld_shrink(rank->group, NULL, 0, rank->size, NULL, &groups[3]));
    for (uint32_t i = 0; i < 4; i++)
        EXPECT_OK(checked_sum(groups[i], 100, i));
    colld_disconnect(second);
}

START_TEST(a_cordon_refuses_new_jobs_and_lets_running_ones_make_groups)
{
    struct scenario scenario = scenario_start("", "0011", make_every_kind_of_group);
    const struct cluster *cluster = scenario.cluster;
    await_arrivals(&scenario, 4);
    EXPECT_OUTPUT(collctl(cluster, "status"), 0, "state     serving\n");
    EXPECT_OUTPUT(collctl(cluster, "cordon 'a fan\033 has %s failed'"), 0, "has 2 ranks left");
    EXPECT_OUTPUT(collctl(cluster, "status"), 0, "state     cordoned by uid ");
    EXPECT_OUTPUT(collctl(cluster, "metrics"), 0, "\ncolld_cordoned 1\n");
    expect_refusal(cluster, "UTC: a fan? has %s failed");
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    EXPECT_OUTPUT(collctl(cluster, "uncordon"), 0, "takes new jobs");
    expect_service(cluster);
    EXPECT_OUTPUT(collctl(cluster, "cordon $(printf %0201d 0)"), 1, "up to 200 bytes");
    EXPECT_OUTPUT(collctl(cluster, "status --json"), 0, "DAEMON_STATE_SERVING");
    scenario_end(&scenario);
}
END_TEST

static void join_in_turn(struct rank *rank)
{
    if (rank->rank == 1)
        await_phase(rank, 1);
    EXPECT_OK(colld_join(rank->client, rank->name, rank->rank, 2, &rank->options, &rank->group));
}

START_TEST(a_group_that_has_begun_to_form_gets_the_rest_of_its_ranks)
{
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = "00", .unjoined = true, .run = join_in_turn}, 0);
    AWAIT(cluster_status(scenario.cluster, 0, "ranks") == 1);
    EXPECT_OUTPUT(collctl(scenario.cluster, "cordon"), 0, "a restart will end the cordon");
    expect_refusal(scenario.cluster, NULL);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void come_after_a_newcomer(struct rank *rank)
{
    colld_join_options brief = {.timeout_ms = 100};
    colld_group *group;
    EXPECT_STATUS(colld_join(rank->client, "train", COLLD_ANY_RANK, 0, &brief, &group),
                  COLLD_ERR_UNAVAILABLE);
    EXPECT_STATUS(colld_join(rank->client, "train", 0, 1, &brief, &group), COLLD_ERR_UNAVAILABLE);
    EXPECT_ERROR_HAS("takes no new jobs");
}

START_TEST(a_waiting_newcomer_lets_nobody_else_in)
{
    struct cluster *cluster = cluster_new(1, "");
    colld_client *client;
    colld_group *spare;
    colld_request *request;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "train", COLLD_ANY_RANK, 0,
                         &(colld_join_options){.request = &request}, &spare));
    AWAIT(cluster_status(cluster, 0, "ranks") == 1);
    EXPECT_OUTPUT(collctl(cluster, "cordon"), 0, "");
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = "0", .unjoined = true, .run = come_after_a_newcomer});
    job_wait(&job);
    colld_disconnect(client);
    colld_release(request);
    cluster_free(cluster);
}
END_TEST

START_TEST(with_a_state_dir_a_cordon_outlasts_the_daemon)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags;
    text_set(&flags, "--state-dir %s", cluster->folder);
    hosts_add(cluster, "%s", flags.chars);
    cluster->flags = flags.chars;
    ck_assert(!output_has(collctl(cluster, "cordon 'new disks'"), "restart"));
    cluster_end_daemon(cluster, 0, SIGKILL);
    cluster_restart_daemon(cluster, 0);
    expect_refusal(cluster, "new disks");
    EXPECT_OUTPUT(collctl(cluster, "uncordon"), 0, "takes new jobs");
    cluster_end_daemon(cluster, 0, SIGKILL);
    cluster_restart_daemon(cluster, 0);
    expect_service(cluster);
    cluster_free(cluster);
}
END_TEST

static pid_t start_draining_jobs(const struct cluster *cluster, int status, const char *words)
{
    pid_t asker = fork_bound();
    if (asker == 0) {
        EXPECT_OUTPUT(collctl(cluster, "drain --jobs"), status, words);
        _exit(EXIT_SUCCESS);
    }
    AWAIT(output_has(collctl(cluster, "status"), "cordoned"));
    return asker;
}

static void expect_exit(struct test_daemon *daemon)
{
    ck_assert_int_eq(wait_for_exit(daemon->pid), 0);
    daemon->pid = 0;
}

START_TEST(draining_jobs_waits_for_them_unless_the_host_is_uncordoned)
{
    struct cluster *cluster = cluster_new(2, "--drain-timeout 0");
    struct scenario job = bystander_start(cluster, "01");
    bystander_await_progress(&job, 1);
    pid_t asker = start_draining_jobs(cluster, 1, "has been uncordoned");
    EXPECT_OUTPUT(collctl(cluster, "uncordon"), 0, "");
    ck_assert_int_eq(wait_for_exit(asker), 0);

    asker = start_draining_jobs(cluster, 0, "has drained, and broke 0 groups");
    bystander_await_progress(&job, 20);
    ck_assert_int_eq(waitpid(asker, NULL, WNOHANG), 0);
    bystander_stop(&job);
    ck_assert_int_eq(wait_for_exit(asker), 0);
    expect_exit(&cluster->daemons[0]);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_plain_drain_counts_the_groups_that_it_breaks)
{
    struct cluster *cluster = cluster_new(1, "");
    colld_client *client;
    colld_group *group;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "one", 0, 1, NULL, &group));
    EXPECT_OK(colld_join(client, "two", 0, 1, NULL, &group));
    EXPECT_OUTPUT(collctl(cluster, "drain"), 0, "has drained, and broke 2 groups");
    expect_exit(&cluster->daemons[0]);
    ck_assert(file_has(cluster->daemons[0].log, "the drain breaks 2 groups"));
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

SUITE(cordon)
{
    tcase_add_test(tests, a_cordon_refuses_new_jobs_and_lets_running_ones_make_groups);
    tcase_add_test(tests, a_group_that_has_begun_to_form_gets_the_rest_of_its_ranks);
    tcase_add_test(tests, a_waiting_newcomer_lets_nobody_else_in);
    tcase_add_test(tests, with_a_state_dir_a_cordon_outlasts_the_daemon);
    tcase_add_test(tests, draining_jobs_waits_for_them_unless_the_host_is_uncordoned);
    tcase_add_test(tests, a_plain_drain_counts_the_groups_that_it_breaks);
}
