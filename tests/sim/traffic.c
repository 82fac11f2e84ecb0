/* Jobs that nothing disturbs. Ranks exit the moment that they are done, and some daemons stop
 * with their last rank, which must fail no call. */
#include <stdlib.h>

#include "tests/sim/job.h"
#include "tests/sim/sweep.h"

#define SEEDS_PER_TEST 60
#define JOBS 2

static void run_traffic(uint64_t seed)
{
    uint64_t state = ~seed << 32;
    struct sim_options options = SIM_TIGHT(seed);
    options.depth = draw(&state, 2) ? 1 : 8;
    options.knows_round_trips = options.seed % 4 == 3;
    options.places = draw(&state, 2) ? 1 : 4;
    options.chunk_bytes = draw(&state, 2) ? 32 : 256;
    bool crowded = seed % 16 == 0; /* so that blocks are packed within a host too */
    struct sim *sim = sim_new(1 + (uint32_t)draw(&state, crowded ? 2 : 7), options);
    struct sim_job *jobs[JOBS];
    for (size_t i = 0; i < JOBS; i++) {
        uint32_t size;
        uint32_t *host_of = draw_hosts(&state, sim->host_count, crowded ? 20 : 3, &size);
        jobs[i] = sim_job_new(sim, host_of, size, draw(&state, 4) ? 0 : COLLD_REPRODUCIBLE);
        sim_job_add_traffic(jobs[i], 14, 20);
        sim_job_start(jobs[i]);
        free(host_of);
    }
    for (uint32_t host = 0; seed % 2 && host < sim->host_count; host++)
        sim->hosts[host].drains = draw(&state, 2);
    sim_run_until_idle(sim);
    for (size_t i = 0; i < JOBS; i++) {
        for (uint32_t rank = 0; rank < jobs[i]->size; rank++)
            if (jobs[i]->ranks[rank].cause)
                ck_abort_msg("seed %lu: %s", seed, jobs[i]->ranks[rank].cause);
        bool succeeded = sim_job_succeeded(jobs[i]);
        sim_job_free(jobs[i]);
        ck_assert(succeeded);
    }
    sim_free(sim);
}

START_TEST(mixed_traffic_is_exact_with_the_smallest_windows)
{
    for (uint64_t seed = 0; seed < SEEDS_PER_TEST; seed++)
        run_traffic((uint64_t)_i * SEEDS_PER_TEST + seed);
}
END_TEST

START_TEST(a_stopped_rank_holds_nothing_that_another_group_needs)
{
    static const uint32_t host_of[] = {0, 1, 2, 1};
    struct sim *sim = sim_new(3, SIM_TIGHT((uint64_t)_i));
    struct sim_job *stuck = sim_job_new(sim, host_of, 4, 0);
    struct sim_job *other = sim_job_new(sim, host_of, 4, 0);
    sim_job_add_traffic(stuck, 20, 200);
    sim_job_add_traffic(other, 20, 200);
    sim_job_start(stuck);
    while (sim->events_run < 300)
        ck_assert(sim_step(sim));
    stuck->ranks[1].stopped = true;
    sim_job_start(other);
    sim_run_until_idle(sim);
    ck_assert(sim_job_succeeded(other));
    ck_assert(!sim_job_succeeded(stuck));
    sim_rank_kill(&stuck->ranks[1]);
    sim_run_until_idle(sim);
    sim_job_free(stuck);
    sim_job_free(other);
    sim_free(sim);
}
END_TEST

static const struct {
    uint32_t hosts, hops, links;
} scales[] = {{2, 1, 1}, {8, 3, 3}, {64, 6, 6}, {1000, 11, 10}, {1024, 10, 10}};

