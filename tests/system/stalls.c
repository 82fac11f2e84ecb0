/* Ranks, daemons and links that go quiet. Jobs that only wait for a timeout share a cluster and run
 * at the same time. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "proto/support/clock.h"
#include "tests/support/netns.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define TIMEOUT_MS 400
#define MEDIUM_BYTES (32U << 20)
#define HUGE_COUNT (64U << 20)

enum way { JOINING, COLLECTIVE, KEYED, SENDING, RECEIVING, MIDWAY, WAYS };

static const char *const layouts[] = {"000", "102"};

/* A call that cannot end without rank 2. */
static colld_status need_rank_two(struct rank *rank, enum way way, int timeout_ms)
{
    colld_call call = {.timeout_ms = timeout_ms, .key = way == KEYED ? "k" : NULL};
    void *data = pages_new(MEDIUM_BYTES);
    if (way == SENDING)
        return colld_send(rank->group, data, MEDIUM_BYTES, COLLD_U8, 2, 0, &call);
    if (way == RECEIVING)
        return colld_recv(rank->group, data, 1, COLLD_U8, 2, 0, &call);
    if (way == MIDWAY && rank->rank == 2)
        trap_middle(rank, data, MEDIUM_BYTES);
    return colld_all_reduce(rank->group, data, data, way == MIDWAY ? MEDIUM_BYTES : 1, COLLD_U8,
                            COLLD_MAX, &call);
}

static void join(struct rank *rank)
{
    EXPECT_OK(
        colld_join(rank->client, rank->name, rank->rank, rank->size, &rank->options, &rank->group));
}

static void time_out_on_rank_two(struct rank *rank)
{
    enum way way = shared_state_of(rank)->variant;
    if (way != JOINING) {
        join(rank);
        EXPECT_OK(colld_barrier(rank->group, NULL));
    }
    if (rank->rank == 2 && way == MIDWAY)
        need_rank_two(rank, way, -1);
    if (rank->rank == 2) {
        arrive(rank);
        wait_to_be_killed();
    }
    /* One deadline is enough for all, and rank 0 starts its own when everything is in place. */
    colld_request *request;
    if (way == MIDWAY) {
        void *data = pages_new(MEDIUM_BYTES);
        EXPECT_OK(colld_all_reduce(rank->group, data, data, MEDIUM_BYTES, COLLD_U8, COLLD_MAX,
                                   &(colld_call){.request = &request, .timeout_ms = -1}));
        colld_release(request);
    }
    AWAIT(shared_state_of(rank)->arrivals > 3);
    uint64_t start = clock_now();
    int timeout_ms = rank->rank == 0 || way == JOINING ? TIMEOUT_MS : -1;
    rank->options.timeout_ms = timeout_ms;
    EXPECT_STATUS(way == JOINING
                      ? colld_join(rank->client, rank->name, rank->rank, rank->size, &rank->options,
                                   &rank->group)
                      : need_rank_two(rank, way == MIDWAY ? COLLECTIVE : way, timeout_ms),
                  COLLD_ERR_TIMEOUT);
    int64_t waited = milliseconds_since(start);
    EXPECT_MSG(waited < TIMEOUT_MS + SLACK_MS &&
                   (rank->rank || way == JOINING || waited >= TIMEOUT_MS),
               "it took %lld ms", (long long)waited);
    EXPECT_ERROR_HAS(way == JOINING ? "rank 2" : "rank 2 (pid ");
    EXPECT_ERROR_HAS(way == JOINING  ? "missing: "
                     : way == MIDWAY ? "its last call was all_reduce 2"
                                     : "its last call was barrier 1");
}

START_TEST(a_rank_that_is_absent_or_stopped_is_named_on_time)
{
    struct cluster *cluster = cluster_new(3, "");
    struct scenario scenarios[2 * WAYS];
    for (int i = 0; i < 2 * WAYS; i++)
        scenarios[i] = scenario_start_on(cluster,
                                         (struct job_spec){.layout = layouts[i / WAYS],
                                                           .unjoined = true,
                                                           .run = time_out_on_rank_two},
                                         i % WAYS);
    for (int i = 0; i < 2 * WAYS; i++) {
        await_arrivals(&scenarios[i], 1);
        freeze(scenarios[i].job.pids[2]);
    }
    for (int i = 0; i < 2 * WAYS; i++)
        scenarios[i].shared->arrivals += 3;
    for (int i = 0; i < 2 * WAYS; i++)
        await_others(&scenarios[i], 2);
    cluster_free(cluster);
}
END_TEST

