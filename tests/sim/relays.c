/* Hosts whose ranks have left, and which stop while the rest of the group goes on. */
#include <stdlib.h>

#include "tests/sim/job.h"
#include "tests/sim/sweep.h"

#define HOSTS_MAX 12
#define RUNS_PER_SEED 100

/* One rank a host. Two of them have messages to exchange, and the others leave at once. */
struct pair {
    struct sim *sim;
    struct sim_job *job;
    struct sim_rank *sender, *receiver;
};

static struct pair pair_new(uint64_t seed, uint32_t messages)
{
    uint32_t hosts = 3 + (uint32_t)(seed % (HOSTS_MAX - 2));
    uint32_t host_of[HOSTS_MAX];
    for (uint32_t rank = 0; rank < hosts; rank++)
        host_of[rank] = rank;
    struct sim *sim = sim_new(hosts, SIM_TIGHT(seed));
    struct sim_job *job = sim_job_new(sim, host_of, hosts, 0);
    uint32_t from = 1 + (uint32_t)draw(&sim->state, hosts - 1);
    uint32_t to = 1 + (from + (uint32_t)draw(&sim->state, hosts - 2)) % (hosts - 1);
    for (uint32_t i = 0; i < messages; i++)
        sim_job_add_message(job, from, to, 0, 5, false);
    return (struct pair){sim, job, &job->ranks[from], &job->ranks[to]};
}

static void run_some(struct sim *sim, uint64_t most)
{
    for (uint64_t events = draw(&sim->state, most); events; events--)
        sim_step(sim);
}

static void start(struct pair pair)
{
    sim_job_start(pair.job);
    while (pair.job->starting)
        sim_step(pair.sim);
}

/* Host 0 and about two thirds of the others, each a few events after the last. */
static void stop_idle_hosts(struct pair pair)
{
    for (uint32_t host = 0; host < pair.sim->host_count; host++) {
        run_some(pair.sim, 30);
        if (!pair.job->ranks[host].length && (!host || draw(&pair.sim->state, 3)))
            sim_job_stop_host(pair.job, host);
    }
}

/* This fails if a call waits, or if a host that still runs has kept the group. */
static void pair_free(struct pair pair)
{
    sim_job_free(pair.job);
    sim_free(pair.sim);
}

START_TEST(the_others_finish_and_the_group_ends_when_hosts_stop)
{
    for (uint64_t run = 0; run < RUNS_PER_SEED; run++) {
        struct pair pair = pair_new((uint64_t)_i * RUNS_PER_SEED + run, 8);
        start(pair);
        stop_idle_hosts(pair);
        sim_run_until_idle(pair.sim);
        ck_assert_msg(sim_job_succeeded(pair.job), "run %lu: %s", run, pair.receiver->cause);
        pair_free(pair);
    }
}
END_TEST

START_TEST(a_death_is_seen_across_hosts_that_have_stopped)
{
    for (uint64_t run = 0; run < RUNS_PER_SEED; run++) {
        struct pair pair = pair_new((uint64_t)_i * RUNS_PER_SEED + run, 1);
        pair.sender->stopped = true;
        start(pair);
        stop_idle_hosts(pair);
        run_some(pair.sim, run % 2 ? 10 : 1000);
        if (run % 3)
            sim_rank_kill(pair.sender);
        else
            sim_job_kill_host(pair.job, pair.sender->host->index);
        sim_run_until_idle(pair.sim);
        struct text name;
        text_set(&name, "rank %u (pid", pair.sender->rank);
        ck_assert_msg(pair.receiver->status == COLLD_ERR_LOST &&
                          strstr(pair.receiver->cause, name.chars),
                      "run %lu: %s", run, pair.receiver->cause);
        pair_free(pair);
    }
}
END_TEST

SUITE(relays)
{
    SWEEP(tests, the_others_finish_and_the_group_ends_when_hosts_stop, 3);
    SWEEP(tests, a_death_is_seen_across_hosts_that_have_stopped, 3);
}
