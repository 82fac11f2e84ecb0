/* Asynchronous calls, callbacks and statistics. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

#define STAGED_COUNT 100000

static const char *const pairs[] = {"00", "10"};

static void poll_a_request(struct rank *rank)
{
    atomic_bool *polled = rank->argument;
    colld_request *request;
    if (rank->rank == 1)
        AWAIT(*polled);
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.request = &request}));
    if (rank->rank == 0) {
        EXPECT_STATUS(colld_wait(request, 0), COLLD_PENDING);
        uint64_t start = clock_now();
        EXPECT_STATUS(colld_wait(request, 20), COLLD_PENDING);
        EXPECT(clock_now() - start >= 20 * MILLISECOND);
        *polled = true;
    }
    EXPECT_OK(colld_wait(request, -1));
    EXPECT_OK(colld_wait(request, 0));
    colld_disconnect(rank->client);
    rank->client = NULL;
    EXPECT_OK(colld_wait(request, 0));
    colld_release(request);
}

START_TEST(a_wait_can_be_repeated_and_its_timeout_does_not_end_the_call)
{
    run_job("", (struct job_spec){.layout = pairs[_i],
                                  .run = poll_a_request,
                                  .argument = shared_memory(sizeof(atomic_bool))});
}
END_TEST

static void release_and_look_away(struct rank *rank)
{
    atomic_bool *finished = rank->argument;
    int32_t *data = xmalloc(STAGED_COUNT * sizeof(int32_t));
    colld_request *request = NULL;
    for (int32_t i = 0; i < STAGED_COUNT; i++)
        data[i] = i + rank->rank;
    EXPECT_OK(colld_all_reduce(rank->group, data, data, STAGED_COUNT, COLLD_I32, COLLD_SUM,
                               &(colld_call){.request = rank->rank ? NULL : &request}));
    colld_release(request);
    if (rank->rank == 1)
        *finished = true;
    AWAIT(*finished);
    EXPECT_OK(colld_leave(rank->group));
    for (int32_t i = 0; i < STAGED_COUNT; i++)
        EXPECT(data[i] == 2 * i + 1);
    free(data);
}

START_TEST(a_released_call_goes_on_by_itself_and_leaving_waits_for_it)
{
    run_job("", (struct job_spec){.layout = pairs[_i],
                                  .run = release_and_look_away,
                                  .argument = shared_memory(sizeof(atomic_bool))});
}
END_TEST

/* Rank 1 makes its staged call only once rank 0 has stopped waiting for that one. Then rank 0
 * either looks away, or waits for a call in another group, which rank 1 makes last. */
static void give_up_waiting(struct rank *rank)
{
    atomic_int *step = rank->argument;
    int32_t *data = xcalloc(STAGED_COUNT, sizeof(int32_t));
    colld_group *other;
    colld_request *staged;
    colld_request *barrier;
    EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &other));
    for (int round = 0; round < 2; round++) {
        data[STAGED_COUNT - 1] = 1 + rank->rank;
        if (rank->rank == 1)
            AWAIT(*step == 2 * round + 1);
        EXPECT_OK(colld_all_reduce(rank->group, data, data, STAGED_COUNT, COLLD_I32, COLLD_SUM,
                                   &(colld_call){.request = &staged}));
        EXPECT_STATUS(colld_wait(staged, rank->rank ? -1 : 20),
                      rank->rank ? COLLD_OK : COLLD_PENDING);
        ++*step;
        if (round == 0)
            AWAIT(*step >= 2);
        EXPECT_OK(colld_barrier(other, &(colld_call){.request = &barrier}));
        EXPECT_OK(colld_wait(barrier, -1));
        EXPECT_OK(colld_wait(staged, -1));
        EXPECT(data[STAGED_COUNT - 1] == 3);
        colld_release(barrier);
        colld_release(staged);
    }
    free(data);
}

START_TEST(a_call_goes_on_once_nobody_waits_for_it)
{
    run_job("", (struct job_spec){.layout = pairs[_i],
                                  .run = give_up_waiting,
                                  .argument = shared_memory(sizeof(atomic_int))});
}
END_TEST

struct chain {
    colld_group *group;
    pthread_t caller;
    int64_t value;
    atomic_int links;
};

static void extend_chain(void *user, colld_status status)
{
    struct chain *chain = user;
    EXPECT_OK(status);
    EXPECT(!pthread_equal(pthread_self(), chain->caller));
    if (++chain->links < 40)
        EXPECT_OK(colld_all_reduce(chain->group, &chain->value, &chain->value, 1, COLLD_I64,
                                   COLLD_SUM, &(colld_call){.done = extend_chain, .user = chain}));
}

