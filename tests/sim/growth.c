/* Growth, with a fault at every event of a run in turn.
 *
 * The members join a group, and try a few times to grow it. A barrier before each try stands for
 * libcolld's all-reduce. Whoever gets a larger group leaves the first, and calls a barrier there.
 * Whoever sees a barrier fail shrinks that group. Neither barriers nor growths have a timeout, so
 * waiting for a rank that will not come is a hang.
 *
 * To see a failed run's calls: SIM_TRACE='seed 3, a failed call at event 40'. */
#include <stdlib.h>

#include "daemon/forming/parent.h"
#include "daemon/forming/recess.h"
#include "tests/sim/daemon.h"
#include "tests/sim/sweep.h"

#define PROCESSES_MAX 12
#define FIRST_PID 1000
#define TIMEOUT_MS 1500
#define LOBBY_TIMEOUT_MS 10000
#define TRIES 2
#define ALL_HAVE_BEGUN (40 * MILLISECOND)
#define HANG (60 * SECOND)

/* A member's groups, or a newcomer's but for the first. */
enum { FIRST, LARGER, SHRUNK, STAGES };

struct membership {
    struct process *process;
    struct join *join; /* while it is open */
    bool finished, passed_barrier;
    colld_status status;
    struct roster *roster; /* if it formed */
};

struct process {
    struct run *run;
    struct sim_daemon *daemon;
    uint32_t index;
    struct membership groups[STAGES];
    uint32_t tries;
    struct text growth_error; /* the last */
    const struct roster *shrunk_from;
    bool exited, shrinks, done;
};

struct run {
    struct sim *sim;
    uint32_t members, count, most; /* the processes after the members are newcomers */
    struct process processes[PROCESSES_MAX];
    struct sim_daemon *coordinator;
};

#define each_process(process, run)                                                                 \
    for (struct process *process = (run)->processes; process < (run)->processes + (run)->count;    \
         process++)

static bool is_newcomer(const struct process *process)
{
    return process->index >= process->run->members;
}

static void leave(struct membership *membership, enum departure how)
{
    if (membership->join)
        join_close(membership->join, how);
    membership->join = NULL;
}

static void process_exit(struct process *process, enum departure how)
{
    process->exited = process->done = true;
    for (int stage = FIRST; stage < STAGES; stage++)
        leave(&process->groups[stage], how);
}

static void after_a_while(struct process *process, void (*run)(void *process))
{
    uint64_t *state = &process->run->sim->state;
    uint64_t delay = draw(state, 3) ? 0 : draw(state, 30 * MILLISECOND);
    sim_daemon_schedule(process->daemon, delay, run, process);
}

static void on_finished(struct join *join, colld_status status, const char *error);

static struct join_request request_for(const struct process *process, int32_t timeout_ms)
{
    return (struct join_request){.name = "job",
                                 .coordinator = process->run->coordinator->self.address,
                                 .pid = FIRST_PID + process->index,
                                 .weight = 10,
                                 .timeout_ms = timeout_ms};
}

static void start_join(struct membership *membership, const struct join_request *request)
{
    static const struct join_owner owner = {sim_attachment_new, sim_attachment_lose, on_finished};
    struct process *process = membership->process;
    colld_status status;
    struct text why;
    membership->finished = false;
    membership->join =
        join_start(&process->daemon->forming, request, &owner, membership, &status, &why);
    if (!membership->join)
        sim_fail(process->run->sim, "a join is refused: %s", why.chars);
}

static void begin(void *subject)
{
    struct process *process = subject;
    bool waits = is_newcomer(process);
    struct join_request request = request_for(process, waits ? LOBBY_TIMEOUT_MS : TIMEOUT_MS);
    request.is_newcomer = waits;
    request.rank = waits ? 0 : process->index;
    request.size = waits ? 0 : process->run->members;
    if (!process->exited)
        start_join(&process->groups[waits ? LARGER : FIRST], &request);
}

static void grow(void *subject)
{
    struct process *process = subject;
    struct join_request request = request_for(process, -1);
    struct text why;
    if (process->exited || process->shrinks)
        return;
    if (parent_grow(process->groups[FIRST].join, ++process->tries, process->run->most, &request,
                    &why))
        sim_fail(process->run->sim, "a growth is refused: %s", why.chars);
    start_join(&process->groups[LARGER], &request);
}

