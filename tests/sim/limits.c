/* What a group may cost its daemons, in memory and in time. */
#include <stdlib.h>
#include <time.h>

#include "tests/sim/job.h"
#include "tests/support/suite.h"

#define SMALL_COUNT 2048 /* the most that rides in an offer */

static struct sim_job *job_new(const uint32_t *host_of, uint32_t size, uint32_t protocol)
{
    struct sim_options options = SIM_TIGHT(0);
    options.jitter = 0;
    options.pipe_bytes = 1 << 14;
    if (size == 2)
        options.chunk_bytes = 1 << 14; /* many ranks would take long to fill such windows */
    options.protocol = protocol;
    return sim_job_new(sim_new(host_of[size - 1] + 1, options), host_of, size, 0);
}

/* Rank 0 is alone on its host, and the others share one. */
static struct sim_job *lopsided_job_new(uint32_t size)
{
    uint32_t *host_of = xcalloc(size, sizeof(uint32_t));
    for (uint32_t rank = 1; rank < size; rank++)
        host_of[rank] = 1;
    struct sim_job *job = job_new(host_of, size, PEER_PROTOCOL);
    for (uint32_t rank = 1; rank < size; rank++)
        job->ranks[rank].stopped = true;
    free(host_of);
    return job;
}

static void job_free(struct sim_job *job)
{
    struct sim *sim = job->sim;
    for (uint32_t rank = 0; rank < job->size; rank++)
        sim_rank_kill(&job->ranks[rank]);
    sim_run_until_idle(sim);
    sim_job_free(job);
    sim_free(sim);
}

static void resume(struct sim_rank *rank)
{
    rank->stopped = false;
    sim_rank_start(rank);
    sim_run_until_idle(rank->job->sim);
}

static void reverse_script(struct sim_rank *rank)
{
    for (size_t low = 0, high = rank->length - 1; low < high; low++, high--) {
        struct sim_call call = rank->script[low];
        rank->script[low] = rank->script[high];
        rank->script[high] = call;
    }
}

/* The last is received first, so no send may wait for room that the earlier ones hold. */
START_TEST(early_sends_stay_in_their_buffers_unless_the_receiving_daemon_is_older)
{
    const size_t sends = 3000;
    struct sim_job *job = job_new((const uint32_t[]){0, 1}, 2, (uint32_t)_i);
    for (uint64_t tag = 0; tag < sends; tag++)
        sim_job_add_message(job, 0, 1, tag, SMALL_COUNT, false);
    reverse_script(&job->ranks[1]);
    job->ranks[1].stopped = true;
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    size_t held = job->ranks[1].member->group->charged;
    ck_assert_int_eq(held > sends * SMALL_COUNT * sizeof(uint32_t), _i == 1);
    resume(&job->ranks[1]);
    ck_assert(sim_job_succeeded(job));
    job_free(job);
}
END_TEST

START_TEST(calls_whose_counts_outgrow_the_budget_get_a_limit_error)
{
    const uint32_t size = 1024;
    struct sim_job *job = lopsided_job_new(size);
    struct sim_rank *rank = &job->ranks[0];
    struct model model = {.shape = {.kind = CALL_ALL_TO_ALL_V, .type = COLLD_U32},
                          .size = size,
                          .counts = xcalloc(2 * (size_t)size * size, sizeof(uint64_t))};
    sim_job_add(job, model, "");
    rank->length = 21000; /* of 16 KiB each */
    rank->script = xrealloc(rank->script, rank->length, sizeof(struct sim_call));
    rank->script[0].call.stream_busy = true; /* which saves matching them all */
    for (size_t i = 1; i < rank->length; i++)
        rank->script[i] = rank->script[0];
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    ck_assert_int_eq(rank->status, COLLD_ERR_LIMIT);
    ck_assert_ptr_nonnull(strstr(rank->cause, "more than 320.0 MiB in the daemon on host0"));
    job_free(job);
}
END_TEST

START_TEST(a_peer_cannot_send_ahead_without_limit)
{
    struct sim_job *job = lopsided_job_new(2);
    struct ahead {
        struct message_header header;
        struct message_agree agree;
        char payload[DOUBLING_MAX_BYTES];
    } *message = xcalloc(1, sizeof(*message));
    message->header = (struct message_header){job->roster->id, MESSAGE_AGREE, 1};
    message->agree.shape.kind = CALL_BROADCAST;
    message->agree.payload_bytes = DOUBLING_MAX_BYTES;
    struct sim_rank *rank = &job->ranks[0];
    for (; message->agree.name.sequence < 1300; message->agree.name.sequence++)
        ck_assert(engine_deliver(&rank->worker->engine, 2, message, sizeof(*message)));
    ck_assert_int_eq(rank->status, COLLD_ERR_LIMIT);
    free(message);
    sim_job_start(job);
    job_free(job);
}
END_TEST

