#include "tests/sim/job.h"

#include <stdio.h>
#include <stdlib.h>

#define KEYS 3
#define FIRST_PID 1000

static struct roster *make_roster(struct sim *sim, const uint32_t *host_of, uint32_t size,
                                  unsigned flags)
{
    struct roster *roster = roster_new(host_of, size, sim->host_count);
    roster->id = draw(&sim->state, UINT64_MAX);
    roster->flags = flags;
    roster->weight = 10;
    roster->slot = (uint32_t)draw(&sim->state, WORKERS_MAX);
    roster->tuning = (struct tuning){.chunk_bytes = sim->options.chunk_bytes,
                                     .channels = 3,
                                     .latency_ns = 15000,
                                     .bytes_per_second = 3000000000,
                                     .prefers_nccl = sim->options.prefers_nccl,
                                     .protocol = sim->options.protocol};
    snprintf(roster->name, sizeof(roster->name), "sim");
    for (uint32_t host = 0; host < sim->host_count; host++) {
        roster->hosts[host] =
            (struct host){.id = host + 1, .workers = sim->hosts[host].worker_count};
        snprintf(roster->hosts[host].name, HOST_NAME_BYTES, "host%u", host);
    }
    for (uint32_t rank = 0; rank < size; rank++)
        roster->pids[rank] = FIRST_PID + rank;
    return roster;
}

struct sim_job *sim_job_new(struct sim *sim, const uint32_t *host_of, uint32_t size, unsigned flags)
{
    struct sim_job *job = xmalloc(sizeof(*job));
    *job = (struct sim_job){.sim = sim,
                            .roster = make_roster(sim, host_of, size, flags),
                            .size = size,
                            .ranks = xcalloc(size, sizeof(struct sim_rank)),
                            .timeout_ms = -1};
    struct sim_roster *kept = xmalloc(sizeof(*kept) + sim->host_count * sizeof(struct roster));
    *kept = (struct sim_roster){sim->rosters, job->roster};
    sim->rosters = kept;
    for (uint32_t host = 0; host < sim->host_count; host++) {
        /* The copied reference is never released, so no view frees the arrays. */
        kept->views[host] = *job->roster;
        kept->views[host].self = host;
        struct sim_worker *owner = &sim->hosts[host].workers[roster_worker(job->roster, host, 0)];
        struct group *group = group_new(&owner->engine, &kept->views[host]);
        for (uint32_t slot = 0; slot < group->member_count; slot++) {
            uint32_t rank = group->members[slot].rank;
            job->ranks[rank] =
                (struct sim_rank){.job = job, .host = owner->host, .worker = owner, .rank = rank};
            sim_rank_attach(&job->ranks[rank], &group->members[slot]);
        }
    }
    return job;
}

void sim_job_free(struct sim_job *job)
{
    for (struct sim_rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
        if (!rank->released)
            sim_fail(job->sim, "rank %u hangs, with %zu of %zu calls ended (%s)", rank->rank,
                     rank->ended, rank->length, rank->cause ? rank->cause : "no fault");
        free(rank->script);
        free(rank->cause);
        buffer_fini(&rank->copies);
    }
    for (size_t i = 0; i < job->op_count; i++) {
        model_fini(&job->ops[i]->model);
        free(job->ops[i]);
    }
    free(job->ops);
    free(job->ranks);
    free(job);
}

static struct sim_op *add_op(struct sim_job *job, struct model model)
{
    struct sim_op *op = xmalloc(sizeof(*op));
    *op = (struct sim_op){.model = model, .salt = draw(&job->sim->state, UINT64_MAX)};
    op->model.reproducible = job->roster->flags & COLLD_REPRODUCIBLE;
    job->ops = xreserve(job->ops, &job->op_capacity, job->op_count + 1, sizeof(struct sim_op *));
    return job->ops[job->op_count++] = op;
}

static struct call *add_call(struct sim_rank *rank, struct sim_op *op)
{
    rank->script =
        xreserve(rank->script, &rank->capacity, rank->length + 1, sizeof(struct sim_call));
    rank->script[rank->length] =
        (struct sim_call){.op = op,
                          .call = {.shape = op->model.shape,
                                   .counts = model_spec(&op->model, rank->rank).counts,
                                   .key = *op->key ? op->key : NULL,
                                   .key_bytes = (uint32_t)strlen(op->key),
                                   .tag = op->tag}};
    return &rank->script[rank->length++].call;
}

struct sim_op *sim_job_add(struct sim_job *job, struct model model, const char *key)
{
    struct sim_op *op = add_op(job, model);
    snprintf(op->key, sizeof(op->key), "%s", key);
    for (uint32_t rank = 0; rank < job->size; rank++)
        add_call(&job->ranks[rank], op);
    return op;
}

