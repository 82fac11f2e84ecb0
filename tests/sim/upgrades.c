/* An upgrade asked for at every event of a run in turn, and upgrades without a break. */
#include <stdlib.h>

#include "tests/sim/sweep.h"
#include "tests/sim/upgrade.h"

#define SEEDS 5
#define REST_MIN (25 * MICROSECOND) /* between upgrades, for the links to resume */
#define JOBS_MIN 80
#define JOBS_MAX 800
#define EVENTS_MAX 200000
#define STREAM_DELAY (200 * MICROSECOND)

static struct sim_job *job_new(struct sim_options options, uint32_t hosts, uint32_t min_size,
                               uint32_t calls, uint64_t most)
{
    uint64_t state = ~options.seed << 32;
    uint32_t size = 0;
    uint32_t *host_of = NULL;
    while (size < min_size) {
        free(host_of);
        host_of = draw_hosts(&state, hosts, hosts == 1 ? 4 : 2, &size);
    }
    struct sim_job *job = sim_job_new(sim_new(hosts, options), host_of, size, 0);
    sim_job_add_traffic(job, calls, most);
    free(host_of);
    return job;
}

static struct sim_job *short_job(uint64_t seed, uint32_t min_size)
{
    struct sim_options options = SIM_TIGHT(seed);
    options.chunk_bytes = seed % 2 ? 2048 : 512;
    options.pipe_bytes = 700;
    options.depth = 2;
    return job_new(options, 1 + (uint32_t)(seed % 5), min_size, 7, 30);
}

static void job_free(struct sim_job *job)
{
    struct sim *sim = job->sim;
    sim_job_free(job);
    sim_free(sim);
}

/* Returns whether the run was still going on when the event came. */
static bool reach_event(struct sim_job *job, uint64_t event)
{
    text_set(&job->sim->context, ", event %lu", event);
    sim_job_start(job);
    while (job->sim->events_run < event || job->starting)
        if (!sim_step(job->sim))
            return false;
    return true;
}

/* Returns false if nothing is left to happen, and the upgrade still waits. */
static bool run_until_upgraded(struct sim_upgrade *upgrade)
{
    while (!sim_upgrade_try(upgrade))
        if (!sim_step(upgrade->host->sim))
            return false;
    return true;
}

static void expect_success(struct sim_job *job)
{
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (job->ranks[rank].cause)
            sim_fail(job->sim, "%s", job->ranks[rank].cause);
    if (!sim_job_succeeded(job))
        sim_fail(job->sim, "a call has not ended");
}

static bool has_calls(const struct sim_job *job, const struct sim_host *host)
{
    for (const struct sim_rank *rank = job->ranks; rank < job->ranks + job->size; rank++)
        if (rank->host == host && rank->ended < rank->next)
            return true;
    return false;
}

START_TEST(an_upgrade_at_any_event_happens_and_changes_no_result)
{
    uint64_t with_calls = 0;
    uint64_t event = 0;
    for (bool going = true; going; event++) {
        struct sim_job *job = short_job((uint64_t)_i, 1);
        struct sim_upgrade upgrade = {job, &job->sim->hosts[event % job->sim->host_count]};
        going = reach_event(job, event);
        if (!run_until_upgraded(&upgrade))
            sim_fail(job->sim, "no upgrade: %s", upgrade.found.what.chars);
        with_calls += has_calls(job, upgrade.host);
        sim_run_until_idle(job->sim);
        expect_success(job);
        job_free(job);
    }
    ck_assert_uint_gt(with_calls, event / 10);
}
END_TEST

static void expect_blame(const struct sim_job *job, const struct sim_rank *victim,
                         colld_status status)
{
    struct text name;
    text_set(&name, "rank %u (pid ", victim->rank);
    for (const struct sim_rank *rank = job->ranks; rank < job->ranks + job->size; rank++)
        if (rank != victim && rank->status &&
            (rank->status != status ||
             !(strstr(rank->cause, name.chars) || strstr(rank->cause, "from any rank"))))
            sim_fail(job->sim, "rank %u should blame rank %u, but got: %s", rank->rank,
                     victim->rank, rank->cause);
}