static void shrink(struct membership *broken)
{
    struct process *process = broken->process;
    struct join_request request = request_for(process, TIMEOUT_MS);
    struct text why;
    process->shrinks = true;
    process->done = false;
    process->shrunk_from = broken->roster;
    sim_abort(broken->join);
    if (parent_shrink(broken->join, NULL, 0, broken->roster->layout.size / 2 + 1, &request, &why))
        process_exit(process, DEPARTURE_DIED); /* it is counted in a group that may have formed */
    else
        start_join(&process->groups[SHRUNK], &request);
}

static void on_barrier(struct join *join, colld_status status)
{
    struct membership *membership = join->user;
    struct process *process = membership->process;
    membership->passed_barrier = !status;
    bool is_last = membership == &process->groups[SHRUNK];
    if (process->shrinks && !is_last)
        return;
    if (status && !is_last)
        shrink(membership);
    else if (membership != &process->groups[FIRST] || process->tries == TRIES)
        process->done = true;
    else if (process->tries)
        sim_daemon_schedule(process->daemon, ALL_HAVE_BEGUN, grow, process);
    else
        after_a_while(process, grow);
}

static void on_finished(struct join *join, colld_status status, const char *error)
{
    struct membership *membership = join->user;
    struct process *process = membership->process;
    bool grew = membership == &process->groups[LARGER] && !is_newcomer(process);
    if (membership->finished || membership->join != join)
        sim_fail(process->run->sim, "a join ends twice, or after it was closed");
    bool failed = status && !(grew && status == JOIN_NOBODY_CAME);
    if (failed && ((status != COLLD_ERR_LOST && status != COLLD_ERR_TIMEOUT) || !*error))
        sim_fail(process->run->sim, "process %u's join fails with status %d: %s", process->index,
                 status, error);
    membership->finished = true;
    membership->status = status;
    if (grew && failed)
        text_set(&process->growth_error, "%s", error);
    if (!status) {
        membership->roster = roster_hold(join->roster);
        if (join->roster->pids[join->request.rank] != FIRST_PID + process->index)
            sim_fail(process->run->sim, "process %u is told another's rank", process->index);
        if (grew)
            leave(&process->groups[FIRST], DEPARTURE_LEFT);
        sim_barrier(join, on_barrier);
        return;
    }
    leave(membership, DEPARTURE_DROPPED);
    if (!grew)
        process_exit(process, DEPARTURE_DIED);
    else if (!process->shrinks)
        sim_barrier(process->groups[FIRST].join, on_barrier);
}

/* The last host has no member. Newcomers and the coordinator may be anywhere. */
static void run_init(struct run *run, uint64_t seed)
{
    uint64_t state = ~seed << 32;
    struct sim_options options = SIM_TIGHT(seed);
    options.pipe_bytes = 4096;
    options.latency = 100 * MICROSECOND;
    options.jitter = 4 * MILLISECOND;
    uint32_t hosts = 1 + (uint32_t)(seed % 3);
    *run = (struct run){.sim = sim_new(hosts + 1, options), .most = 1 + (uint32_t)draw(&state, 3)};
    sim_daemons_new(run->sim);
    run->coordinator = run->sim->hosts[seed % 2 ? hosts : draw(&state, hosts)].daemon;
    uint32_t *host_of = draw_hosts(&state, hosts, 2, &run->members);
    run->count = run->members + 1 + (uint32_t)draw(&state, 3);
    for (uint32_t i = 0; i < run->count; i++) {
        uint64_t host = i < run->members  ? host_of[i]
                        : draw(&state, 2) ? hosts
                                          : draw(&state, hosts);
        struct process *process = &run->processes[i];
        *process = (struct process){.run = run, .daemon = run->sim->hosts[host].daemon, .index = i};
        for (int stage = FIRST; stage < STAGES; stage++)
            process->groups[stage].process = process;
    }
    free(host_of);
}

/* Newcomers count only once they are in a group, as those that are left over wait in vain. */
static const struct process *find_busy(struct run *run, bool with_lobby)
{
    each_process (process, run)
        if (!process->done &&
            (with_lobby || !is_newcomer(process) || process->groups[LARGER].roster))
            return process;
    return NULL;
}

