/* What goes wrong in calls that the ranks of one host run themselves. */
#include <signal.h>
#include <stdlib.h>

#include "client/board/meeting.h"
#include "client/group.h"
#include "proto/support/clock.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"
#include "tests/system/operator.h"

#define LONG_COUNT (1U << 20) /* which takes many rounds */
#define TIMEOUT_MS 300
#define EXPIRED (-2) /* as a timeout: rank 1 keeps its own clock */

static struct output collctl(const struct scenario *scenario, const char *arguments)
{
    return shell("collctl --socket %s %s", scenario->cluster->daemons[0].socket, arguments);
}

static void expect_only_rank_two_blamed(void)
{
    EXPECT_ERROR_HAS("rank 2 (pid ");
    EXPECT_MSG(!strstr(colld_last_error(), "rank 0") && !strstr(colld_last_error(), "rank 1"), "%s",
               colld_last_error());
}

/* Rank 2 stops halfway through, until phase 1. Rank 1 passes a request, and must get it back while
 * the call is stuck; it then arrives too. */
static colld_status sum_with_a_stop(struct rank *rank, int timeout_ms)
{
    uint32_t *data = pages_new(LONG_COUNT * sizeof(*data));
    for (uint32_t i = 0; i < LONG_COUNT; i++)
        data[i] = i + (uint32_t)rank->rank;
    if (rank->rank == 2)
        trap_middle(rank, data, LONG_COUNT * sizeof(*data));
    colld_request *request = NULL;
    colld_call call = {.request = rank->rank == 1 ? &request : NULL,
                       .flags = COLLD_WILL_WAIT,
                       .timeout_ms = timeout_ms};
    EXPECT_OK(colld_barrier(rank->group, NULL));
    colld_status status =
        colld_all_reduce(rank->group, data, data, LONG_COUNT, COLLD_U32, COLLD_SUM, &call);
    if (request) {
        arrive(rank);
        if (timeout_ms == EXPIRED) {
            AWAIT(shared_state_of(rank)->arrivals == 2);
            EXPECT_STATUS(colld_wait(request, TIMEOUT_MS), COLLD_PENDING);
            EXPECT_OK(colld_expire(request));
        }
        status = colld_wait(request, -1);
        colld_release(request);
    }
    for (uint32_t i = 0; !status && i < LONG_COUNT; i++)
        EXPECT(data[i] == 3 * i + 3);
    return status;
}

static void time_out_midway(struct rank *rank)
{
    uint64_t start = clock_now();
    int timer = shared_state_of(rank)->variant; /* the rank that has a timeout, or 2 for none */
    int timeout_ms = timer == 2 ? EXPIRED : rank->rank == timer ? TIMEOUT_MS : -1;
    EXPECT_STATUS(sum_with_a_stop(rank, timeout_ms), COLLD_ERR_TIMEOUT);
    EXPECT(milliseconds_since(start) >= TIMEOUT_MS);
    EXPECT_ERROR_HAS(timer == 2 ? "all_reduce 2: timed out after "
                                : "all_reduce 2: timed out after 300 ms: ");
    EXPECT_ERROR_HAS("has stopped midway through copying its data (its last call was all_reduce 2");
    expect_only_rank_two_blamed();
    arrive(rank);
}

