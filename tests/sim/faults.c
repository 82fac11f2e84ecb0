/* A fault at every event of a run in turn. There are no timeouts, unless a test sets one, so a call
 * that nobody fails is left over, and fails the test. */
#include <stdlib.h>

#include "tests/sim/job.h"
#include "tests/sim/sweep.h"

#define SEEDS 6

struct run {
    struct sim *sim;
    struct sim_job *job;
    struct sim_rank *victim;
};

static struct run run_new(uint64_t seed, uint32_t calls)
{
    uint64_t state = ~seed << 32;
    struct sim_options options = SIM_TIGHT(seed);
    options.chunk_bytes = seed % 2 ? 2048 : 512;
    options.pipe_bytes = 700;
    options.depth = 2;
    struct run run = {.sim = sim_new(2 + (uint32_t)(seed % 4), options)};
    uint32_t size;
    uint32_t *host_of = draw_hosts(&state, run.sim->host_count, 2, &size);
    run.job = sim_job_new(run.sim, host_of, size, 0);
    run.victim = &run.job->ranks[draw(&state, size)];
    sim_job_add_traffic(run.job, calls, 30);
    free(host_of);
    return run;
}

static struct run mixed_run(uint64_t seed)
{
    return run_new(seed, 7);
}

/* Ordered calls for NCCL take their turn with keyed ones, for NCCL or not. */
static struct run nccl_run(uint64_t seed)
{
    struct sim_options options = SIM_TIGHT(seed);
    options.chunk_bytes = 512;
    options.pipe_bytes = 700;
    options.places = 2;
    uint32_t size = 2 + (uint32_t)(seed % 3);
    struct run run = {.sim = sim_new(size, options)};
    run.job = sim_job_new(run.sim, (const uint32_t[]){0, 1, 2, 3}, size, 0);
    run.victim = &run.job->ranks[seed / 3 % size];
    for (uint32_t call = 0; call < 5; call++) {
        static const char *const keys[] = {"", "a", "", "b", ""};
        struct shape shape = {.kind = CALL_ALL_REDUCE,
                              .type = COLLD_U32,
                              .op = COLLD_SUM,
                              .count = 10 + call,
                              .algorithm = call == 1 ? ALGORITHM_RING : ALGORITHM_NCCL};
        sim_job_add(run.job, (struct model){.shape = shape, .size = size}, keys[call]);
    }
    sim_job_add_traffic(run.job, 0, 0); /* which shuffles them */
    return run;
}

static void run_free(struct run run)
{
    sim_job_free(run.job);
    sim_free(run.sim);
}

/* Returns whether the run was still going on when the event came. */
static bool reach_event(struct run run, uint64_t event)
{
    sim_job_start(run.job);
    while (run.sim->events_run < event || run.job->starting)
        if (!sim_step(run.sim))
            return false;
    return true;
}

/* `inject` runs the rest of the run, and checks it. */
static void at_every_event(struct run (*make)(uint64_t seed), uint64_t seed,
                           void (*inject)(struct run run, uint64_t event), int32_t timeout_ms)
{
    uint32_t broken = 0;
    bool going = true;
    for (uint64_t event = 0; going; event++) {
        struct run run = make(seed);
        run.job->exits_on_error = event % 2;
        run.job->timeout_ms = timeout_ms;
        going = reach_event(run, event);
        if (going)
            inject(run, event);
        broken += !sim_job_succeeded(run.job);
        run_free(run);
    }
    ck_assert_uint_gt(broken, 20);
}

static struct text name_of(const struct sim_rank *rank)
{
    struct text name;
    text_set(&name, "rank %u (pid %u on host%u)", rank->rank, rank->job->roster->pids[rank->rank],
             rank->host->index);
    return name;
}

static bool saw_failure(const struct sim_rank *rank)
{
    for (size_t i = 0; i < rank->length; i++)
        if (rank->script[i].in_time && rank->script[i].call.outcome.status)
            return true;
    return false;
}

static bool names(const char *cause, const char *culprit)
{
    /* A receive from any rank that is never matched waits for nobody in particular. */
    return strstr(cause, culprit) ||
           (strstr(cause, "from any rank") && strstr(cause, "no rank has sent"));
}