START_TEST(calls_far_back_in_a_lane_hold_no_plan)
{
    struct sim_job *job = lopsided_job_new(2);
    for (uint64_t count = 1; count <= 200; count++) {
        struct shape shape = {.kind = CALL_ALL_TO_ALL,
                              .type = COLLD_U32,
                              .count = count,
                              .algorithm = ALGORITHM_DIRECT};
        sim_job_add(job, (struct model){.shape = shape, .size = 2}, "");
    }
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    ck_assert_uint_eq(job->ranks[0].member->pending, 200);
    ck_assert_uint_le(job->ranks[0].member->group->workspace.planned, 16);
    resume(&job->ranks[1]);
    ck_assert(sim_job_succeeded(job));
    job_free(job);
}
END_TEST

/* The tests below compare this between two orders of the same work, so no machine is too slow. */
static uint64_t cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
}

static uint64_t cost_of_receives(bool second_sender_first)
{
    struct sim_job *job = job_new((const uint32_t[]){0, 0, 0}, 3, PEER_PROTOCOL);
    uint32_t first = 1 + second_sender_first;
    for (uint32_t i = 0; i < 30000; i++)
        sim_job_add_message(job, i < 15000 ? first : 3 - first, 0, 0, 1, false);
    job->ranks[0].stopped = job->ranks[2].stopped = true;
    uint64_t start = cpu_ns();
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    resume(&job->ranks[2]);
    resume(&job->ranks[0]);
    uint64_t used = cpu_ns() - start;
    ck_assert(sim_job_succeeded(job));
    job_free(job);
    return used;
}

START_TEST(a_receive_does_not_search_the_sends_of_other_ranks)
{
    uint64_t in_order = cost_of_receives(false);
    ck_assert_uint_lt(cost_of_receives(true), 5 * in_order);
}
END_TEST

static uint64_t cost_of_departures(bool calls_first)
{
    struct sim_job *job = lopsided_job_new(2000);
    for (uint32_t i = 0; i < 30000; i++)
        sim_job_add_message(job, 1, 0, 0, 1, false);
    job->ranks[0].stopped = !calls_first;
    uint64_t start = cpu_ns();
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    for (uint32_t rank = 2; rank < job->size; rank++)
        sim_rank_kill(&job->ranks[rank]);
    sim_run_until_idle(job->sim);
    if (!calls_first)
        resume(&job->ranks[0]);
    uint64_t used = cpu_ns() - start;
    ck_assert_uint_eq(job->ranks[0].member->pending, 30000);
    job_free(job);
    return used;
}

START_TEST(a_departure_does_not_search_calls_that_it_cannot_concern)
{
    uint64_t with_no_call = cost_of_departures(false);
    ck_assert_uint_lt(cost_of_departures(true), 5 * with_no_call);
}
END_TEST

/* Each result is checked against the send that the receive was added with. */
START_TEST(receives_by_sender_and_from_any_rank_match_oldest_first)
{
    struct sim_job *job = job_new((const uint32_t[]){0, 1}, 2, PEER_PROTOCOL);
    for (uint32_t i = 0; i < 32; i++)
        sim_job_add_message(job, 0, 1, 0, 3, 0x96e1c35aU >> i & 1);
    job->ranks[_i].stopped = true;
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    resume(&job->ranks[_i]);
    ck_assert(sim_job_succeeded(job));
    job_free(job);
}
END_TEST

SUITE(limits)
{
    tcase_add_loop_test(
        tests, early_sends_stay_in_their_buffers_unless_the_receiving_daemon_is_older, 1, 3);
    tcase_add_test(tests, calls_whose_counts_outgrow_the_budget_get_a_limit_error);
    tcase_add_test(tests, a_peer_cannot_send_ahead_without_limit);
    tcase_add_test(tests, calls_far_back_in_a_lane_hold_no_plan);
    tcase_add_test(tests, a_receive_does_not_search_the_sends_of_other_ranks);
    tcase_add_test(tests, a_departure_does_not_search_calls_that_it_cannot_concern);
    tcase_add_loop_test(tests, receives_by_sender_and_from_any_rank_match_oldest_first, 0, 2);
}
