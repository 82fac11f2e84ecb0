/* An upgrade that cannot be done says why, and the old daemon goes on. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/handover.pb-c.h"
#include "proto/version.h"
#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

/* A daemon with a path and a settings file of its own, under a job that must never see an error. */
struct site {
    struct cluster *cluster;
    struct text program, settings;
    struct scenario bystander;
};

static void run(const struct site *site, const char *command)
{
    EXPECT_OUTPUT(shell("cd %s && COLLD='%s' && %s", site->cluster->folder,
                        build_path("bin/colld").chars, command),
                  0, "");
}

static void site_start(struct site *site)
{
    site->cluster = cluster_new(0, "");
    text_set(&site->program, "%s/colld", site->cluster->folder);
    text_set(&site->settings, "%s/settings", site->cluster->folder);
    run(site, "ln -s \"$COLLD\" colld && touch settings");
    site->cluster->program = site->program.chars;
    hosts_add(site->cluster, "--config %s", site->settings.chars);
    site->bystander = bystander_start(site->cluster, "00");
    bystander_await_progress(&site->bystander, 1);
}

static void expect_refusal(struct site *site, const char *options, const char *reason)
{
    struct output output =
        shell("collctl --socket %s upgrade %s", site->cluster->daemons[0].socket, options);
    EXPECT_MSG(strstr(output.text, "the old daemon goes on"), "%s", output.text);
    EXPECT_OUTPUT(output, 1, reason);
    bystander_await_progress(&site->bystander, 3);
}

static void site_end(struct site *site)
{
    run(site, "ln -sf \"$COLLD\" colld && : >settings");
    cluster_upgrade(site->cluster, 0);
    EXPECT_OUTPUT(shell("collctl --socket %s metrics", site->cluster->daemons[0].socket), 0,
                  "\ncolld_upgrades_total 1\n");
    bystander_await_progress(&site->bystander, 3);
    bystander_stop(&site->bystander);
    cluster_free(site->cluster);
}

#define SCRIPT(line) "rm -f colld && printf '#!/bin/sh\\n%s\\n' '" line "' >colld && chmod +x colld"

START_TEST(a_bad_binary_or_bad_settings_are_refused)
{
    static const struct {
        const char *change, *reason;
    } cases[] = {
        {"echo 'workers = many' >settings", "workers cannot be \"many\""},
        {"rm colld", "/colld: No such file or directory"},
        {"echo text >colld", "/colld: Permission denied"},
        {SCRIPT("exit 0"), "is not a colld that can take over"},
        {SCRIPT("echo no library >&2; exit 127"), "failed its trial run: no library"},
        {SCRIPT("kill -KILL $$"), "died in its trial run: Killed"},
        {SCRIPT("kill -TERM $$"), "died in its trial run: Terminated"},
    };
    struct site site;
    site_start(&site);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run(&site, cases[i].change);
        expect_refusal(&site, "", cases[i].reason);
    }
    site_end(&site);
}
END_TEST

/* Neither mistake shows in the trial run. */
START_TEST(a_binary_that_fails_after_the_exec_hands_back)
{
    struct site site;
    site_start(&site);
    run(&site, "echo 'affinity = 1023' >settings");
    expect_refusal(&site, "", "could not take over: affinity names a CPU");
    struct text taken;
    text_set(&taken, "echo 'metrics_listen = %s' >settings", site.cluster->daemons[0].address);
    run(&site, taken.chars);
    expect_refusal(&site, "", "address already in use");
    EXPECT_OUTPUT(shell("cat /proc/%d/comm", site.cluster->daemons[0].pid), 0, "colld\n");
    site_end(&site);
}
END_TEST

START_TEST(a_state_in_a_later_format_is_refused)
{
    Handover__State state = HANDOVER__STATE__INIT;
    state.format = HANDOVER_FORMAT + 1;
    state.self = &(Colld__Peer__Host)COLLD__PEER__HOST__INIT;
    uint8_t packed[64];
    struct text file = file_temporary();
    file_write(file.chars, packed, handover__state__pack(&state, packed));
    EXPECT_OUTPUT(shell("colld --check-upgrade <%s", file.chars), 2, "and it reads only up to");
    EXPECT_OUTPUT(shell("colld --check-upgrade </dev/null"), 2, "cannot read");
    unlink(file.chars);
}
END_TEST

static void join_late(struct rank *rank)
{
    await_phase(rank, rank->rank);
    EXPECT_OK(colld_join(rank->client, "late", rank->rank, 2, &rank->options, &rank->group));
    EXPECT_OK(checked_sum(rank->group, 1000, 0));
}

START_TEST(a_group_that_is_forming_is_waited_for)
{
    struct site site;
    site_start(&site);
    struct scenario late = scenario_start_on(
        site.cluster, (struct job_spec){.layout = "00", .unjoined = true, .run = join_late}, 0);
    AWAIT(output_has(shell("collctl --socket %s groups", site.cluster->daemons[0].socket), "late"));
    expect_refusal(&site, "--timeout 50ms", "in 50 ms: group \"late\" is forming");
    set_phase(&late, 1);
    job_wait(&late.job);
    site_end(&site);
}
END_TEST