static void expect_blame(struct run run, uint64_t event, colld_status status, const char *culprit)
{
    for (const struct sim_rank *rank = run.job->ranks; rank < run.job->ranks + run.job->size;
         rank++)
        if (saw_failure(rank) && (rank->status != status || !names(rank->cause, culprit)))
            ck_abort_msg("seed %lu, event %lu: rank %u should blame %s, but got: %s",
                         run.sim->options.seed, event, rank->rank, culprit, rank->cause);
}

/* Whether the rank completed the call, and every one that it cannot be told apart from: the ordered
 * ones before it, or all the keyed ones. */
static bool is_settled(const struct sim_rank *rank, const struct sim_call *call)
{
    const struct sim_call *end = call->call.key ? rank->script + rank->next : call + 1;
    for (const struct sim_call *other = rank->script; other < end; other++)
        if (!kind_is_p2p(other->call.shape.kind) && !other->call.key == !call->call.key &&
            (!other->in_time || other->call.outcome.status))
            return false;
    return true;
}

static void expect_completed_calls_to_succeed(struct run run, uint64_t event)
{
    const struct sim_call *end = run.victim->script + run.victim->next;
    for (const struct sim_call *done = run.victim->script; done < end; done++) {
        if (kind_is_p2p(done->call.shape.kind) || !is_settled(run.victim, done))
            continue;
        for (const struct sim_rank *rank = run.job->ranks; rank < run.job->ranks + run.job->size;
             rank++)
            for (size_t i = 0; i < rank->length; i++)
                if (rank->script[i].op == done->op && rank->script[i].call.outcome.status)
                    ck_abort_msg("seed %lu, event %lu: rank %u failed a call that the victim had "
                                 "completed: %s",
                                 run.sim->options.seed, event, rank->rank, rank->cause);
    }
}

/* A receive from any rank waits for as long as another rank might still send. */
static void end_any_source_waits(struct run run)
{
    for (struct sim_rank *rank = run.job->ranks; rank < run.job->ranks + run.job->size; rank++)
        for (size_t i = 0; i < rank->length; i++)
            if (!rank->script[i].ended && !rank->status &&
                rank->script[i].call.shape.root == COLLD_ANY_RANK)
                sim_rank_kill(rank);
    sim_run_until_idle(run.sim);
}

static void kill_rank(struct run run, uint64_t event)
{
    sim_rank_kill(run.victim);
    sim_run_until_idle(run.sim);
    expect_blame(run, event, COLLD_ERR_LOST, name_of(run.victim).chars);
    if (!run.job->exits_on_error)
        expect_completed_calls_to_succeed(run, event);
    end_any_source_waits(run);
}

START_TEST(a_killed_rank_is_named_and_fails_nothing_that_it_completed)
{
    at_every_event(mixed_run, (uint64_t)_i, kill_rank, -1);
}
END_TEST

static void kill_daemon(struct run run, uint64_t event)
{
    sim_job_kill_host(run.job, run.victim->host->index);
    sim_run_until_idle(run.sim);
    expect_blame(run, event, COLLD_ERR_LOST, name_of(run.victim).chars);
}

START_TEST(a_killed_daemon_has_its_ranks_named)
{
    at_every_event(mixed_run, (uint64_t)_i, kill_daemon, -1);
}
END_TEST

static void stop_daemon(struct run run, uint64_t event)
{
    sim_job_stop_host(run.job, run.victim->host->index);
    sim_run_until_idle(run.sim);
    struct text place;
    text_set(&place, " on host%u)", run.victim->host->index);
    expect_blame(run, event, COLLD_ERR_LOST, place.chars);
    end_any_source_waits(run);
}

START_TEST(a_daemon_that_stops_cleanly_has_a_rank_named)
{
    at_every_event(mixed_run, (uint64_t)_i, stop_daemon, -1);
}
END_TEST

static void lose_link(struct run run, uint64_t event)
{
    sim_lose_link(&run.sim->hosts[event % run.sim->host_count], event / 5);
    sim_run_until_idle(run.sim);
    expect_blame(run, event, COLLD_ERR_LOST, "the link was reset");
}

START_TEST(a_lost_link_never_leaves_a_rank_waiting)
{
    at_every_event(mixed_run, (uint64_t)_i, lose_link, -1);
}
END_TEST