static void sum_a_huge_buffer(struct rank *rank)
{
    uint32_t *data = pages_new(HUGE_COUNT * sizeof(*data));
    for (uint32_t i = 0; i < HUGE_COUNT; i += 1021)
        data[i] = i + (uint32_t)rank->rank;
    if (rank->rank == 1)
        trap_middle(rank, data, HUGE_COUNT * sizeof(*data));
    EXPECT_OK(colld_all_reduce(rank->group, data, data, HUGE_COUNT, COLLD_U32, COLLD_SUM, NULL));
    for (uint32_t i = 0; i < HUGE_COUNT; i += 1021)
        EXPECT(data[i] == 2 * i + 1 && data[i + 1] == 0);
}

/* With one worker, both groups have the same thread and the same links. */
START_TEST(a_rank_stopped_in_a_staged_call_holds_up_no_other_group)
{
    const char *layout = _i ? "01" : "00";
    struct scenario scenario = scenario_start("--workers 1", layout, sum_a_huge_buffer);
    await_arrivals(&scenario, 1);
    freeze(scenario.job.pids[1]);
    struct scenario bystander = bystander_start(scenario.cluster, layout);
    bystander_await_progress(&bystander, 30);
    bystander_stop(&bystander);
    set_phase(&scenario, 1);
    kill(scenario.job.pids[1], SIGCONT);
    scenario_end(&scenario);
}
END_TEST

/* The variant is the way, plus WAYS if rank 2's own daemon is frozen. */
static void lose_a_host(struct rank *rank)
{
    enum way way = shared_state_of(rank)->variant % WAYS;
    bool frozen = shared_state_of(rank)->variant >= WAYS;
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (way != MIDWAY || rank->rank != 2)
        arrive(rank);
    if (way != MIDWAY)
        await_phase(rank, 1);
    /* Rank 2 sends what nobody receives, which cannot disagree with the others if it gets across.
     */
    colld_status status =
        rank->rank == 2 && way != MIDWAY
            ? colld_send(rank->group, pages_new(MEDIUM_BYTES), MEDIUM_BYTES, COLLD_U8, 0, 1, NULL)
            : need_rank_two(rank, way, -1);
    EXPECT_STATUS(status, rank->rank == 2 && frozen ? COLLD_ERR_UNAVAILABLE : COLLD_ERR_LOST);
    if (frozen) {
        EXPECT_ERROR_HAS(rank->rank == 2 ? "is frozen" : "lost rank 2 (pid ");
        return;
    }
    /* Whichever end of a link notices first names the other, and its word may still get across. */
    EXPECT_ERROR_HAS("the link from ");
    EXPECT_ERROR_HAS(strstr(colld_last_error(), "lost rank 0") ? "rank 1 (pid " : "rank 2 (pid ");
}

static void start_every_way(struct cluster *cluster, struct scenario scenarios[WAYS], bool frozen)
{
    struct job_spec spec = {.layout = "001", .options.timeout_ms = -1, .run = lose_a_host};
    for (int way = COLLECTIVE; way < WAYS; way++)
        scenarios[way] = scenario_start_on(cluster, spec, way + frozen * WAYS);
    for (int way = COLLECTIVE; way < WAYS; way++)
        await_arrivals(&scenarios[way], 3);
}

static void expect_end_within(struct scenario scenarios[WAYS], int64_t milliseconds)
{
    uint64_t start = clock_now();
    for (int way = COLLECTIVE; way < WAYS; way++)
        set_phase(&scenarios[way], 1);
    for (int way = COLLECTIVE; way < WAYS; way++)
        job_wait(&scenarios[way].job);
    ck_assert_int_lt(milliseconds_since(start), milliseconds + SLACK_MS);
}

static void expect_service(struct cluster *cluster)
{
    struct scenario job = bystander_start(cluster, "10");
    bystander_stop(&job);
}

START_TEST(a_frozen_daemon_is_given_up_by_its_peers_and_its_clients)
{
    struct cluster *cluster = cluster_new(2, SHORT_PEER_TIMEOUT);
    struct scenario scenarios[WAYS];
    start_every_way(cluster, scenarios, true);
    freeze(cluster->daemons[1].pid);
    expect_end_within(scenarios, SHORT_PEER_TIMEOUT_MS);
    kill(cluster->daemons[1].pid, SIGCONT);
    expect_service(cluster);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_link_that_stays_rejected_or_silent_is_lost_on_both_sides)
{
    struct netns_cluster *netns = netns_new(2, SHORT_PEER_TIMEOUT);
    struct scenario scenarios[WAYS];
    start_every_way(netns->cluster, scenarios, false);
    struct scenario bystander = bystander_start(netns->cluster, "00");
    netns_set_filter(netns, 1, _i ? FILTER_RESET : FILTER_DROP);
    expect_end_within(scenarios, SHORT_PEER_TIMEOUT_MS);
    bystander_stop(&bystander);
    /* Each link ends on its own clock. */
    for (int daemon = 0; daemon < 2; daemon++)
        AWAIT(cluster_status(netns->cluster, daemon, "links") == 0);
    netns_set_filter(netns, 1, FILTER_NONE);
    expect_service(netns->cluster);
    cluster_free(netns->cluster);
    netns_free(netns);
}
END_TEST

