/* Jobs that outlive resets, outages and upgrades. RESUME_RESETS is how many links are reset on each
 * transport.
 */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/checked_call.h"
#include "tests/support/hosts.h"
#include "tests/support/netns.h"
#include "tests/support/resets.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"

#define SHORT_RUN_RESETS 20
#define RESETS_AT_A_TIME 10
#define LARGE_COUNT 400000
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define GROWTH_MAX LONG_MAX /* a sanitizer keeps what was freed, and finds leaks itself */
#else
#define GROWTH_MAX (8L << 20)
#endif

enum transport { TCP, TLS, UCX };

static int transports(void)
{
#ifdef COLLD_UCX
    return UCX + 1;
#else
    return UCX;
#endif
}

/* Large, small, keyed and point-to-point calls, all in flight at once. Rank 0 arrives after each
 * round, and phase 1 ends the job. */
static void call_every_way(struct rank *rank)
{
    for (uint32_t round = 0, stop = 0; !stop; round++) {
        const struct checked_call calls[] = {
            {CALL_ALL_REDUCE, .count = LARGE_COUNT, .in_place = round % 2, .in = &mapped_memory},
            {CALL_ALL_REDUCE, .count = 5},
            {CALL_ALL_GATHER, .count = 9000, .call.key = "gathered"},
            {CALL_SEND, .count = round % 2 ? 100 : 50000, .root = 1},
        };
        struct pending_call *pending[COUNT_OF(calls)];
        for (size_t i = 0; i < COUNT_OF(calls); i++) {
            struct checked_call call = calls[i];
            call.type = COLLD_U32;
            call.op = COLLD_SUM;
            call.seed = round * COUNT_OF(calls) + i;
            pending[i] = checked_call_start(rank, &call);
        }
        for (size_t i = 0; i < COUNT_OF(calls); i++)
            checked_call_finish(pending[i]);
        stop = (uint32_t)shared_state_of(rank)->phase;
        EXPECT_OK(colld_all_reduce(rank->group, &stop, &stop, 1, COLLD_U32, COLLD_MAX, NULL));
        if (rank->rank == 0)
            arrive(rank);
    }
}

static void await_rounds(const struct scenario *scenario, int rounds)
{
    int goal = scenario->shared->arrivals + rounds;
    AWAIT(scenario->shared->arrivals >= goal);
}

static struct scenario start_job(struct cluster *cluster, const char *layout)
{
    struct scenario scenario =
        scenario_start_on(cluster, (struct job_spec){.layout = layout, .run = call_every_way}, 0);
    await_rounds(&scenario, 2);
    return scenario;
}

static struct cluster *cluster_on(enum transport transport, const char *peer_timeout)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = transport == TLS ? hosts_tls_flags(cluster, "ours") : (struct text){0};
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    for (int i = 0; i < 3; i++)
        hosts_add(cluster, "--workers 2 --peer-timeout %s %s %s", peer_timeout, flags.chars,
                  transport == UCX ? "--transport ucx" : "");
    return cluster;
}

/* Some resets meet a handshake or an idle connection, so this counts the links that resumed. */
static void reset_links(const struct scenario *scenario, long count, int at_a_time)
{
    const struct cluster *cluster = scenario->cluster;
    long goal = cluster_resumes(cluster) + 2 * count;
    for (uint64_t draw = 0; cluster_resumes(cluster) < goal; await_rounds(scenario, 2)) {
        ck_assert_msg(draw < 20 * (uint64_t)count, "resets make no link resume");
        for (int i = 0; i < at_a_time; i++) {
            uint64_t random = hash_mix((uint64_t)goal, draw++);
            usleep((useconds_t)(random % 3000));
            reset_connection(&cluster->daemons[(random >> 16) % 3], (uint32_t)(random >> 32));
        }
    }
}

static long cluster_fds(const struct cluster *cluster)
{
    long fds = 0;
    for (int i = 0; i < cluster->count; i++)
        fds += usage_fds(cluster->daemons[i].pid);
    return fds;
}

static long cluster_heap(const struct cluster *cluster)
{
    long bytes = 0;
    for (int i = 0; i < cluster->count; i++)
        bytes += (long)usage_bytes(cluster->daemons[i].pid, "RssAnon");
    return bytes;
}