static void stop_midway(struct rank *rank)
{
    const size_t count = 4 << 20;
    uint32_t *numbers = pages_new(count * sizeof(*numbers));
    for (size_t i = 0; rank->rank == 0 && i < count; i++)
        numbers[i] = (uint32_t)i;
    if (rank->rank == 1)
        trap_middle(rank, numbers, count * sizeof(*numbers));
    EXPECT_OK(colld_broadcast(rank->group, numbers, count, COLLD_U32, 0,
                              &(colld_call){.key = "not on the board"}));
    for (size_t i = 0; i < count; i++)
        EXPECT(numbers[i] == i);
}

START_TEST(a_rank_that_stops_midway_is_named_and_holds_nobody_else_up)
{
    struct site site;
    site_start(&site);
    struct scenario stuck =
        scenario_start_on(site.cluster, (struct job_spec){.layout = "00", .run = stop_midway}, 0);
    await_arrivals(&stuck, 1);
    expect_refusal(&site, "--timeout 300ms", "has stopped midway through copying its data");
    set_phase(&stuck, 1);
    job_wait(&stuck.job);
    site_end(&site);
}
END_TEST

/* Returns the pid of a collctl whose upgrade has begun, and that waits until it is killed. */
static pid_t ask_patiently(const struct cluster *cluster)
{
    struct text command;
    text_set(&command, "exec collctl --socket %s upgrade --timeout 1h >/dev/null 2>&1",
             cluster->daemons[0].socket);
    pid_t pid = shell_start(command.chars, -1);
    AWAIT(hosts_log_has(cluster, 0, "upgrading to "));
    return pid;
}

/* Returns the first call that the daemon holds back for long. */
static colld_request *call_until_held(colld_group *group)
{
    static int32_t numbers[2];
    for (;;) {
        colld_request *request;
        EXPECT_OK(colld_all_reduce(group, &numbers[0], &numbers[1], 1, COLLD_I32, COLLD_SUM,
                                   &(colld_call){.request = &request}));
        if (colld_wait(request, 450) == COLLD_PENDING)
            return request;
        colld_release(request);
        usleep(10000);
    }
}

/* The rank on host 1 keeps a plan running on host 0, which therefore holds others back by turns. */
START_TEST(a_worker_that_is_stuck_when_the_upgrade_ends_holds_nothing_back_later)
{
    struct scenario stuck = scenario_start("--workers 1 --peer-timeout 1h", "01", stop_midway);
    const struct test_daemon *daemon = &stuck.cluster->daemons[0];
    colld_client *client;
    colld_group *group;
    await_arrivals(&stuck, 1);
    EXPECT_OK(colld_connect(daemon->socket, &client));
    EXPECT_OK(colld_join(client, "alone", 0, 1, NULL, &group));
    pid_t collctl = ask_patiently(stuck.cluster);
    colld_request *held = call_until_held(group);
    pid_t worker = freeze_thread(daemon->pid, "colld-worker0");
    kill(collctl, SIGKILL);
    AWAIT(hosts_log_has(stuck.cluster, 0, "whoever asked for it has gone"));
    AWAIT(output_has(shell("collctl --socket %s metrics", daemon->socket), "workers_stuck 1"));
    thaw_thread(worker);
    EXPECT_OK(colld_wait(held, -1));
    colld_release(held);
    colld_disconnect(client);
    set_phase(&stuck, 1);
    scenario_end(&stuck);
}
END_TEST

/* Until the trial run is over, it is the lobby that keeps the time. */
static void time_out_as_a_newcomer(struct rank *rank)
{
    colld_join_options options = {.timeout_ms = 20};
    do
        EXPECT_STATUS(colld_join(rank->client, "job", COLLD_ANY_RANK, 0, &options, &rank->group),
                      COLLD_ERR_TIMEOUT);
    while (!strstr(colld_last_error(), "is being upgraded"));
}

START_TEST(a_newcomer_times_out_while_an_upgrade_waits)
{
    struct cluster *cluster = cluster_new(1, "");
    struct job_spec spec = {.layout = "00", .unjoined = true, .run = join_late};
    struct scenario late = scenario_start_on(cluster, spec, 0);
    AWAIT(output_has(shell("collctl --socket %s groups", cluster->daemons[0].socket), "late"));
    pid_t collctl = ask_patiently(cluster);
    struct test_job newcomer = job_start(
        cluster, (struct job_spec){.layout = "0", .unjoined = true, .run = time_out_as_a_newcomer});
    job_wait(&newcomer);
    kill(collctl, SIGKILL);
    AWAIT(hosts_log_has(cluster, 0, "whoever asked for it has gone"));
    set_phase(&late, 1);
    scenario_end(&late);
}
END_TEST

SUITE(upgrade_refusals)
{
    tcase_add_test(tests, a_bad_binary_or_bad_settings_are_refused);
    tcase_add_test(tests, a_binary_that_fails_after_the_exec_hands_back);
    tcase_add_test(tests, a_state_in_a_later_format_is_refused);
    tcase_add_test(tests, a_group_that_is_forming_is_waited_for);
    tcase_add_test(tests, a_rank_that_stops_midway_is_named_and_holds_nobody_else_up);
    tcase_add_test(tests, a_worker_that_is_stuck_when_the_upgrade_ends_holds_nothing_back_later);
    tcase_add_test(tests, a_newcomer_times_out_while_an_upgrade_waits);
}
