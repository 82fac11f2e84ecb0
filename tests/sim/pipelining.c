/* Calls under one key share their round trips between hosts. */
#include "tests/sim/job.h"
#include "tests/support/suite.h"

#define CALLS 300
#define ONE_WAY (10 * MILLISECOND)

static const uint32_t host_of[] = {0, 1, 2, 3, 4};

static struct sim_job *job_new(uint32_t hosts, struct sim_options options)
{
    options.latency = ONE_WAY;
    options.pipe_bytes = 1 << 20;
    options.batch_limit = 0;
    options.chunk_bytes = 1 << 12;
    return sim_job_new(sim_new(hosts, options), host_of, hosts, 0);
}

static void add_sum(struct sim_job *job, uint64_t count)
{
    struct shape shape = {
        .kind = CALL_ALL_REDUCE, .type = COLLD_U32, .op = COLLD_SUM, .count = count};
    sim_job_add(job, (struct model){.shape = shape, .size = job->size}, "gradient");
}

static void job_free(struct sim_job *job)
{
    struct sim *sim = job->sim;
    sim_run_until_idle(sim);
    sim_job_free(job);
    sim_free(sim);
}

/* One after the other, until rank 0 has all its results. Counts differ, so that a message which
 * reached the wrong call would be a mismatch. */
static uint64_t hops_taken(uint32_t hosts, uint32_t protocol)
{
    struct sim_options options = SIM_TIGHT(hosts);
    options.protocol = protocol;
    struct sim_job *job = job_new(hosts, options);
    for (uint64_t i = 0; i < CALLS; i++)
        add_sum(job, 1 + i % 7);
    sim_job_start(job);
    while (job->ranks[0].ended < CALLS)
        ck_assert(sim_step(job->sim));
    uint64_t hops = job->sim->now / ONE_WAY;
    sim_run_until_idle(job->sim);
    ck_assert(sim_job_succeeded(job));
    job_free(job);
    return hops;
}

START_TEST(calls_under_one_key_take_the_hops_of_one)
{
    static const uint64_t stages[] = {[2] = 1, [3] = 3, [4] = 2, [5] = 4};
    ck_assert_uint_le(hops_taken((uint32_t)_i, PEER_PROTOCOL), stages[_i] + 1);
}
END_TEST

START_TEST(an_older_daemon_gets_them_one_at_a_time)
{
    ck_assert_uint_ge(hops_taken((uint32_t)_i, 1), CALLS);
}
END_TEST

START_TEST(a_mismatch_far_back_under_a_key_is_found)
{
    struct sim_job *job = job_new((uint32_t)_i, SIM_TIGHT(0));
    for (uint64_t i = 0; i < 20; i++)
        add_sum(job, 3);
    job->ranks[1].script[15].call.shape.op = COLLD_MAX;
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    for (const struct sim_rank *rank = job->ranks; rank < job->ranks + job->size; rank++)
        for (size_t i = 15; i < 20; i++)
            ck_assert_int_eq(rank->script[i].call.outcome.status, COLLD_ERR_MISMATCH);
    job_free(job);
}
END_TEST

SUITE(pipelining)
{
    tcase_add_loop_test(tests, calls_under_one_key_take_the_hops_of_one, 2, 6);
    tcase_add_loop_test(tests, an_older_daemon_gets_them_one_at_a_time, 2, 6);
    tcase_add_loop_test(tests, a_mismatch_far_back_under_a_key_is_found, 2, 6);
}