/* The upgrade comes up to a few events before or after the fault. A call that nobody fails, as when
 * its deadline is lost, is left over. */
START_TEST(a_fault_round_an_upgrade_is_reported_as_ever)
{
    bool kills = _i % 2;
    bool covered = false;
    bool going = true;
    for (uint64_t event = 0; going; event += 2) {
        struct sim_job *job = short_job((uint64_t)_i, 2); /* a fault needs a witness */
        struct sim *sim = job->sim;
        struct sim_rank *victim = &job->ranks[event / 2 % job->size];
        struct sim_upgrade upgrade = {job, &sim->hosts[event / 6 % sim->host_count]};
        job->timeout_ms = 1000;
        going = reach_event(job, event);
        bool upgraded = false;
        for (uint64_t early = event % 7; early < 3 && !upgraded; early++, sim_step(sim))
            upgraded = sim_upgrade_try(&upgrade);
        if (kills)
            sim_rank_kill(victim);
        else
            victim->stopped = true;
        for (uint64_t late = 0; !upgrade.hold && late < event % 31; late++)
            sim_step(sim);
        if (!upgraded && !run_until_upgraded(&upgrade))
            sim_fail(sim, "no upgrade: %s", upgrade.found.what.chars);
        sim_run_until_idle(sim);
        covered |= upgrade.broken;
        if (kills)
            expect_blame(job, victim, COLLD_ERR_LOST);
        sim_rank_kill(victim);
        sim_run_until_idle(sim);
        job_free(job);
    }
    ck_assert(covered);
}
END_TEST

/* Host 1's ranks call only once host 0 has been upgraded twice. An all-to-all in place has
 * overwritten inputs by then, so it may be an obstacle. */
START_TEST(a_large_call_that_waits_for_a_late_host_stays)
{
    uint64_t promises = 0;
    for (uint64_t seed = 0; seed < 150; seed++) {
        struct sim_options options = SIM_TIGHT((uint64_t)_i * 150 + seed);
        options.depth = seed % 2 ? 1 : 4;
        options.places = seed % 3 ? 1 : 3;
        struct sim_job *job =
            sim_job_new(sim_new(2, options), (const uint32_t[]){0, 1, 0, 1}, 2 + seed % 3, 0);
        struct sim *sim = job->sim;
        struct sim_upgrade upgrade = {job, &sim->hosts[0]};
        enum call_kind kind = CALL_ALL_REDUCE + seed / 6 % (CALL_ALL_TO_ALL_V - 1);
        struct model model = model_draw(&sim->state, kind, job->size, 100);
        struct call_spec spec = model_spec(&model, 0);
        model.shape.algorithm =
            spec_allows(&spec, ALGORITHM_RING) ? ALGORITHM_RING : ALGORITHM_DIRECT;
        sim_job_add(job, model, "");
        for (uint32_t rank = 1; rank < job->size; rank += 2)
            job->ranks[rank].stopped = true;
        reach_event(job, UINT64_MAX);
        for (int i = 0; i < 2; i++) {
            if (!run_until_upgraded(&upgrade) && kind < CALL_ALL_TO_ALL)
                sim_fail(sim, "no upgrade: %s", upgrade.found.what.chars);
            for (uint64_t steps = draw(&sim->state, 60); steps--;)
                sim_step(sim);
        }
        sim_upgrade_give_up(&upgrade);
        for (uint32_t rank = 1; rank < job->size; rank += 2) {
            job->ranks[rank].stopped = false;
            sim_rank_start(&job->ranks[rank]);
        }
        sim_run_until_idle(sim);
        expect_success(job);
        promises += upgrade.promises;
        job_free(job);
    }
    ck_assert_uint_gt(promises, 0);
}
END_TEST

static void finish_producing(void *subject)
{
    struct sim_call *call = subject;
    if (call->call.member)
        member_ready(&call->call);
    else
        call->call.stream_busy = false;
}