static void shrink_on_both_sides(struct rank *rank)
{
    colld_group *survivors;
    EXPECT_OK(colld_barrier(rank->group, NULL));
    arrive(rank);
    await_phase(rank, 1);
    colld_status status = colld_shrink(rank->group, NULL, 0, 3, NULL, &survivors);
    EXPECT_STATUS(status, rank->daemon == 0 ? COLLD_ERR_LOST : COLLD_OK);
    if (status)
        return;
    EXPECT(colld_size(survivors) == 3);
    EXPECT_OK(checked_sum(survivors, 1000, 1));
}

START_TEST(in_a_partition_only_the_larger_side_shrinks)
{
    struct netns_cluster *netns = netns_new(3, SHORT_PEER_TIMEOUT);
    struct scenario scenario = scenario_start_on(
        netns->cluster, (struct job_spec){.layout = "01021", .run = shrink_on_both_sides}, 0);
    await_arrivals(&scenario, 5);
    netns_set_filter(netns, 0, FILTER_DROP);
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    netns_set_filter(netns, 0, FILTER_NONE);
    scenario_end(&scenario);
    netns_free(netns);
}
END_TEST

static void join_through_a_lost_coordinator(struct rank *rank)
{
    uint64_t start = clock_now();
    rank->options.timeout_ms = TIMEOUT_MS;
    EXPECT_STATUS(colld_join(rank->client, rank->name, 0, 2, &rank->options, &rank->group),
                  COLLD_ERR_TIMEOUT);
    EXPECT_ERROR_HAS(rank->options.coordinator);
    EXPECT(milliseconds_since(start) < TIMEOUT_MS + 1000 + SLACK_MS);
}

START_TEST(a_join_names_a_coordinator_that_is_dead_or_frozen)
{
    struct cluster *cluster = cluster_new(2, "");
    if (_i)
        freeze(cluster->daemons[0].pid);
    else
        cluster_end_daemon(cluster, 0, SIGKILL);
    struct scenario scenario = scenario_start_on(
        cluster,
        (struct job_spec){.layout = "1", .unjoined = true, .run = join_through_a_lost_coordinator},
        0);
    scenario_end(&scenario);
}
END_TEST

static void wait_for_rank_one(struct rank *rank)
{
    EXPECT_OK(colld_barrier(rank->group, NULL));
    arrive(rank);
    if (rank->rank == 1)
        await_phase(rank, 1);
    EXPECT_OK(checked_sum(rank->group, 10, 1));
}

static int64_t processor_ms(pid_t process)
{
    clockid_t clock;
    struct timespec time;
    ck_assert(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* A wait that spins shows within a second as well as within ten. */
START_TEST(a_long_wait_uses_next_to_no_processor_time)
{
    struct scenario scenario = scenario_start("", "010", wait_for_rank_one);
    pid_t watched[] = {scenario.job.pids[0], scenario.cluster->daemons[0].pid,
                       scenario.cluster->daemons[1].pid};
    int64_t before[3];
    await_arrivals(&scenario, 3);
    for (int i = 0; i < 3; i++)
        before[i] = processor_ms(watched[i]);
    uint64_t start = clock_now();
    sleep(1);
    for (int i = 0; i < 3; i++)
        ck_assert_int_lt(processor_ms(watched[i]) - before[i], milliseconds_since(start) / 20);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

SUITE(stalls)
{
    tcase_add_test(tests, a_rank_that_is_absent_or_stopped_is_named_on_time);
    tcase_add_loop_test(tests, a_rank_stopped_in_a_staged_call_holds_up_no_other_group, 0, 2);
    tcase_add_test(tests, a_frozen_daemon_is_given_up_by_its_peers_and_its_clients);
    tcase_add_loop_test(tests, a_join_names_a_coordinator_that_is_dead_or_frozen, 0, 2);
    tcase_add_test(tests, a_long_wait_uses_next_to_no_processor_time);
    const char *obstacle = netns_unavailable();
    if (obstacle) {
        suite_skip("a_link_that_stays_rejected_or_silent_is_lost_on_both_sides", obstacle);
        suite_skip("in_a_partition_only_the_larger_side_shrinks", obstacle);
        return;
    }
    tcase_add_loop_test(tests, a_link_that_stays_rejected_or_silent_is_lost_on_both_sides, 0, 2);
    tcase_add_test(tests, in_a_partition_only_the_larger_side_shrinks);
}