/* Hosts 0 and 3 are not partners, so the news that rank 3 has received and exited can come by way
 * of the others, while its acceptance is lost with the direct link. */
START_TEST(a_send_whose_acceptance_is_lost_blames_the_link)
{
    uint32_t overtaken = 0;
    for (uint64_t seed = 0; seed < 100; seed++) {
        bool going = true;
        for (uint64_t event = 0; going; event++) {
            struct run run = {.sim = sim_new(4, SIM_TIGHT(seed))};
            run.job = sim_job_new(run.sim, (const uint32_t[]){0, 1, 2, 3}, 4, 0);
            sim_job_add_message(run.job, 0, 3, 0, 5, false);
            going = reach_event(run, event);
            if (going) {
                sim_lose_link(&run.sim->hosts[0], seed);
                sim_run_until_idle(run.sim);
                expect_blame(run, event, COLLD_ERR_LOST, "the link was reset");
                overtaken += saw_failure(&run.job->ranks[0]) &&
                             strstr(run.job->ranks[0].cause, "exited without leaving");
            }
            run_free(run);
        }
    }
    ck_assert_uint_gt(overtaken, 0);
}
END_TEST

/* Cuts a link at one event, and from then on at every `period`th, unless that is zero. Returns how
 * many links resumed, or -1 if the run was over by then. */
static int64_t run_with_cuts(uint64_t seed, uint64_t event, uint64_t period)
{
    struct run run = mixed_run(seed);
    bool reached = reach_event(run, event);
    for (uint64_t step = 0, going = reached; going; step++) {
        if (period ? step % period == 0 : step == 0)
            sim_cut_link(&run.sim->hosts[(event + step) % run.sim->host_count], (event + step) / 5);
        going = sim_step(run.sim) && (!period || step < 20000);
    }
    sim_run_until_idle(run.sim);
    ck_assert_msg(sim_job_succeeded(run.job), "seed %lu: a cut at event %lu failed a call", seed,
                  event);
    int64_t resumes = reached ? (int64_t)run.sim->resumes / 2 : -1;
    run_free(run);
    return resumes;
}

START_TEST(a_cut_link_fails_no_call_and_changes_no_result)
{
    int64_t once = 0;
    int64_t repeatedly = 0;
    for (uint64_t event = 0;; event++) {
        int64_t resumes = run_with_cuts((uint64_t)_i, event, 0);
        if (resumes < 0)
            break;
        once += resumes;
        repeatedly += run_with_cuts((uint64_t)_i, event, 7 + event % 30);
    }
    ck_assert_int_gt(once, 20);
    ck_assert_int_gt(repeatedly, 2 * once);
}
END_TEST

static void stop_rank(struct run run, uint64_t event)
{
    run.victim->stopped = true;
    sim_run_until_idle(run.sim);
    expect_blame(run, event, COLLD_ERR_TIMEOUT, name_of(run.victim).chars);
    sim_rank_kill(run.victim);
    sim_run_until_idle(run.sim);
}

/* Otherwise the victim may have done all that is needed of it within the first few events. */
static struct run run_with_last_barrier(uint64_t seed)
{
    struct run run = mixed_run(seed);
    sim_job_add(run.job, (struct model){.shape.kind = CALL_BARRIER, .size = run.job->size}, "");
    run.job->last_waits = true;
    return run;
}

START_TEST(a_stopped_rank_is_named_by_the_timeout)
{
    at_every_event(run_with_last_barrier, (uint64_t)_i, stop_rank, 1000);
}
END_TEST

/* NCCL is aborted as a whole, so here a call that the victim completed may fail too. */
static void kill_rank_under_nccl(struct run run, uint64_t event)
{
    sim_rank_kill(run.victim);
    sim_run_until_idle(run.sim);
    expect_blame(run, event, COLLD_ERR_LOST, name_of(run.victim).chars);
}

START_TEST(no_fault_leaves_a_call_waiting_for_nccl_or_for_its_turn)
{
    at_every_event(nccl_run, (uint64_t)_i, kill_rank_under_nccl, -1);
    at_every_event(nccl_run, (uint64_t)_i, lose_link, -1);
}
END_TEST

