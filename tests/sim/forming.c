/* Joins, splits and shrinks, with a fault at every event of a run in turn.
 *
 * Every process joins a group and calls a barrier in it. Then it may split or shrink that group,
 * and calls a barrier in the result. Barriers have no timeout, so a group that has formed for
 * some ranks and not for others must break. A process that fails exits.
 *
 * To see a failed run's calls: SIM_TRACE='seed 3, shrink, a failed call at event 40'. */
#include <stdlib.h>

#include "daemon/forming/parent.h"
#include "tests/sim/daemon.h"
#include "tests/sim/sweep.h"

#define PROCESSES_MAX 16
#define FIRST_PID 1000
#define TIMEOUT_MS 1500
#define SHRINK_TRIES 2
/* Presence is polled for as long as anybody waits, so a hang shows as time that goes on. */
#define HANG (60 * SECOND)

enum goal { JOIN, JOIN_WITH_RIVAL, SPLIT, SHRINK };
static const char *const goal_names[] = {"join", "rival", "split", "shrink"};

/* One join, as its process sees it. */
struct membership {
    struct process *process;
    struct join *join; /* while it is open */
    bool finished;
    colld_status status;
    struct text error;
    struct roster *roster; /* if it succeeded */
    bool passed_barrier;
};

struct process {
    struct run *run;
    struct sim_daemon *daemon;
    uint32_t rank, pid;
    struct membership parent, child;
    uint32_t tries;
    bool exited, killed, done;
};

struct run {
    struct sim *sim;
    enum goal goal;
    uint32_t size, count;
    struct process processes[PROCESSES_MAX];
    struct sim_daemon *coordinator;
    int32_t child_timeout_ms;
    /* In a shrink this rank exits, or it stands still and the others exclude it. */
    uint32_t missing;
    bool excludes;
};

#define each_process(process, run)                                                                 \
    for (struct process *process = (run)->processes; process < (run)->processes + (run)->count;    \
         process++)

static void leave(struct membership *membership, enum departure how)
{
    if (membership->join)
        join_close(membership->join, how);
    membership->join = NULL;
}

static void process_exit(struct process *process, enum departure how)
{
    process->exited = process->done = true;
    leave(&process->parent, how);
    leave(&process->child, how);
}

static void exit_later(void *subject)
{
    process_exit(subject, DEPARTURE_DIED);
}

static uint32_t majority(const struct run *run)
{
    return run->size / 2 + 1;
}

static void on_finished(struct join *join, colld_status status, const char *error);

static void start_join(struct membership *membership, struct join_request request)
{
    static const struct join_owner owner = {sim_attachment_new, sim_attachment_lose, on_finished};
    struct process *process = membership->process;
    colld_status status;
    struct text why;
    request.pid = process->pid;
    request.weight = 10;
    membership->finished = false;
    membership->join =
        join_start(&process->daemon->forming, &request, &owner, membership, &status, &why);
    if (!membership->join)
        sim_fail(process->run->sim, "a join is refused: %s", why.chars);
}

static void join_parent(void *subject)
{
    struct process *process = subject;
    if (!process->exited)
        start_join(&process->parent,
                   (struct join_request){.name = "job",
                                         .coordinator = process->run->coordinator->self.address,
                                         .rank = process->rank,
                                         .size = process->run->size,
                                         .timeout_ms = TIMEOUT_MS});
}

/* Into the even and the odd ranks. */
static void split(struct process *process)
{
    const struct run *run = process->run;
    uint32_t members[PROCESSES_MAX];
    struct join_request request = {.name = process->rank % 2 ? "odd" : "even",
                                   .coordinator = "",
                                   .rank = process->rank / 2,
                                   .timeout_ms = run->child_timeout_ms};
    for (uint32_t rank = process->rank % 2; rank < run->size; rank += 2)
        members[request.size++] = rank;
    struct text why;
    if (parent_split(process->parent.join, members, request.size, &request, &why))
        sim_fail(run->sim, "a split is refused: %s", why.chars);
    start_join(&process->child, request);
}

static void shrink(struct process *process)
{
    const struct run *run = process->run;
    struct join_request request = {
        .name = "job", .coordinator = "", .timeout_ms = run->child_timeout_ms};
    struct text why;
    sim_abort(process->parent.join);
    if (parent_shrink(process->parent.join, &run->missing, run->excludes, majority(run), &request,
                      &why) == COLLD_OK)
        start_join(&process->child, request);
    else if (process->tries++)
        process_exit(process, DEPARTURE_LEFT); /* it is bound to a group that may have formed */
    else
        sim_fail(run->sim, "a first shrink is refused: %s", why.chars);
}