void sim_job_add_message(struct sim_job *job, uint32_t from, uint32_t to, uint64_t tag,
                         uint64_t count, bool any_source)
{
    struct shape shape = {
        .kind = CALL_SEND, .type = COLLD_U32, .count = count, .root = (int32_t)to};
    struct sim_op *op = add_op(job, (struct model){.shape = shape, .size = job->size});
    op->sender = from;
    op->tag = tag;
    add_call(&job->ranks[from], op);
    struct call *receive = add_call(&job->ranks[to], op);
    receive->shape.kind = CALL_RECV;
    receive->shape.root = any_source ? COLLD_ANY_RANK : (int32_t)from;
}

/* Whether matching depends on which of two calls of one rank comes first. */
static bool are_ordered(const struct sim_call *a, const struct sim_call *b)
{
    if (kind_is_p2p(a->call.shape.kind) || kind_is_p2p(b->call.shape.kind))
        return a->call.shape.kind == b->call.shape.kind && a->op->tag == b->op->tag;
    return strcmp(a->op->key, b->op->key) == 0;
}

static void shuffle_script(struct sim_rank *rank, uint64_t *state)
{
    for (size_t swaps = rank->length > 1 ? 2 * rank->length * rank->length : 0; swaps; swaps--) {
        struct sim_call *pair = &rank->script[draw(state, rank->length - 1)];
        struct sim_call first = pair[0];
        if (are_ordered(pair, pair + 1))
            continue;
        pair[0] = pair[1];
        pair[1] = first;
    }
}

static void add_drawn_collective(struct sim_job *job, uint64_t most, const char *key)
{
    uint64_t *state = &job->sim->state;
    enum call_kind kind = CALL_BARRIER + draw(state, CALL_ALL_TO_ALL_V);
    bool one_block = kind == CALL_ALL_REDUCE || kind == CALL_REDUCE || kind == CALL_BROADCAST;
    struct model model = model_draw(state, kind, job->size, one_block ? most * job->size : most);
    struct call_spec spec = model_spec(&model, 0);
    enum algorithm algorithm = draw(state, ALGORITHM_END);
    spec.reproducible = job->roster->flags & COLLD_REPRODUCIBLE;
    spec.keyed = *key;
    model.shape.algorithm = spec_allows(&spec, algorithm) ? algorithm : ALGORITHM_AUTO;
    model.shape.channels = (uint8_t)draw(state, 4);
    sim_job_add(job, model, key);
}

void sim_job_add_traffic(struct sim_job *job, uint32_t calls, uint64_t most)
{
    static const char *const keys[KEYS] = {"a", "b", "a longer key"};
    uint64_t *state = &job->sim->state;
    for (uint32_t i = 0; i < calls; i++) {
        uint64_t lane = draw(state, 3);
        if (lane < 2) {
            add_drawn_collective(job, most, lane ? keys[draw(state, KEYS)] : "");
            continue;
        }
        uint32_t from = (uint32_t)draw(state, job->size);
        uint32_t to = (uint32_t)draw(state, job->size);
        /* A receive from any rank gets a tag of its own, so that its sender is known. It fails
         * once all other ranks have gone, so it is never the one to take a rank's own send. */
        bool any_source = from != to && draw(state, 4) == 0;
        uint64_t count = draw(state, 4) ? draw(state, most) : 2049 + draw(state, most);
        sim_job_add_message(job, from, to, any_source ? 2 + i : draw(state, 2), count, any_source);
    }
    for (uint32_t rank = 0; rank < job->size; rank++)
        shuffle_script(&job->ranks[rank], state);
}

static void start_host(void *subject)
{
    struct sim_rank *first = subject;
    struct group *group = first->member->group;
    group_start(group);
    first->job->starting--;
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        sim_rank_start(&first->job->ranks[group->members[slot].rank]);
}

void sim_job_start(struct sim_job *job)
{
    job->starting = job->sim->host_count;
    for (uint32_t host = 0; host < job->sim->host_count; host++) {
        struct sim_rank *first = &job->ranks[layout_rank(&job->roster->layout, host, 0)];
        sim_schedule(first->worker, 0, start_host, first);
    }
}

void sim_job_stop_host(struct sim_job *job, uint32_t host)
{
    struct sim_host *stopping = &job->sim->hosts[host];
    stopping->drains = true;
    if (!stopping->ranks)
        sim_close_links(stopping);
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (job->ranks[rank].host == stopping)
            sim_rank_depart(&job->ranks[rank], DEPARTURE_STOPPED);
}

void sim_job_kill_host(struct sim_job *job, uint32_t host)
{
    sim_isolate(&job->sim->hosts[host]);
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (job->roster->layout.host_of[rank] == host)
            sim_rank_kill(&job->ranks[rank]);
}

bool sim_job_succeeded(const struct sim_job *job)
{
    for (const struct sim_rank *rank = job->ranks; rank < job->ranks + job->size; rank++)
        for (size_t i = 0; i < rank->length; i++)
            if (!rank->script[i].ended || rank->script[i].call.outcome.status)
                return false;
    return true;
}
