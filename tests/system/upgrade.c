/* What ranks keep through `collctl upgrade`. upgrade_refusals.c has what it will not do. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define LARGE 400000

static struct output ask(const struct cluster *cluster, const char *command)
{
    return shell("collctl --socket %s %s", cluster->daemons[0].socket, command);
}

static void await_in_flight(const struct cluster *cluster, int calls)
{
    struct text line;
    text_set(&line, "\ncolld_calls_in_flight %d\n", calls);
    AWAIT(output_has(ask(cluster, "metrics"), line.chars));
}

static const struct checked_call waiting_calls[] = {
    {CALL_ALL_REDUCE, COLLD_F32, COLLD_SUM, 5},
    {CALL_ALL_REDUCE, COLLD_I32, COLLD_SUM, LARGE, .in_place = true, .in = &mapped_memory},
    {CALL_ALL_GATHER_V, COLLD_U8, .count = LARGE},
    {CALL_ALL_TO_ALL_V, COLLD_I64, .count = 100, .out = &mapped_memory},
    {CALL_BROADCAST, COLLD_U32, .count = LARGE, .call.key = "large"},
    {CALL_REDUCE, COLLD_F64, COLLD_MAX, 7, .call.key = "small"},
};

/* Rank 0 has made them all before the upgrade, and the others make them after it. */
static void call_across_the_upgrade(struct rank *rank)
{
    struct pending_call *pending[COUNT_OF(waiting_calls)];
    EXPECT_OK(checked_sum(rank->group, 100, 0));
    meet(rank); /* or another rank's sum could be counted among the calls in flight */
    await_phase(rank, rank->rank > 0);
    for (size_t i = 0; i < COUNT_OF(waiting_calls); i++)
        pending[i] = checked_call_start(rank, &waiting_calls[i]);
    checked_call_run(rank, &(struct checked_call){CALL_SEND, COLLD_U16, .count = 9, .root = 1});
    for (size_t i = 0; i < COUNT_OF(waiting_calls); i++)
        checked_call_finish(pending[i]);

    colld_group *part;
    EXPECT_OK(colld_split(rank->group, 0, -rank->rank, NULL, &part));
    EXPECT_OK(checked_sum(part, LARGE, 1));
    EXPECT_OK(checked_sum(rank->group, 100, 2));
}

static const char *const layouts[] = {"000", "001", "011"};

START_TEST(waiting_calls_of_every_kind_stay)
{
    struct scenario scenario = scenario_start("", layouts[_i], call_across_the_upgrade);
    const struct cluster *cluster = scenario.cluster;
    await_arrivals(&scenario, 3);
    await_in_flight(cluster, COUNT_OF(waiting_calls) + 2);
    long long calls = cluster_status(cluster, 0, "calls");
    long long mapped = cluster_status(cluster, 0, "mapped_bytes");
    for (int i = 0; i < 2 * cluster->count; i++)
        cluster_upgrade(cluster, i % cluster->count);
    ck_assert_int_eq(cluster_status(cluster, 0, "pid"), cluster->daemons[0].pid);
    ck_assert_int_eq(cluster_status(cluster, 0, "calls"), calls);
    ck_assert_int_eq(cluster_status(cluster, 0, "mapped_bytes"), mapped);
    EXPECT_OUTPUT(ask(cluster, "metrics"), 0, "\ncolld_upgrades_total 2\n");
    AWAIT(output_has(ask(cluster, "why"), " in all_reduce 2 for ranks 1-2\n"));
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void sum_on_the_board(struct rank *rank)
{
    for (uint32_t round = 0; round < 2; round++) {
        arrive(rank);
        await_phase(rank, (int)round + 1);
        for (uint32_t i = 0; i < 50; i++)
            EXPECT_OK(checked_sum(rank->group, 100, i));
    }
    arrive(rank);
    await_phase(rank, 3);
    if (rank->rank)
        wait_to_be_killed();
    EXPECT_STATUS(checked_sum(rank->group, 100, 0), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("all_reduce 101: rank 1 (pid ");
}

START_TEST(a_board_and_a_cordon_stay_and_calls_are_counted_once)
{
    struct scenario scenario = scenario_start("", "00", sum_on_the_board);
    const struct cluster *cluster = scenario.cluster;
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 4);
    EXPECT_OUTPUT(ask(cluster, "cordon 'a fan has failed'"), 0, "");
    cluster_upgrade(cluster, 0);
    set_phase(&scenario, 2);
    await_arrivals(&scenario, 6);
    ck_assert_int_eq(cluster_status(cluster, 0, "calls"), 200);
    EXPECT_OUTPUT(ask(cluster, "metrics | grep ^colld_user_calls_total"), 0, "} 200\n");
    EXPECT_OUTPUT(ask(cluster, "status"), 0, "a fan has failed");
    EXPECT_OUTPUT(shell("grep -c colld-board /proc/%d/maps", cluster->daemons[0].pid), 0, "1\n");
    set_phase(&scenario, 3);
    job_kill(&scenario.job, 1);
    scenario_end(&scenario);
}
END_TEST

static void time_out_or_stay_away(struct rank *rank)
{
    colld_request *request;
    if (rank->rank == 0) {
        EXPECT_OK(colld_barrier(rank->group, &(colld_call){.request = &request}));
        await_phase(rank, 1);
        EXPECT_OK(colld_expire(request));
        EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_TIMEOUT);
        EXPECT_ERROR_HAS("barrier 1: timed out");
        colld_release(request);
        arrive(rank);
    }
    await_phase(rank, 2);
    colld_group *survivors;
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_TIMEOUT);
    EXPECT_OK(colld_shrink(rank->group, NULL, 0, 2, NULL, &survivors));
    EXPECT_OK(checked_sum(survivors, LARGE, 0));
}