static void change_one_field(struct shape *shape, int field)
{
    if (field == 0)
        shape->count = shape->count * 100 + 1;
    else if (field == 1)
        shape->type = COLLD_I32;
    else if (field == 2)
        shape->op = COLLD_MAX;
    else if (field == 3)
        shape->kind = CALL_REDUCE;
    else if (field == 4)
        shape->algorithm = shape->algorithm == ALGORITHM_TREE ? ALGORITHM_RING : ALGORITHM_TREE;
    else
        shape->channels++;
}

START_TEST(calls_that_differ_in_any_field_succeed_on_no_rank)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        struct run run = run_new(seed, 0);
        struct model model = model_draw(&run.sim->state, CALL_ALL_REDUCE, run.job->size, 300);
        model.shape.algorithm = (uint8_t)draw(&run.sim->state, ALGORITHM_DOUBLING);
        sim_job_add(run.job, model, seed % 3 ? "" : "key");
        change_one_field(&run.victim->script[0].call.shape, _i);
        run.job->exits_on_error = true;
        reach_event(run, UINT64_MAX);
        for (uint32_t rank = 0; rank < run.job->size; rank++)
            ck_assert(saw_failure(&run.job->ranks[rank]));
        expect_blame(run, 0, COLLD_ERR_MISMATCH, name_of(run.victim).chars);
        run_free(run);
    }
}
END_TEST

START_TEST(an_uneven_exchange_names_the_pair_that_disagrees)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        struct run run = run_new(seed, 0);
        uint32_t size = run.job->size;
        struct model model = model_draw(&run.sim->state, CALL_ALL_TO_ALL_V, size, 300);
        model.counts[2 * size * run.victim->rank + size + draw(&run.sim->state, size)]++;
        sim_job_add(run.job, model, seed % 3 ? "" : "key");
        reach_event(run, UINT64_MAX);
        for (uint32_t rank = 0; rank < size; rank++)
            ck_assert(saw_failure(&run.job->ranks[rank]));
        expect_blame(run, 0, COLLD_ERR_MISMATCH, name_of(run.victim).chars);
        run_free(run);
    }
}
END_TEST

static struct sim_job *three_hosts(uint64_t seed)
{
    return sim_job_new(sim_new(3, SIM_TIGHT(seed)), (const uint32_t[]){0, 1, 2}, 3, 0);
}

static void finish_job(struct sim_job *job)
{
    struct sim *sim = job->sim;
    sim_run_until_idle(sim);
    run_free((struct run){.sim = sim, .job = job});
}

/* Hosts 1 and 2 hear of each other only through host 0. */
START_TEST(a_second_fault_passes_through_a_host_whose_ranks_have_left)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        struct sim_job *job = three_hosts(seed);
        struct shape shape = {.kind = CALL_BROADCAST,
                              .type = COLLD_U32,
                              .count = 64,
                              .algorithm = ALGORITHM_RING,
                              .channels = 1};
        sim_job_add(job, (struct model){.shape = shape, .size = 3}, "");
        sim_job_add(job, (struct model){.shape = {.kind = CALL_BARRIER}, .size = 3}, "");
        job->ranks[0].length = job->ranks[2].length = 1;
        sim_job_start(job);
        while (!job->ranks[0].released || (!job->ranks[1].status && job->sim->heap_count))
            ck_assert(sim_step(job->sim));
        for (uint64_t events = 0; events < seed % 10; events++)
            sim_step(job->sim);
        sim_rank_kill(&job->ranks[1]);
        finish_job(job);
    }
}
END_TEST

/* Host 0 is host 2's only partner. Rank 2 waits for a send that rank 1 has yet to make. */
START_TEST(a_link_to_a_host_whose_ranks_have_left_still_matters)
{
    struct sim_job *job = three_hosts((uint64_t)_i);
    struct sim_host *cut_off = job->ranks[2].host;
    sim_job_add_message(job, 1, 2, 0, 5, false);
    job->ranks[1].stopped = true;
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    ck_assert(job->ranks[0].released && job->ranks[2].next == 1 && !job->ranks[2].ended);
    ck_assert_uint_eq(sim_link_count(cut_off), 1);

    sim_lose_link(cut_off, 0);
    sim_run_until_idle(job->sim);
    ck_assert_int_eq(job->ranks[1].status, COLLD_ERR_LOST);
    ck_assert_int_eq(job->ranks[2].status, COLLD_ERR_LOST);
    sim_rank_kill(&job->ranks[1]);
    finish_job(job);
}
END_TEST