static void join_child(void *subject)
{
    struct process *process = subject;
    if (!process->exited)
        (process->run->goal == SPLIT ? split : shrink)(process);
}

static void after_a_while(struct process *process, void (*run)(void *process))
{
    uint64_t *state = &process->run->sim->state;
    uint64_t delay = draw(state, 3) ? 0 : draw(state, 30 * MILLISECOND);
    sim_daemon_schedule(process->daemon, delay, run, process);
}

static void on_barrier(struct join *join, colld_status status)
{
    struct membership *membership = join->user;
    struct process *process = membership->process;
    const struct run *run = process->run;
    membership->passed_barrier = !status;
    if (membership == &process->child || run->goal < SPLIT) {
        process->done = true;
        if (draw(&run->sim->state, 2))
            leave(&process->parent, DEPARTURE_LEFT);
    } else if (run->goal == SHRINK && process->rank == run->missing) {
        process->done = true;
        if (!run->excludes)
            after_a_while(process, exit_later);
    } else if (run->goal == SPLIT && status) {
        process_exit(process, DEPARTURE_DIED);
    } else {
        after_a_while(process, join_child);
    }
}

static void on_finished(struct join *join, colld_status status, const char *error)
{
    struct membership *membership = join->user;
    struct process *process = membership->process;
    const struct run *run = process->run;
    if (membership->finished || membership->join != join)
        sim_fail(run->sim, "a join ends twice, or after it was closed");
    bool expected = status == COLLD_ERR_LOST || status == COLLD_ERR_TIMEOUT ||
                    (status == COLLD_ERR_MISMATCH && run->goal == JOIN_WITH_RIVAL);
    if (status && (!expected || !*error))
        sim_fail(run->sim, "rank %u's join fails with status %d: %s", process->rank, status, error);
    membership->finished = true;
    membership->status = status;
    text_set(&membership->error, "%s", error);
    if (!status) {
        membership->roster = roster_hold(join->roster);
        sim_barrier(join, on_barrier);
        return;
    }
    leave(membership, DEPARTURE_DROPPED);
    if (run->goal == SHRINK && membership == &process->child && ++process->tries < SHRINK_TRIES)
        after_a_while(process, join_child);
    else
        process_exit(process, DEPARTURE_DIED);
}

/* In every third run the coordinator has no rank. */
static void run_init(struct run *run, enum goal goal, uint64_t seed)
{
    uint64_t state = ~seed << 32;
    struct sim_options options = SIM_TIGHT(seed);
    options.pipe_bytes = 4096;
    options.latency = 100 * MICROSECOND;
    options.jitter = 4 * MILLISECOND;
    uint32_t hosts = seed % 8 == 7 ? 7 : 3 + (uint32_t)draw(&state, 2);
    *run = (struct run){.sim = sim_new(hosts + (seed % 3 == 0), options),
                        .goal = goal,
                        .child_timeout_ms = seed % 2 ? -1 : TIMEOUT_MS,
                        .excludes = draw(&state, 2)};
    sim_daemons_new(run->sim);
    run->coordinator = run->sim->hosts[seed % 3 ? draw(&state, hosts) : hosts].daemon;
    uint32_t *host_of = draw_hosts(&state, hosts, 2, &run->size);
    run->missing = (uint32_t)draw(&state, run->size);
    run->count = run->size + (goal == JOIN_WITH_RIVAL);
    for (uint32_t i = 0; i < run->count; i++) {
        uint64_t host = i < run->size ? host_of[i] : draw(&state, hosts);
        struct process *process = &run->processes[i];
        *process = (struct process){.run = run,
                                    .daemon = run->sim->hosts[host].daemon,
                                    .rank = i < run->size ? i : run->missing,
                                    .pid = FIRST_PID + i,
                                    .parent.process = process,
                                    .child.process = process};
        after_a_while(process, join_parent);
    }
    free(host_of);
}

static const struct process *find_busy(struct run *run)
{
    each_process (process, run)
        if (!process->done)
            return process;
    return NULL;
}

static void run_to_end(struct run *run)
{
    while (run->sim->now < HANG && sim_step(run->sim))
        continue;
    const struct process *busy = find_busy(run);
    if (busy) {
        const struct membership *last = busy->child.join ? &busy->child : &busy->parent;
        sim_fail(run->sim, "rank %u waits for ever, in the %s of the %s group", busy->rank,
                 last->finished ? "barrier" : "join", last == &busy->child ? "second" : "first");
    }
}