START_TEST(a_group_that_breaks_keeps_its_cause_and_can_shrink)
{
    struct scenario scenario = scenario_start("", "00", time_out_or_stay_away);
    const struct cluster *cluster = scenario.cluster;
    await_in_flight(cluster, 1);
    cluster_upgrade(cluster, 0);
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 1);
    cluster_upgrade(cluster, 0);
    set_phase(&scenario, 2);
    job_wait(&scenario.job);
    cluster_upgrade(cluster, 0);
    EXPECT_OUTPUT(ask(cluster, "why job1"), 0, "barrier 1: timed out");
    scenario_end(&scenario);
}
END_TEST

/* The output has been freed, and only the call keeps it. */
START_TEST(memory_stays_for_as_long_as_a_call_uses_it)
{
    struct cluster *cluster = cluster_new(1, "");
    colld_client *client;
    colld_group *group;
    colld_request *request;
    uint32_t *buffers[2];
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "alone", 0, 1, NULL, &group));
    for (int i = 0; i < 2; i++)
        EXPECT_OK(colld_alloc(client, COLLD_HOST, 4096, (void **)&buffers[i]));
    *buffers[0] = 7;
    EXPECT_OK(
        colld_send(group, buffers[0], 1, COLLD_U32, 0, 0, &(colld_call){.request = &request}));
    await_in_flight(cluster, 1);
    EXPECT_OK(colld_free(buffers[0]));
    cluster_upgrade(cluster, 0);
    EXPECT_OK(colld_recv(group, buffers[1], 1, COLLD_U32, 0, 0, NULL));
    ck_assert_uint_eq(*buffers[1], 7);
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    EXPECT_OK(colld_free(buffers[1]));
    AWAIT(cluster_status(cluster, 0, "mapped_bytes") == 0);
    colld_disconnect(client);
    AWAIT(shared_mappings(cluster->daemons[0].pid) == 0);
    cluster_free(cluster);
}
END_TEST