static void delay_some_streams(struct sim_job *job)
{
    uint64_t *state = &job->sim->state;
    for (struct sim_rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
        for (struct sim_call *call = rank->script; call < rank->script + rank->length; call++) {
            call->call.stream_busy = draw(state, 8) == 0;
            if (call->call.stream_busy)
                sim_schedule(rank->worker, draw(state, STREAM_DELAY), finish_producing, call);
        }
    }
}

/* Two hosts are being upgraded at any time. If they hold back what the other waits for, one gives
 * way, as it would after its limit. */
static void upgrade_without_a_break(struct sim_job *job, struct sim_upgrade upgrades[2])
{
    struct sim *sim = job->sim;
    uint32_t count = (uint32_t)min_u64(2, sim->host_count);
    uint64_t resting_until[2] = {0};
    while (!sim_job_succeeded(job) && sim->events_run < EVENTS_MAX) {
        for (uint32_t i = 0; i < count; i++) {
            struct sim_upgrade *upgrade = &upgrades[i];
            uint32_t host = i + 2 * (uint32_t)draw(&sim->state, (sim->host_count + 1 - i) / 2);
            if (!upgrade->hold)
                upgrade->host = &sim->hosts[host];
            if (sim->now >= resting_until[i] && sim_upgrade_try(upgrade))
                resting_until[i] = sim->now + REST_MIN + draw(&sim->state, REST_MIN);
        }
        if (sim_step(sim))
            continue;
        if (!upgrades[0].hold && !upgrades[1].hold)
            break;
        uint32_t loser = upgrades[0].hold == HOLD_ALL ? 0 : 1;
        if (upgrades[loser].hold != HOLD_ALL)
            sim_fail(sim, "the job hangs although nothing is held back");
        sim_upgrade_give_up(&upgrades[loser]);
        resting_until[loser] = sim->now + 10 * REST_MIN;
    }
    if (sim->events_run >= EVENTS_MAX)
        sim_fail(sim, "the job does not end: %s; %s", upgrades[0].found.what.chars,
                 upgrades[1].found.what.chars);
    for (uint32_t i = 0; i < count; i++)
        sim_upgrade_give_up(&upgrades[i]);
    sim_run_until_idle(sim);
}

static bool has_seen_everything(const struct sim_upgrade *upgrade)
{
    return upgrade->phases == (1U << handover__op__phase__descriptor.n_values) - 1 &&
           upgrade->places == (1U << handover__posting__place__descriptor.n_values) - 1 &&
           upgrade->gated && upgrade->promises;
}

START_TEST(upgrades_without_a_break_carry_calls_in_every_state)
{
    struct sim_upgrade upgrades[2] = {0};
    for (uint64_t jobs = 0; jobs < JOBS_MIN || !has_seen_everything(&upgrades[0]); jobs++) {
        ck_assert_uint_lt(jobs, JOBS_MAX);
        uint64_t seed = (uint64_t)_i * JOBS_MAX + jobs;
        struct sim_options options = SIM_TIGHT(seed);
        options.depth = seed % 3 ? 1 : 8;
        options.places = seed % 2 ? 1 : 4;
        options.chunk_bytes = seed / 2 % 2 ? 32 : 256;
        struct sim_job *job = job_new(options, 1 + (uint32_t)(seed % 5), 1, 30, 20);
        upgrades[0].job = upgrades[1].job = job;
        delay_some_streams(job);
        reach_event(job, 0);
        upgrade_without_a_break(job, upgrades);
        expect_success(job);
        job_free(job);
    }
}
END_TEST

SUITE(upgrades)
{
    SWEEP(tests, an_upgrade_at_any_event_happens_and_changes_no_result, SEEDS);
    SWEEP(tests, a_fault_round_an_upgrade_is_reported_as_ever, SEEDS);
    SWEEP(tests, a_large_call_that_waits_for_a_late_host_stays, 1);
    SWEEP(tests, upgrades_without_a_break_carry_calls_in_every_state, 1);
}