START_TEST(a_rank_that_stops_midway_is_named_and_fails_too_when_it_goes_on)
{
    struct scenario scenario =
        scenario_start_job("", (struct job_spec){.layout = "000", .run = time_out_midway}, _i);
    await_arrivals(&scenario, 4);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void outlast_a_stop(struct rank *rank)
{
    EXPECT_OK(sum_with_a_stop(rank, -1));
}

START_TEST(a_stop_midway_is_diagnosed_costs_no_processor_time_and_holds_a_drain)
{
    struct scenario scenario = scenario_start("--stall-warning 100ms", "000", outlast_a_stop);
    struct test_daemon *daemon = &scenario.cluster->daemons[0];
    pid_t watched[] = {scenario.job.pids[0], scenario.job.pids[1], daemon->pid};
    uint64_t before[3];
    await_arrivals(&scenario, 2);
    AWAIT(file_has(daemon->log, "stalled: "));
    AWAIT(output_has(collctl(&scenario, "why"), "it is midway through copying its data"));
    EXPECT_OUTPUT(collctl(&scenario, "why | grep midway"), 0, "rank 2 (pid ");
    EXPECT_OUTPUT(collctl(&scenario, "why | grep -c midway"), 0, "1\n");
    EXPECT_OUTPUT(collctl(&scenario, "metrics"), 0, "colld_calls_in_flight 3\n");
    for (int i = 0; i < 3; i++)
        before[i] = usage_cpu_ns(watched[i]);
    uint64_t start = clock_now();
    usleep(500000);
    for (int i = 0; i < 3; i++)
        ck_assert_uint_lt(usage_cpu_ns(watched[i]) - before[i], (clock_now() - start) / 20);
    kill(daemon->pid, SIGTERM);
    AWAIT(file_has(daemon->log, "stopping on"));
    for (int i = 0; i < 5; i++)
        EXPECT_OUTPUT(collctl(&scenario, "metrics"), 0, "colld_draining 1\n");
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    ck_assert_int_eq(cluster_end_daemon(scenario.cluster, 0, 0), 0);
    cluster_free(scenario.cluster);
}
END_TEST

enum ending { KILLED, ABORTED, DISCONNECTED, DAEMON_KILLED, ENDINGS };

static void *disconnect_once_stuck(void *argument)
{
    struct rank *rank = argument;
    AWAIT(shared_state_of(rank)->arrivals == 2);
    colld_disconnect(rank->client);
    return NULL;
}

static void fail_midway(struct rank *rank)
{
    static const struct {
        colld_status status;
        const char *words;
    } expected[] = {[KILLED] = {COLLD_ERR_LOST, "all_reduce 2: rank 2 (pid "},
                    [ABORTED] = {COLLD_ERR_ABORTED, "aborted by"},
                    [DISCONNECTED] = {COLLD_ERR_ABORTED, "it disconnected with calls in flight"},
                    [DAEMON_KILLED] = {COLLD_ERR_UNAVAILABLE, "has stopped or died"}};
    enum ending ending = shared_state_of(rank)->variant;
    bool disconnects = ending == DISCONNECTED && rank->rank == 0;
    pthread_t thread;
    if (disconnects)
        EXPECT(pthread_create(&thread, NULL, disconnect_once_stuck, rank) == 0);
    EXPECT_STATUS(sum_with_a_stop(rank, -1), expected[ending].status);
    EXPECT_ERROR_HAS(expected[ending].words);
    if (disconnects) {
        pthread_join(thread, NULL);
        rank->client = NULL;
    }
}

START_TEST(ranks_that_wait_midway_get_the_cause)
{
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = "000", .name = "train", .run = fail_midway}, _i);
    await_arrivals(&scenario, 2);
    if (_i == KILLED)
        job_kill(&scenario.job, 2);
    else if (_i == ABORTED)
        EXPECT_OUTPUT(collctl(&scenario, "abort train"), 0, "");
    else if (_i == DAEMON_KILLED)
        cluster_end_daemon(scenario.cluster, 0, SIGKILL);
    if (_i == KILLED)
        job_wait(&scenario.job);
    else
        await_others(&scenario, 2);
    cluster_free(scenario.cluster);
}
END_TEST

/* The ranks that wait all leave the board at once, and none may seem not to have called. */
static void time_out_together(struct rank *rank)
{
    for (int turn = 1; turn <= 10; turn++) {
        colld_group *group;
        EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &group));
        EXPECT_OK(colld_barrier(group, NULL));
        const struct board *board = &group->board;
        if (rank->rank == 0) /* until rank 1 has called, so that only rank 2 is missing */
            AWAIT(board_compare(board_cell(board, 1, board->side)->state, board_ticket(1, 0)) >= 0);
        if (rank->rank < 2) {
            EXPECT_STATUS(colld_barrier(group, &(colld_call){.timeout_ms = rank->rank ? -1 : 5}),
                          COLLD_ERR_TIMEOUT);
            EXPECT_ERROR_HAS("barrier 2: timed out after 5 ms: ");
            EXPECT_ERROR_HAS("has not called (its last call was barrier 1, ");
            expect_only_rank_two_blamed();
        }
        EXPECT_OK(colld_barrier(rank->group, NULL));
        EXPECT_OK(colld_leave(group));
    }
}

START_TEST(a_short_timeout_names_only_the_rank_that_is_absent)
{
    run_job("", (struct job_spec){.layout = "000", .run = time_out_together});
}
END_TEST

static void finish_and_abort(struct rank *rank)
{
    for (uint32_t turn = 0; turn < 40; turn++) {
        colld_group *group;
        EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &group));
        EXPECT_OK(checked_sum(group, turn % 2 ? 100000 : 2, turn));
        if (turn % 4 < 2)
            EXPECT_OK(colld_abort(group, "it has finished"));
        EXPECT_OK(colld_leave(group));
    }
}

START_TEST(a_call_that_one_rank_has_finished_survives_its_abort_or_departure)
{
    run_job("", (struct job_spec){.layout = "0000", .run = finish_and_abort});
}
END_TEST