START_TEST(resets_fail_no_call_and_leave_nothing_behind)
{
    const char *wanted = getenv("RESUME_RESETS");
    long resets = wanted ? strtol(wanted, NULL, 10) : SHORT_RUN_RESETS;
    ck_assert_msg(resets > 0, "RESUME_RESETS must be a positive number");
    struct cluster *cluster = cluster_on(_i, "60s");
    struct scenario scenario = start_job(cluster, "0121");
    long fds = cluster_fds(cluster);
    long heap = cluster_heap(cluster);
    /* UCX 1.13 may fail an assertion of its own if a reset meets a connection that it is still
     * setting up. Only the long run takes that risk. */
    reset_links(&scenario, resets, _i == UCX && !wanted ? 1 : RESETS_AT_A_TIME);
    await_rounds(&scenario, 2);
    AWAIT(cluster_fds(cluster) <= fds);
    long growth = cluster_heap(cluster) - heap;
    if (wanted)
        printf("%s: %ld links resumed in %d rounds of calls; the 3 daemons had %ld descriptors and "
               "have %ld, and their %ld KiB of heap grew by %ld\n",
               (const char *[]){"TCP", "TLS", "UCX"}[_i], cluster_resumes(cluster) / 2,
               scenario.shared->arrivals, fds, cluster_fds(cluster), heap >> 10, growth / 1024);
    fflush(stdout);
    ck_assert_int_le(growth / cluster->count, GROWTH_MAX);
    ck_assert(hosts_log_has(cluster, 1, "has resumed after"));
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

/* The resets begin with the trial run, and are spread so that some meet the hand-over. */
static void upgrade_among_resets(const struct cluster *cluster, long turn, long resets)
{
    pid_t upgrade = fork_bound();
    if (upgrade == 0) {
        cluster_upgrade(cluster, (int)(turn % 3));
        _exit(EXIT_SUCCESS);
    }
    for (uint64_t draw = 0; resets; draw++) {
        uint64_t random = hash_mix((uint64_t)turn, draw);
        ck_assert_msg(draw < 10000, "the daemons have no connections");
        usleep((useconds_t)(random % 30000));
        resets -= reset_connection(&cluster->daemons[(random >> 16) % 3], (uint32_t)(random >> 32));
    }
    ck_assert_int_eq(wait_for_exit(upgrade), 0);
}

/* UPGRADES is how many, each with ten resets. With it, this runs on UCX too. */
START_TEST(rolling_upgrades_among_resets_fail_no_call_and_leave_nothing_behind)
{
    const char *wanted = getenv("UPGRADES");
    long upgrades = wanted ? strtol(wanted, NULL, 10) : 3;
    ck_assert_msg(upgrades > 0, "UPGRADES must be a positive number");
    struct cluster *cluster = cluster_on(_i, "60s");
    struct scenario scenario = start_job(cluster, "0121");
    long fds = cluster_fds(cluster);
    long heap = cluster_heap(cluster);
    for (long turn = 0; turn < upgrades; turn++) {
        upgrade_among_resets(cluster, turn, RESETS_AT_A_TIME);
        await_rounds(&scenario, 1);
    }
    AWAIT(cluster_fds(cluster) <= fds);
    long growth = cluster_heap(cluster) - heap;
    if (wanted)
        printf("%s: %ld upgrades and %ld resets in %d rounds of calls; the 3 daemons had %ld "
               "descriptors and have %ld, and their %ld KiB of heap grew by %ld\n",
               (const char *[]){"TCP", "TLS", "UCX"}[_i], upgrades, upgrades * RESETS_AT_A_TIME,
               scenario.shared->arrivals, fds, cluster_fds(cluster), heap >> 10, growth / 1024);
    fflush(stdout);
    ck_assert_int_le(growth / cluster->count, GROWTH_MAX);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

SUITE(rolling_upgrades)
{
    if (getenv("UPGRADES"))
        tcase_set_timeout(tests, 0); /* each wait has a limit of its own */
    tcase_add_loop_test(tests, rolling_upgrades_among_resets_fail_no_call_and_leave_nothing_behind,
                        TLS, getenv("UPGRADES") ? transports() : TLS + 1);
}

static void outlive_a_daemon(struct rank *rank)
{
    hosts_all_reduce(rank);
    arrive(rank);
    await_phase(rank, 1);
    if (rank->daemon == shared_state_of(rank)->variant)
        return;
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("its daemon has probably died");
}

START_TEST(a_long_peer_timeout_does_not_delay_the_news_of_a_death)
{
    struct scenario scenario = scenario_start_job(
        "--peer-timeout 600s", (struct job_spec){.layout = "01", .run = outlive_a_daemon}, _i);
    await_arrivals(&scenario, 2);
    uint64_t start = clock_now();
    cluster_end_daemon(scenario.cluster, _i, SIGKILL);
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    ck_assert_int_lt(milliseconds_since(start), SLACK_MS);
    scenario_end(&scenario);
}
END_TEST

/* It lasts until a daemon has left its connections. */
START_TEST(an_outage_fails_no_call)
{
    struct netns_cluster *netns = netns_new(2, "--peer-timeout 6s");
    struct scenario scenario = start_job(netns->cluster, "01");
    netns_set_filter(netns, 1, FILTER_DROP);
    AWAIT(cluster_status(netns->cluster, 0, "links") == 0);
    netns_set_filter(netns, 1, FILTER_NONE);
    await_rounds(&scenario, 2);
    ck_assert_int_gt(cluster_resumes(netns->cluster), 0);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
    netns_free(netns);
}
END_TEST

/* Its host still answers, so the other daemon dials again only after five heartbeats. */
START_TEST(a_daemon_that_stands_still_for_a_while_fails_no_call)
{
    struct cluster *cluster = cluster_on(transports() - 1, "6s");
    struct scenario scenario = start_job(cluster, "01");
    freeze(cluster->daemons[1].pid);
    AWAIT(cluster_status(cluster, 0, "links") == 0);
    kill(cluster->daemons[1].pid, SIGCONT);
    await_rounds(&scenario, 2);
    ck_assert_int_gt(cluster_resumes(cluster), 0);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void abort_in_an_outage(struct rank *rank)
{
    EXPECT_OK(colld_barrier(rank->group, NULL));
    arrive(rank);
    await_phase(rank, 1);
    if (rank->rank == 0) {
        EXPECT_OK(colld_abort(rank->group, "last words"));
        arrive(rank);
        return;
    }
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_ABORTED);
    EXPECT_ERROR_HAS("last words");
}

START_TEST(a_daemon_that_stops_in_an_outage_still_delivers)
{
    struct netns_cluster *netns = netns_new(2, "--peer-timeout 60s");
    struct cluster *cluster = netns->cluster;
    struct scenario scenario =
        scenario_start_on(cluster, (struct job_spec){.layout = "01", .run = abort_in_an_outage}, 0);
    await_arrivals(&scenario, 2);
    netns_set_filter(netns, 1, FILTER_DROP);
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 3);
    kill(cluster->daemons[0].pid, SIGINT);
    AWAIT(cluster_status(cluster, 1, "links") == 0);
    netns_set_filter(netns, 1, FILTER_NONE);
    job_wait(&scenario.job);
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, 0), 0);
    scenario_end(&scenario);
    netns_free(netns);
}
END_TEST