static void run_fini(struct run *run)
{
    each_process (process, run) {
        process_exit(process, DEPARTURE_LEFT);
        roster_release(process->parent.roster);
        roster_release(process->child.roster);
    }
    while (sim_step(run->sim))
        if (run->sim->now > 2 * HANG)
            sim_fail(run->sim, "daemons go on calling each other after every rank has gone");
    sim_daemons_free(run->sim);
    sim_free(run->sim);
}

/* ---- What must hold, whatever the fault ---- */

static bool is_same(const struct roster *a, const struct roster *b)
{
    uint32_t size = a->layout.size;
    bool same = a->id == b->id && size == b->layout.size && a->slot == b->slot &&
                memcmp(a->pids, b->pids, size * sizeof(uint32_t)) == 0;
    for (uint32_t rank = 0; same && rank < size; rank++)
        same = a->hosts[a->layout.host_of[rank]].id == b->hosts[b->layout.host_of[rank]].id;
    return same;
}

/* It has this process, and each of its ranks is where it runs, in the order of the first group. */
static void check_roster(const struct process *holder, const struct roster *roster)
{
    const struct run *run = holder->run;
    bool has_holder = false;
    for (uint32_t rank = 0, lowest = 0; rank < roster->layout.size; rank++) {
        const struct process *process = &run->processes[roster->pids[rank] - FIRST_PID];
        if (process->rank < lowest ||
            roster->hosts[roster->layout.host_of[rank]].id != process->daemon->self.id ||
            (run->goal == SHRINK && roster == holder->child.roster &&
             process->rank == run->missing))
            sim_fail(run->sim, "rank %u is out of place in \"%s\"", rank, roster->name);
        lowest = process->rank + 1;
        has_holder |= process == holder;
    }
    if (!has_holder)
        sim_fail(run->sim, "rank %u has joined \"%s\", which lacks it", holder->rank, roster->name);
}

static void check_groups(struct run *run)
{
    const struct roster *parent = NULL;
    const struct roster *children[2] = {NULL, NULL};
    each_process (process, run) {
        const struct roster *roster = process->parent.roster;
        if (!roster)
            continue;
        check_roster(process, roster);
        parent = parent ? parent : roster;
        if (roster->layout.size != run->size || !is_same(parent, roster))
            sim_fail(run->sim, "ranks hold different rosters");
        if (!(roster = process->child.roster))
            continue;
        check_roster(process, roster);
        uint32_t color = run->goal == SPLIT ? process->rank % 2 : 0;
        children[color] = children[color] ? children[color] : roster;
        if (!is_same(children[color], roster))
            sim_fail(run->sim, "two successors have formed, of %u and %u ranks out of %u",
                     children[color]->layout.size, roster->layout.size, run->size);
        if (run->goal == SPLIT ? roster->layout.size != (run->size + 1 - color) / 2
                               : roster->layout.size < majority(run))
            sim_fail(run->sim, "\"%s\" has formed with %u ranks", roster->name,
                     roster->layout.size);
    }
}

/* The first live process that has not reached the goal, or NULL. */
static const struct membership *find_failure(struct run *run)
{
    each_process (process, run) {
        bool goes_on = run->goal == SPLIT || (run->goal == SHRINK && process->rank != run->missing);
        const struct membership *last =
            goes_on && process->parent.roster ? &process->child : &process->parent;
        if (!process->killed && !last->roster)
            return last;
    }
    return NULL;
}

/* ---- Faults. `pick` says whom one strikes. ---- */

static void end_daemon(struct run *run, uint64_t pick, bool cleanly)
{
    struct sim_daemon *daemon = run->sim->hosts[pick % run->sim->host_count].daemon;
    if (!cleanly)
        sim_isolate(daemon->host);
    sim_daemon_stop(daemon);
    each_process (process, run) {
        if (process->daemon != daemon)
            continue;
        process->killed = true;
        process_exit(process, DEPARTURE_STOPPED);
    }
}

static void kill_daemon(struct run *run, uint64_t pick)
{
    end_daemon(run, pick, false);
}

static void stop_daemon(struct run *run, uint64_t pick)
{
    end_daemon(run, pick, true);
}