static void sum_until_the_daemon_goes(struct rank *rank)
{
    colld_status status;
    for (uint32_t round = 0; !(status = checked_sum(rank->group, 2, round)); round++)
        if (round == 100)
            arrive(rank);
    EXPECT_STATUS(status, COLLD_ERR_UNAVAILABLE);
}

START_TEST(ranks_that_never_need_their_daemon_notice_its_death_or_silence)
{
    struct scenario scenario = scenario_start(SHORT_PEER_TIMEOUT, "00", sum_until_the_daemon_goes);
    await_arrivals(&scenario, 2);
    kill(scenario.cluster->daemons[0].pid, _i ? SIGSTOP : SIGKILL);
    job_wait(&scenario.job);
    cluster_end_daemon(scenario.cluster, 0, SIGKILL);
    cluster_free(scenario.cluster);
}
END_TEST

enum target { BOARD, JOURNAL, PLAUSIBLE_JOURNAL, TARGETS };

static void scribble(struct board *board, enum target target, uint64_t *state)
{
    uint64_t *words = target == BOARD ? (void *)board->header : (void *)board->journal;
    size_t bytes = target == BOARD ? board_cell_offset(board->cell_bytes, board->size, 0)
                                   : sizeof(struct journal);
    for (size_t i = 0; i < bytes / sizeof(*words); i++)
        words[i] = *state = *state * 6364136223846793005U + 1442695040888963407U;
    if (target == PLAUSIBLE_JOURNAL) {
        board->journal->latest =
            (board->made + (*state >> 60) % 3) * JOURNAL_PHASES + (*state >> 50) % 4;
        board->journal->ended = board->ended += 400;
    }
}

/* The results mean nothing, but every call must end, and write only to its own output. */
static void suffer_scribbles(struct rank *rank)
{
    enum target target = shared_state_of(rank)->variant % TARGETS;
    uint64_t state = (uint64_t)shared_state_of(rank)->variant;
    uint32_t *data = pages_new((100000 + 1) * sizeof(*data));
    colld_status status = COLLD_OK;
    for (int turn = 0; turn < 60 && !status; turn++) {
        if (rank->rank == 1 && turn % 4 == 3)
            scribble(&rank->group->board, target, &state);
        colld_call call = {.timeout_ms = TIMEOUT_MS, .channels = turn % 8 == 7};
        size_t count = turn % 3 ? 3 : 100000;
        status = colld_all_reduce(rank->group, data, data, count, COLLD_U32, COLLD_SUM, &call);
        EXPECT(data[100000] == 0);
    }
    if (target == JOURNAL && status != COLLD_ERR_TIMEOUT) {
        EXPECT_STATUS(status, COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("rank 1 (pid ");
        EXPECT_ERROR_HAS("has overwritten the memory that it shares with its daemon");
    }
    arrive(rank);
    await_phase(rank, 1);
}

START_TEST(a_rank_that_scribbles_harms_only_its_own_group)
{
    struct cluster *cluster = cluster_new(1, "");
    struct scenario bystander = bystander_start(cluster, "00");
    struct scenario scenarios[3 * TARGETS];
    for (int i = 0; i < 3 * TARGETS; i++)
        scenarios[i] = scenario_start_on(
            cluster, (struct job_spec){.layout = "000", .run = suffer_scribbles}, i);
    for (int i = 0; i < 3 * TARGETS; i++) {
        await_arrivals(&scenarios[i], 3);
        EXPECT_OUTPUT(collctl(&scenarios[i], "why"), 0, "");
        set_phase(&scenarios[i], 1);
        job_wait(&scenarios[i].job);
    }
    bystander_await_progress(&bystander, 10);
    bystander_stop(&bystander);
    ck_assert_int_lt(cluster_status(cluster, 0, "calls"), 1000000);
    cluster_free(cluster);
}
END_TEST

SUITE(board_faults)
{
    tcase_add_loop_test(tests, a_rank_that_stops_midway_is_named_and_fails_too_when_it_goes_on, 0,
                        3);
    tcase_add_test(tests, a_stop_midway_is_diagnosed_costs_no_processor_time_and_holds_a_drain);
    tcase_add_loop_test(tests, ranks_that_wait_midway_get_the_cause, 0, ENDINGS);
    tcase_add_test(tests, a_short_timeout_names_only_the_rank_that_is_absent);
    tcase_add_test(tests, a_call_that_one_rank_has_finished_survives_its_abort_or_departure);
    tcase_add_loop_test(tests, ranks_that_never_need_their_daemon_notice_its_death_or_silence, 0,
                        2);
    tcase_add_test(tests, a_rank_that_scribbles_harms_only_its_own_group);
}