/* Where NCCL is preferred, host 0 announces ordered calls too. Rank 0 dies with the first announced
 * call pending, which fails, and the second completed, which is spared. Host 3 has begun neither.
 */
START_TEST(a_failed_call_blocks_no_call_that_was_announced_after_it)
{
    struct sim_options options = SIM_TIGHT(0);
    options.jitter = 0;
    options.chunk_bytes = options.pipe_bytes = 1 << 18;
    options.depth = 2;
    options.slots = 64;
    options.prefers_nccl = true;
    struct sim *sim = sim_new(4, options);
    struct sim_job *job = sim_job_new(sim, (const uint32_t[]){0, 1, 2, 3}, 4, 0);
    struct shape large = {
        .kind = CALL_ALL_REDUCE, .type = COLLD_U32, .op = COLLD_SUM, .count = 40000};
    struct shape relayed = {
        .kind = CALL_BROADCAST, .type = COLLD_U32, .count = 4, .algorithm = ALGORITHM_RING};
    sim_job_add(job, (struct model){.shape = large, .size = 4}, "");
    sim_job_add(job, (struct model){.shape = relayed, .size = 4}, "key");
    sim_job_start(job);
    while (job->starting)
        sim_step(sim);
    sim_stall_messages(&sim->hosts[1], &sim->hosts[3], true);
    sim_run_until_idle(sim);
    const struct sim_call *victim = job->ranks[0].script;
    const struct sim_call *behind = job->ranks[3].script;
    ck_assert(!victim[0].ended && victim[1].ended && !victim[1].call.outcome.status);
    ck_assert(!behind[0].call.under_way && !behind[1].call.under_way);

    sim_rank_kill(&job->ranks[0]);
    sim_run_until_idle(sim);
    ck_assert(behind[0].ended);
    sim_stall_messages(&sim->hosts[1], &sim->hosts[3], false);
    finish_job(job);
}
END_TEST

static void step_until(struct sim *sim, uint64_t time)
{
    while (sim->heap_count && sim->heap[0].time < time)
        sim_step(sim);
}

/* Rank 2 makes the first call just after its timeout, and never makes the second. */
START_TEST(a_call_that_succeeds_while_its_culprit_is_sought_breaks_nothing)
{
    struct sim_job *job = three_hosts((uint64_t)_i);
    struct sim *sim = job->sim;
    for (int call = 0; call < 2; call++)
        sim_job_add(job, (struct model){.shape = {.kind = CALL_BARRIER}, .size = 3}, "");
    job->timeout_ms = 100;
    job->lingers = job->ranks[2].stopped = true;
    for (uint32_t rank = 0; rank < 3; rank++)
        job->ranks[rank].length = 1;
    sim_job_start(job);
    step_until(sim, 110 * MILLISECOND);
    ck_assert(sim->now >= 100 * MILLISECOND && !job->ranks[0].ended);
    job->ranks[2].stopped = false;
    sim_rank_start(&job->ranks[2]);
    sim_run_until_idle(sim);
    ck_assert(sim_job_succeeded(job));
    ck_assert(!job->ranks[0].status && !job->ranks[1].status && !job->ranks[2].status);

    for (uint32_t rank = 0; rank < 2; rank++) {
        job->ranks[rank].length = 2;
        sim_rank_start(&job->ranks[rank]);
    }
    sim_run_until_idle(sim);
    ck_assert_int_eq(job->ranks[0].status, COLLD_ERR_TIMEOUT);
    ck_assert_ptr_nonnull(
        strstr(job->ranks[0].cause, "barrier 2: timed out after 100 ms: rank 2 "));
    for (uint32_t rank = 0; rank < 3; rank++)
        sim_rank_kill(&job->ranks[rank]);
    finish_job(job);
}
END_TEST