START_TEST(a_small_all_reduce_takes_logarithmic_steps_and_links)
{
    const uint64_t hop = 15 * MICROSECOND;
    uint32_t size = 8 * scales[_i].hosts;
    uint32_t *host_of = xcalloc(size, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < size; rank++)
        host_of[rank] = rank / 8;
    struct sim *sim = sim_new(scales[_i].hosts, (struct sim_options){.chunk_bytes = 64,
                                                                     .depth = 8,
                                                                     .slots = REGISTERS_MAX,
                                                                     .pipe_bytes = 1 << 20,
                                                                     .latency = hop,
                                                                     .workers = 1,
                                                                     .places = 1});
    struct sim_job *job = sim_job_new(sim, host_of, size, 0);
    struct shape shape = {.kind = CALL_ALL_REDUCE, .type = COLLD_U32, .op = COLLD_SUM, .count = 1};
    sim_job_add(job, (struct model){.shape = shape, .size = size}, "");
    job->lingers = true;
    sim_job_start(job);
    sim_run_until_idle(sim);
    ck_assert(sim_job_succeeded(job));
    ck_assert_uint_eq(job->ranks[0].script[0].call.outcome.steps, scales[_i].hops);
    ck_assert_uint_le(sim->now, scales[_i].hops * hop);
    ck_assert_uint_ge(sim->now, scales[_i].links * hop);

    /* An abort reaches everyone over the same links. */
    member_abort(job->ranks[size - 1].member, "the test is over");
    sim_rank_kill(&job->ranks[size - 1]);
    sim_run_until_idle(sim);
    uint32_t most_links = 0;
    uint32_t told = 0;
    for (uint32_t rank = 0; rank < size; rank++) {
        most_links = (uint32_t)max_u64(most_links, sim_link_count(job->ranks[rank].host));
        told += job->ranks[rank].status == COLLD_ERR_ABORTED;
        sim_rank_kill(&job->ranks[rank]);
    }
    ck_assert_uint_eq(most_links, scales[_i].links);
    ck_assert_uint_eq(told, size);
    sim_run_until_idle(sim);
    sim_job_free(job);
    sim_free(sim);
    free(host_of);
}
END_TEST

/* The virtual time of a large all-reduce between two hosts, in trips across their link. */
static uint64_t trips_for_bulk(uint64_t latency, uint32_t depth)
{
    struct sim *sim = sim_new(2, (struct sim_options){.chunk_bytes = 4096,
                                                      .depth = depth,
                                                      .slots = 64,
                                                      .pipe_bytes = 1 << 20,
                                                      .latency = latency,
                                                      .workers = 1,
                                                      .places = 1,
                                                      .knows_round_trips = true});
    struct sim_job *job = sim_job_new(sim, (uint32_t[]){0, 1}, 2, 0);
    struct shape shape = {
        .kind = CALL_ALL_REDUCE, .type = COLLD_U32, .op = COLLD_SUM, .count = 1 << 17};
    sim_job_add(job, (struct model){.shape = shape, .size = 2}, "");
    sim_job_start(job);
    sim_run_until_idle(sim);
    ck_assert(sim_job_succeeded(job));
    uint64_t trips = sim->now / latency;
    sim_job_free(job);
    sim_free(sim);
    return trips;
}

START_TEST(a_lane_goes_deeper_on_a_long_path_only)
{
    uint64_t short_path = trips_for_bulk(100, 2);
    ck_assert_uint_ge(short_path, 3 * trips_for_bulk(100, 8));
    ck_assert_uint_ge(short_path, 4 * trips_for_bulk(10 * MILLISECOND, 2));
}
END_TEST

SUITE(traffic)
{
    tcase_add_test(tests, a_lane_goes_deeper_on_a_long_path_only);
    SWEEP(tests, mixed_traffic_is_exact_with_the_smallest_windows, 5);
    SWEEP(tests, a_stopped_rank_holds_nothing_that_another_group_needs, 10);
    tcase_add_loop_test(tests, a_small_all_reduce_takes_logarithmic_steps_and_links, 0,
                        COUNT_OF(scales));
}