/* Once the first group has formed, one more death does not stop a majority from shrinking it. */
static void kill_rank(struct run *run, uint64_t pick)
{
    struct process *victim = &run->processes[pick % run->count];
    bool formed = true;
    each_process (process, run)
        formed &= process->parent.roster != NULL;
    victim->killed = true;
    process_exit(victim, DEPARTURE_DIED);
    run_to_end(run);
    const struct membership *failure = find_failure(run);
    if (run->goal == SHRINK && formed && run->size - 2 >= majority(run) && failure)
        sim_fail(run->sim, "rank %u could not shrink: %s", failure->process->rank,
                 failure->error.chars);
}

static void fail_call(struct run *run, uint64_t pick)
{
    sim_fail_call(run->sim, pick);
}

static void partition_for_good(struct run *run, uint64_t pick)
{
    sim_draw_partition(run->sim, pick, false);
}

static void partition_for_a_while(struct run *run, uint64_t pick)
{
    sim_draw_partition(run->sim, pick, true);
}

static const struct {
    const char *name;
    void (*inject)(struct run *run, uint64_t pick);
} faults[] = {{"a killed daemon", kill_daemon},
              {"a stopped daemon", stop_daemon},
              {"a killed rank", kill_rank},
              {"a failed call", fail_call},
              {"a lasting partition", partition_for_good},
              {"a partition that heals", partition_for_a_while}};

/* Returns whether the run was still going on when the event came. */
static bool run_with_fault(enum goal goal, uint64_t seed, size_t fault, uint64_t event,
                           uint32_t *failures)
{
    struct run run;
    run_init(&run, goal, seed);
    text_set(&run.sim->context, ", %s, %s at event %lu", goal_names[goal], faults[fault].name,
             event);
    struct text name;
    text_set(&name, "seed %lu%s", seed, run.sim->context.chars);
    const char *traced = getenv("SIM_TRACE");
    run.sim->traces = traced && strcmp(traced, name.chars) == 0;
    while (run.sim->events_run < event && find_busy(&run))
        sim_step(run.sim);
    bool going = find_busy(&run);
    faults[fault].inject(&run, hash_mix(seed, event));
    run_to_end(&run);
    check_groups(&run);
    *failures += find_failure(&run) != NULL;
    run_fini(&run);
    return going;
}

static void at_every_event(enum goal goal, uint64_t seed)
{
    uint32_t failures = 0;
    for (size_t fault = 0; fault < COUNT_OF(faults); fault++)
        for (uint64_t event = 0; run_with_fault(goal, seed, fault, event, &failures); event++)
            continue;
    ck_assert_uint_gt(failures, 20);
}

START_TEST(without_faults_every_group_forms)
{
    static const enum goal goals[] = {JOIN, SPLIT, SHRINK};
    for (uint64_t i = 0; i < 100 * COUNT_OF(goals); i++) {
        struct run run;
        run_init(&run, goals[i % COUNT_OF(goals)], (uint64_t)_i * 100 + i / COUNT_OF(goals));
        run_to_end(&run);
        check_groups(&run);
        const struct membership *failure = find_failure(&run);
        if (failure)
            sim_fail(run.sim, "rank %u failed: %s", failure->process->rank, failure->error.chars);
        each_process (process, &run)
            if (process->child.roster ? !process->child.passed_barrier
                                      : run.goal == JOIN && !process->parent.passed_barrier)
                sim_fail(run.sim, "rank %u's barrier failed", process->rank);
        run_fini(&run);
    }
}
END_TEST

START_TEST(a_join_ends_once_and_all_who_succeed_hold_one_roster)
{
    at_every_event(JOIN, (uint64_t)_i);
}
END_TEST

START_TEST(two_claims_to_one_rank_never_both_succeed)
{
    at_every_event(JOIN_WITH_RIVAL, (uint64_t)_i);
}
END_TEST

START_TEST(a_split_forms_whole_or_fails)
{
    at_every_event(SPLIT, (uint64_t)_i);
}
END_TEST

START_TEST(with_min_size_over_half_at_most_one_successor_forms)
{
    at_every_event(SHRINK, (uint64_t)_i);
}
END_TEST

SUITE(forming)
{
    SWEEP(tests, without_faults_every_group_forms, 1);
    SWEEP(tests, a_join_ends_once_and_all_who_succeed_hold_one_roster, 4);
    SWEEP(tests, two_claims_to_one_rank_never_both_succeed, 4);
    SWEEP(tests, a_split_forms_whole_or_fails, 4);
    SWEEP(tests, with_min_size_over_half_at_most_one_successor_forms, 8);
}