/* The new peer_timeout is too long for the pulses that these ranks expect. */
START_TEST(settings_apply_where_they_can_and_take_nothing_away)
{
    static const char before[] = "workers = 1\npeer_timeout = 1s\n";
    static const char after[] = "workers = 3\npeer_timeout = 1h\nuser_max_groups = 1\n"
                                "advertise = 127.0.0.2\n";
    struct text file = file_temporary();
    file_write(file.chars, before, strlen(before));
    struct cluster *cluster = cluster_new(0, "");
    hosts_add(cluster, "--config %s", file.chars);
    struct scenario scenario = scenario_start_on(
        cluster, (struct job_spec){.layout = "00", .run = time_out_or_stay_away}, 0);
    await_in_flight(cluster, 1);
    file_write(file.chars, after, strlen(after));
    EXPECT_OUTPUT(ask(cluster, "upgrade"), 0,
                  "\nadvertise = 127.0.0.2 takes effect only at a restart\n"
                  "peer_timeout is now 1h\nworkers is now 3\nuser_max_groups is now 1\n");
    ck_assert_int_eq(cluster_status(cluster, 0, "workers"), 3);
    EXPECT_OUTPUT(ask(cluster, "status"), 0, cluster->daemons[0].address);
    long long upgraded = cluster_status(cluster, 0, "uptime_ms");
    AWAIT(cluster_status(cluster, 0, "uptime_ms") > upgraded + 1300 || usleep(200000));

    file_write(file.chars, before, strlen(before));
    kill(cluster->daemons[0].pid, SIGHUP);
    AWAIT(hosts_log_has(cluster, 0, "reloaded on SIGHUP"));
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 1);
    set_phase(&scenario, 2);
    scenario_end(&scenario);
    unlink(file.chars);
}
END_TEST

static void sum_before_and_after(struct rank *rank)
{
    EXPECT_OK(checked_sum(rank->group, LARGE, 0));
    arrive(rank);
    await_phase(rank, 1);
    EXPECT_OK(checked_sum(rank->group, LARGE, 1));
}

/* The other host would not understand this one any more. */
START_TEST(tls_stays_on_or_off_even_if_a_reload_came_first)
{
    bool on = _i % 2;
    bool reloads = _i / 2;
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "authority");
    struct text file = file_temporary();
    struct text write[2];
    text_set(&write[false], ": >%s", file.chars);
    text_set(&write[true], "printf '%%s = %%s\\n' %s | sed s/^--tls-/tls_/ >%s", flags.chars,
             file.chars);
    EXPECT_OUTPUT(shell("%s", write[on].chars), 0, "");
    for (int i = 0; i < 2; i++)
        hosts_add(cluster, "--config %s", file.chars);
    struct scenario scenario = scenario_start_on(
        cluster, (struct job_spec){.layout = "01", .run = sum_before_and_after}, 0);
    await_arrivals(&scenario, 2);
    EXPECT_OUTPUT(shell("%s", write[!on].chars), 0, "");
    if (!on)
        EXPECT_OUTPUT(shell("echo tls_crl = %s >>%s", file.chars, file.chars), 0, "");
    if (reloads) {
        kill(cluster->daemons[0].pid, SIGHUP);
        AWAIT(hosts_log_has(cluster, 0, "reloaded on SIGHUP"));
    }
    EXPECT_OUTPUT(ask(cluster, "upgrade"), 0, " takes effect only at a restart\ntls_cert = ");
    set_phase(&scenario, 1);
    scenario_end(&scenario);
    unlink(file.chars);
}
END_TEST

/* The group's roster has the name in a form that is safe to print. */
START_TEST(a_group_with_any_name_still_finds_its_newcomers)
{
    static const char name[] = "one\ttwo";
    struct cluster *cluster = cluster_new(1, "");
    colld_client *client;
    colld_group *group;
    colld_group *newcomer;
    colld_group *larger;
    colld_request *request;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, name, 0, 1, NULL, &group));
    cluster_upgrade(cluster, 0);
    EXPECT_OK(colld_join(client, name, COLLD_ANY_RANK, 0,
                         &(colld_join_options){.request = &request}, &newcomer));
    AWAIT((EXPECT_OK(colld_grow(group, 1, NULL, &larger)), larger));
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

SUITE(upgrade)
{
    tcase_add_loop_test(tests, waiting_calls_of_every_kind_stay, 0, COUNT_OF(layouts));
    tcase_add_test(tests, a_board_and_a_cordon_stay_and_calls_are_counted_once);
    tcase_add_test(tests, a_group_that_breaks_keeps_its_cause_and_can_shrink);
    tcase_add_test(tests, memory_stays_for_as_long_as_a_call_uses_it);
    tcase_add_test(tests, settings_apply_where_they_can_and_take_nothing_away);
    tcase_add_loop_test(tests, tls_stays_on_or_off_even_if_a_reload_came_first, 0, 4);
    tcase_add_test(tests, a_group_with_any_name_still_finds_its_newcomers);
}