/* Other figures in one host's cost model stand for a build with another model. */
START_TEST(hosts_that_choose_different_plans_say_so)
{
    struct sim_job *job = three_hosts((uint64_t)_i);
    struct tuning *tuning = &job->sim->rosters->views[_i % 3].tuning;
    struct shape shape = {
        .kind = CALL_ALL_REDUCE, .type = COLLD_U32, .op = COLLD_SUM, .count = 300};
    if (_i < 3) {
        tuning->latency_ns = 0;
    } else {
        tuning->channels = 2;
        shape.algorithm = ALGORITHM_RING;
    }
    sim_job_add(job, (struct model){.shape = shape, .size = 3}, "");
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    struct text odd;
    text_set(&odd, "the daemon on host%d chose ", _i % 3);
    for (uint32_t rank = 0; rank < 3; rank++) {
        ck_assert(saw_failure(&job->ranks[rank]) && job->ranks[rank].status == COLLD_ERR_MISMATCH);
        ck_assert_ptr_nonnull(strstr(job->ranks[rank].cause, odd.chars));
    }
    finish_job(job);
}
END_TEST

static void fire(void *subject)
{
    member_ready(subject);
}

START_TEST(a_held_send_fails_if_its_receiver_left_meanwhile)
{
    struct sim_job *job = sim_job_new(sim_new(1, SIM_TIGHT(0)), (const uint32_t[]){0, 0}, 2, 0);
    sim_job_add_message(job, 0, 1, 0, 5, false);
    struct call *send = &job->ranks[0].script[0].call;
    send->stream_busy = job->ranks[1].stopped = true;
    sim_job_start(job);
    sim_run_until_idle(job->sim);
    sim_rank_kill(&job->ranks[1]);
    sim_run_until_idle(job->sim);
    sim_schedule(job->ranks[0].worker, 0, fire, send);
    sim_run_until_idle(job->sim);
    ck_assert_int_eq(send->outcome.status, COLLD_ERR_LOST);
    finish_job(job);
}
END_TEST

START_TEST(a_balance_on_a_call_without_counts_is_malformed)
{
    struct sim_job *job = three_hosts(0);
    struct {
        struct message_header header;
        struct message_agree agree;
    } message = {{job->roster->id, MESSAGE_AGREE, 1}, {.shape.kind = CALL_BARRIER, .balance = 1}};
    struct engine *engine = &job->ranks[0].worker->engine;
    ck_assert(!engine_deliver(engine, 2, &message, sizeof(message)));
    message.agree.balance = 0;
    ck_assert(engine_deliver(engine, 2, &message, sizeof(message)));
    sim_job_start(job);
    finish_job(job);
}
END_TEST

SUITE(faults)
{
    SWEEP(tests, a_killed_rank_is_named_and_fails_nothing_that_it_completed, SEEDS);
    SWEEP(tests, a_killed_daemon_has_its_ranks_named, SEEDS);
    SWEEP(tests, a_daemon_that_stops_cleanly_has_a_rank_named, SEEDS);
    SWEEP(tests, a_lost_link_never_leaves_a_rank_waiting, SEEDS);
    tcase_add_test(tests, a_send_whose_acceptance_is_lost_blames_the_link);
    SWEEP(tests, a_cut_link_fails_no_call_and_changes_no_result, SEEDS);
    tcase_add_loop_test(tests, a_link_to_a_host_whose_ranks_have_left_still_matters, 0, 2);
    SWEEP(tests, a_stopped_rank_is_named_by_the_timeout, SEEDS);
    SWEEP(tests, no_fault_leaves_a_call_waiting_for_nccl_or_for_its_turn, 120);
    tcase_add_test(tests, a_failed_call_blocks_no_call_that_was_announced_after_it);
    tcase_add_loop_test(tests, calls_that_differ_in_any_field_succeed_on_no_rank, 0, 6);
    tcase_add_loop_test(tests, a_call_that_succeeds_while_its_culprit_is_sought_breaks_nothing, 0,
                        4);
    tcase_add_loop_test(tests, hosts_that_choose_different_plans_say_so, 0, 6);
    tcase_add_test(tests, a_second_fault_passes_through_a_host_whose_ranks_have_left);
    tcase_add_test(tests, a_held_send_fails_if_its_receiver_left_meanwhile);
    tcase_add_test(tests, a_balance_on_a_call_without_counts_is_malformed);
    tcase_add_test(tests, an_uneven_exchange_names_the_pair_that_disagrees);
}