static void run_to_end(struct run *run)
{
    while (run->sim->now < HANG && sim_step(run->sim))
        continue;
    const struct process *busy = find_busy(run, true);
    if (busy)
        sim_fail(run->sim, "process %u waits for ever, after %u tries to grow", busy->index,
                 busy->tries);
}

static void run_fini(struct run *run)
{
    each_process (process, run) {
        process_exit(process, DEPARTURE_LEFT);
        for (int stage = FIRST; stage < STAGES; stage++)
            roster_release(process->groups[stage].roster);
    }
    while (sim_step(run->sim))
        if (run->sim->now > 2 * HANG)
            sim_fail(run->sim, "daemons go on calling each other after every rank has gone");
    sim_daemons_free(run->sim);
    sim_free(run->sim);
}

/* ---- What must hold, whatever the fault ---- */

/* The members keep their numbers, and the rest are newcomers, each once and where it runs. */
static void check_larger(struct run *run, const struct roster *roster)
{
    uint32_t size = roster->layout.size;
    bool seen[PROCESSES_MAX] = {0};
    if (size <= run->members || size > run->members + run->most)
        sim_fail(run->sim, "%u ranks have grown to %u", run->members, size);
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t index = roster->pids[rank] - FIRST_PID;
        if (seen[index] || (rank < run->members && index != rank) ||
            roster->hosts[roster->layout.host_of[rank]].id != run->processes[index].daemon->self.id)
            sim_fail(run->sim, "rank %u is out of place in the larger group", rank);
        seen[index] = true;
    }
}

static void check_only_successor(struct run *run, const struct roster **known,
                                 const struct roster *roster)
{
    const struct roster *first = *known ? *known : roster;
    if (first->id != roster->id || first->layout.size != roster->layout.size ||
        memcmp(first->pids, roster->pids, roster->layout.size * sizeof(uint32_t)) != 0)
        sim_fail(run->sim, "a group has two successors, of %u and %u ranks", first->layout.size,
                 roster->layout.size);
    *known = first;
}

/* Returns the size of the larger group, or zero. */
static uint32_t check_groups(struct run *run)
{
    const struct roster *successors[STAGES] = {0};
    uint32_t size = 0;
    each_process (process, run) {
        const struct roster *larger = process->groups[LARGER].roster;
        const struct roster *shrunk = process->groups[SHRUNK].roster;
        if (larger) {
            check_larger(run, larger);
            check_only_successor(run, &successors[FIRST], larger);
            size = larger->layout.size;
        }
        if (shrunk)
            check_only_successor(run, &successors[process->shrunk_from == larger ? LARGER : FIRST],
                                 shrunk);
    }
    return size;
}

/* ---- Faults. `pick` says whom one strikes. ---- */

static void end_daemon(struct run *run, uint64_t pick, bool cleanly)
{
    struct sim_daemon *daemon = run->sim->hosts[pick % run->sim->host_count].daemon;
    if (!cleanly)
        sim_isolate(daemon->host);
    sim_daemon_stop(daemon);
    each_process (process, run)
        if (process->daemon == daemon)
            process_exit(process, DEPARTURE_STOPPED);
}

static void kill_daemon(struct run *run, uint64_t pick)
{
    end_daemon(run, pick, false);
}

static void stop_daemon(struct run *run, uint64_t pick)
{
    end_daemon(run, pick, true);
}

static void kill_member(struct run *run, uint64_t pick)
{
    process_exit(&run->processes[pick % run->members], DEPARTURE_DIED);
}

/* It fails nobody's growth. If it breaks the larger group for all, a majority shrinks that. */
static void kill_newcomer(struct run *run, uint64_t pick)
{
    process_exit(&run->processes[run->members + pick % (run->count - run->members)],
                 DEPARTURE_DIED);
    run_to_end(run);
    bool all_shrink = check_groups(run) > 2;
    each_process (process, run)
        all_shrink &= !process->groups[LARGER].passed_barrier;
    each_process (process, run)
        if (!is_newcomer(process) &&
            (process->growth_error.length || (all_shrink && process->exited)))
            sim_fail(run->sim, "rank %u has come to harm: %s", process->index,
                     process->growth_error.chars);
}

/* As a second thread might, whatever the first is doing. */
static void shrink_member(struct run *run, uint64_t pick)
{
    struct membership *first = &run->processes[pick % run->members].groups[FIRST];
    if (first->join && first->roster)
        shrink(first);
}