static void chain_callbacks(struct rank *rank)
{
    struct chain chain = {rank->group, pthread_self(), 1};
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.done = extend_chain, .user = &chain}));
    AWAIT(chain.links == 40);
    EXPECT_OK(colld_leave(rank->group));
    EXPECT(chain.links == 40 && chain.value == INT64_C(1) << 39);
}

START_TEST(a_callback_runs_once_on_another_thread_and_may_submit)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = chain_callbacks});
}
END_TEST

static void linger(void *user, colld_status status)
{
    atomic_int *step = user;
    EXPECT_OK(status);
    *step = 1;
    AWAIT(*step == 2);
    *step = 3;
}

static void call_during_a_callback(struct rank *rank)
{
    atomic_int step = 0;
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.done = linger, .user = &step}));
    AWAIT(atomic_load(&step) == 1);
    checked_call_finish(checked_call_start(
        rank,
        &(struct checked_call){.kind = CALL_ALL_GATHER, .type = COLLD_I32, .count = STAGED_COUNT}));
    step = 2;
    EXPECT_OK(colld_leave(rank->group));
    EXPECT(step == 3);
}

START_TEST(a_slow_callback_delays_no_call)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = call_during_a_callback});
}
END_TEST

static void note_mismatch(void *user, colld_status status)
{
    EXPECT_STATUS(status, COLLD_ERR_MISMATCH);
    EXPECT_ERROR_HAS("MAX");
    ++*(atomic_int *)user;
}

static void fail_with_a_callback(struct rank *rank)
{
    atomic_int calls = 0;
    float value = 1;
    colld_request *request;
    EXPECT_OK(colld_all_reduce(
        rank->group, &value, &value, 1, COLLD_F32, rank->rank ? COLLD_MAX : COLLD_SUM,
        &(colld_call){.request = &request, .done = note_mismatch, .user = &calls}));
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_MISMATCH);
    colld_release(request);
    EXPECT_STATUS(
        colld_barrier(rank->group,
                      &(colld_call){.request = &request, .done = note_mismatch, .user = &calls}),
        COLLD_ERR_MISMATCH);
    colld_leave(rank->group);
    EXPECT(!request && calls == 1);
}

START_TEST(a_callback_gets_the_error_and_a_refused_call_gets_no_callback)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = fail_with_a_callback});
}
END_TEST

static void read_statistics(struct rank *rank)
{
    colld_stats stats;
    struct checked_call checked = {.kind = CALL_ALL_REDUCE,
                                   .type = COLLD_I32,
                                   .op = COLLD_SUM,
                                   .count = 61440,
                                   .call = {.algorithm = "ring", .channels = 2, .stats = &stats}};
    uint64_t start = clock_now();
    checked_call_run(rank, &checked);
    EXPECT(strcmp(stats.algorithm, "ring") == 0 && stats.channels == 2 && stats.steps == 4);
    EXPECT(stats.net_bytes_sent == 327680 && stats.net_bytes_received == 327680);
    EXPECT(stats.run_ns > 0 && stats.wait_ns + stats.run_ns <= clock_now() - start);

    /* The second barrier shows that the daemons have rank 0's first, before rank 3 makes it. */
    colld_request *request;
    colld_call late = {.key = "late", .stats = &stats, .request = &request};
    if (rank->rank != 3)
        EXPECT_OK(colld_barrier(rank->group, &late));
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank == 3) {
        usleep(30000);
        EXPECT_OK(colld_barrier(rank->group, &late));
    }
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    EXPECT(rank->rank == 3 || stats.wait_ns >= 30 * MILLISECOND);
    EXPECT(strcmp(stats.algorithm, "doubling") == 0 && stats.net_bytes_sent == 0);
}

START_TEST(statistics_give_the_plan_the_bytes_and_the_wait)
{
    run_job("", (struct job_spec){.layout = "2012", .run = read_statistics});
}
END_TEST

SUITE(requests)
{
    tcase_add_loop_test(tests, a_wait_can_be_repeated_and_its_timeout_does_not_end_the_call, 0, 2);
    tcase_add_loop_test(tests, a_released_call_goes_on_by_itself_and_leaving_waits_for_it, 0, 2);
    tcase_add_loop_test(tests, a_call_goes_on_once_nobody_waits_for_it, 0, 2);
    tcase_add_loop_test(tests, a_callback_runs_once_on_another_thread_and_may_submit, 0, 2);
    tcase_add_loop_test(tests, a_slow_callback_delays_no_call, 0, 2);
    tcase_add_loop_test(tests, a_callback_gets_the_error_and_a_refused_call_gets_no_callback, 0, 2);
    tcase_add_test(tests, statistics_give_the_plan_the_bytes_and_the_wait);
}