static void sum_twice(struct rank *rank)
{
    for (int phase = 1; phase <= 2; phase++) {
        hosts_all_reduce(rank);
        arrive(rank);
        await_phase(rank, phase);
    }
}

START_TEST(idle_links_close_and_open_again)
{
    struct cluster *cluster = cluster_on(_i, "2s --link-idle-timeout 100ms");
    for (int job = 0; job < 2; job++) {
        struct scenario scenario =
            scenario_start_on(cluster, (struct job_spec){.layout = "01", .run = sum_twice}, 0);
        for (int phase = 1; phase <= 2; phase++) {
            await_arrivals(&scenario, 2 * phase);
            /* The group keeps its message link, which is how it would learn of a death. */
            for (int daemon = 0; daemon < 2; daemon++)
                AWAIT(cluster_status(cluster, daemon, "links") == 1);
            set_phase(&scenario, phase);
        }
        job_wait(&scenario.job);
        for (int daemon = 0; daemon < 2; daemon++)
            AWAIT(cluster_status(cluster, daemon, "links") == 0);
    }
    cluster_free(cluster);
}
END_TEST

SUITE(resume)
{
    if (getenv("RESUME_RESETS"))
        tcase_set_timeout(tests, 0); /* each wait has a limit of its own */
    tcase_add_loop_test(tests, resets_fail_no_call_and_leave_nothing_behind, 0, transports());
    tcase_add_loop_test(tests, a_long_peer_timeout_does_not_delay_the_news_of_a_death, 0, 2);
    tcase_add_test(tests, a_daemon_that_stands_still_for_a_while_fails_no_call);
    tcase_add_loop_test(tests, idle_links_close_and_open_again, TLS, transports());
    const char *obstacle = netns_unavailable();
    if (obstacle) {
        suite_skip("the tests of outages", obstacle);
        return;
    }
    tcase_add_test(tests, an_outage_fails_no_call);
    tcase_add_test(tests, a_daemon_that_stops_in_an_outage_still_delivers);
}