static void end_recess(void *forming)
{
    recess_end(forming);
}

/* It may keep a newcomer out, but fails nothing. */
static void hold_recess(struct run *run, uint64_t pick)
{
    struct sim_daemon *daemon = run->sim->hosts[pick % run->sim->host_count].daemon;
    recess_begin(&daemon->forming);
    sim_daemon_schedule(daemon, (pick >> 16) % (20 * MILLISECOND), end_recess, &daemon->forming);
    run_to_end(run);
    each_process (process, run) {
        bool waited = is_newcomer(process) && process->groups[LARGER].status == COLLD_ERR_TIMEOUT;
        if (process->growth_error.length || (process->exited && !waited))
            sim_fail(run->sim, "process %u has come to harm", process->index);
    }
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
              {"a killed member", kill_member},
              {"a killed newcomer", kill_newcomer},
              {"a shrink", shrink_member},
              {"a recess", hold_recess},
              {"a failed call", fail_call},
              {"a lasting partition", partition_for_good},
              {"a partition that heals", partition_for_a_while}};

/* Returns whether the run was still going on when the event came. */
static bool run_with_fault(uint64_t seed, size_t fault, uint64_t event, uint32_t outcomes[2])
{
    struct run run;
    run_init(&run, seed);
    each_process (process, &run)
        after_a_while(process, begin);
    text_set(&run.sim->context, ", %s at event %lu", faults[fault].name, event);
    struct text name;
    text_set(&name, "seed %lu%s", seed, run.sim->context.chars);
    const char *traced = getenv("SIM_TRACE");
    run.sim->traces = traced && strcmp(traced, name.chars) == 0;
    while (run.sim->events_run < event && find_busy(&run, false))
        sim_step(run.sim);
    bool going = find_busy(&run, false);
    faults[fault].inject(&run, hash_mix(seed, event));
    run_to_end(&run);
    outcomes[check_groups(&run) > 0]++;
    run_fini(&run);
    return going;
}

START_TEST(every_join_ends_and_a_group_has_at_most_one_successor)
{
    uint32_t outcomes[2] = {0}; /* without a larger group, and with one */
    for (size_t fault = 0; fault < COUNT_OF(faults); fault++)
        for (uint64_t event = 0; run_with_fault((uint64_t)_i, fault, event, outcomes); event++)
            continue;
    ck_assert_uint_gt(outcomes[0], 20);
    ck_assert_uint_gt(outcomes[1], 20);
}
END_TEST

/* The first `waiting` newcomers come one after another, and before the members. */
static void run_in_order(struct run *run, uint32_t waiting)
{
    for (uint32_t i = 0; i < run->count - run->members; i++) {
        struct process *newcomer = &run->processes[run->members + i];
        newcomer->done = i >= waiting;
        if (i < waiting)
            sim_daemon_schedule(newcomer->daemon, 20 * MILLISECOND * i, begin, newcomer);
    }
    for (uint32_t i = 0; i < run->members; i++)
        sim_daemon_schedule(run->processes[i].daemon, 100 * MILLISECOND, begin, &run->processes[i]);
    run_to_end(run);
}

START_TEST(without_faults_the_oldest_newcomers_are_admitted)
{
    for (uint64_t seed = (uint64_t)_i * 200; seed < (uint64_t)(_i + 1) * 200; seed++) {
        struct run run;
        run_init(&run, seed);
        uint32_t waiting = seed % 5 ? run.count - run.members : 0;
        uint32_t size = run.members + (uint32_t)min_u64(waiting, run.most);
        run_in_order(&run, waiting);
        ck_assert_uint_eq(check_groups(&run), waiting ? size : 0);
        each_process (process, &run) {
            const struct membership *last = &process->groups[waiting ? LARGER : FIRST];
            if (last->passed_barrier != (process->index < size) || process->growth_error.length ||
                (last->roster && last->roster->pids[process->index] != FIRST_PID + process->index))
                sim_fail(run.sim, "process %u is not where it belongs", process->index);
        }
        run_fini(&run);
    }
}
END_TEST

SUITE(growth)
{
    SWEEP(tests, without_faults_the_oldest_newcomers_are_admitted, 1);
    SWEEP(tests, every_join_ends_and_a_group_has_at_most_one_successor, 6);
}
