/* A client and its ops. */
#include <check.h>
#include <stdlib.h>

#include "tests/sim/job.h"

#define POISON 0xdeadbeef

static struct sim_rank *rank_of(struct member_ops *ops)
{
    return container_of(ops, struct sim_rank, ops);
}

static uint32_t input(const struct sim_op *op, uint32_t rank, uint64_t index)
{
    return (uint32_t)hash_mix(op->salt + rank, index);
}

static uint32_t expected(const struct sim_op *op, uint32_t rank, uint64_t index)
{
    if (op->model.shape.kind == CALL_SEND)
        return input(op, op->sender, index);
    struct source source = model_source(&op->model, rank, index);
    if (source.rank != FROM_ALL)
        return input(op, source.rank, source.index);
    uint32_t sum = 0;
    for (uint32_t other = 0; other < op->model.size; other++)
        sum += input(op, other, source.index);
    return sum;
}

static void check_buffers(const struct sim_rank *rank, const struct sim_call *call)
{
    const struct buffers *buffers = &call->buffers;
    bool right = true;
    for (uint64_t i = 0; !call->call.outcome.status && i < buffers->out_count; i++)
        right &= call->memory[buffers->out_start + i] == expected(call->op, rank->rank, i);
    for (uint64_t i = 0; !call->call.party.in_place && i < buffers->in_count; i++)
        right &= call->memory[buffers->in_start + i] == input(call->op, rank->rank, i);
    if (!call->call.outcome.status && call->call.shape.kind == CALL_RECV)
        right &= call->call.outcome.source == (int32_t)call->op->sender;
    if (!right)
        sim_fail(rank->job->sim, "rank %u's %s is wrong", rank->rank,
                 kind_name(call->call.shape.kind));
}

static void depart(void *subject)
{
    struct sim_rank *rank = subject;
    member_depart(rank->member, rank->gone);
}

void sim_rank_depart(struct sim_rank *rank, enum departure how)
{
    if (rank->gone)
        return;
    rank->gone = how;
    sim_schedule(rank->worker, 0, depart, rank);
}

void sim_rank_kill(struct sim_rank *rank)
{
    sim_rank_depart(rank, DEPARTURE_DIED);
}

static void submit_next(void *subject);

static void on_complete(struct member_ops *ops, struct call *ended)
{
    struct sim_rank *rank = rank_of(ops);
    struct sim_call *call = container_of(ended, struct sim_call, call);
    if (call->ended || (ended->outcome.status && ended->outcome.status != rank->status))
        sim_fail(rank->job->sim, "a call ended twice, or without the first cause");
    call->ended = true;
    call->in_time = !rank->gone;
    check_buffers(rank, call);
    free(call->memory);
    call->memory = NULL;
    if ((++rank->ended == rank->length && !rank->job->lingers) ||
        (ended->outcome.status && rank->job->exits_on_error))
        sim_rank_kill(rank);
    if (rank->job->last_waits && rank->ended == rank->length - 1)
        sim_schedule(rank->worker, 0, submit_next, rank);
}

static void carry_out_copy(void *subject)
{
    struct sim_rank *rank = subject;
    struct client_copy copy;
    if (rank->gone || rank->stopped)
        return;
    memcpy(&copy, buffer_data(&rank->copies), sizeof(copy));
    buffer_consume(&rank->copies, sizeof(copy));
    const struct sim_call *call = container_of(copy.call, struct sim_call, call);
    /* A real client sees its copies before the failure that follows them. */
    if (call->memory && copy.fetches)
        memcpy(copy.window, (char *)(call->memory + call->buffers.in_start) + copy.offset,
               copy.bytes);
    else if (call->memory)
        memcpy((char *)(call->memory + call->buffers.out_start) + copy.offset, copy.window,
               copy.bytes);
    if (!member_copied(rank->member, 1))
        ck_abort_msg("the core did not expect a copy that it asked for");
}

static void on_copy(struct member_ops *ops, const struct client_copy *copy)
{
    struct sim_rank *rank = rank_of(ops);
    buffer_append(&rank->copies, copy, sizeof(*copy));
    sim_schedule(rank->worker, 0, carry_out_copy, rank);
}

static void on_broken(struct member_ops *ops, colld_status status, const char *cause)
{
    struct sim_rank *rank = rank_of(ops);
    rank->status = status;
    rank->cause = xstrdup(cause);
}

static void on_released(struct member_ops *ops)
{
    struct sim_rank *rank = rank_of(ops);
    rank->released = true;
    free(rank->windows);
    if (--rank->host->ranks == 0 && rank->host->drains)
        sim_close_links(rank->host);
}

static void on_save(struct member_ops *ops, const struct call *call, struct buffer *entry)
{
    size_t index = (size_t)(container_of(call, struct sim_call, call) - rank_of(ops)->script);
    buffer_append(entry, &index, sizeof(index));
}

/* What the core had written in it is gone, as it would be in a new binary. */
static struct call *on_restore(struct member_ops *ops, struct reader entry, bool stream_busy,
                               struct text *why)
{
    (void)why;
    size_t index = 0;
    reader_take(&entry, &index, sizeof(index));
    struct call *call = &rank_of(ops)->script[index].call;
    memset((char *)call + offsetof(struct call, outcome), 0,
           sizeof(*call) - offsetof(struct call, outcome));
    call->stream_busy = stream_busy;
    return call;
}

void sim_rank_attach(struct sim_rank *rank, struct member *member)
{
    size_t bytes = member_window_bytes(&rank->worker->engine, &rank->job->roster->tuning);
    rank->ops = (struct member_ops){.complete = on_complete,
                                    .copy = on_copy,
                                    .broken = on_broken,
                                    .released = on_released,
                                    .save = on_save,
                                    .restore = on_restore};
    rank->member = member;
    rank->host->ranks++;
    rank->windows = memset(xmalloc(bytes), 0xee, bytes);
    member_attach(member, &rank->ops, rank->windows);
}

static void prepare(struct sim_rank *rank, struct sim_call *call)
{
    struct sim *sim = rank->job->sim;
    struct model model = call->op->model;
    struct party *party = &call->call.party;
    model.shape = call->call.shape;
    call->buffers = model_place(&model, rank->rank, &sim->state, sim->options.places, party);
    if (model.shape.algorithm == ALGORITHM_NCCL)
        party->place = 1;
    if (!sim->options.jitter || party->place != PLACE_HOST)
        party->in_staged = party->out_staged = false;
    call->memory = xcalloc(call->buffers.total, sizeof(uint32_t));
    for (uint64_t i = 0; i < call->buffers.total; i++)
        call->memory[i] = POISON;
    for (uint64_t i = 0; i < call->buffers.in_count; i++)
        call->memory[call->buffers.in_start + i] = input(call->op, rank->rank, i);
    call->call.in = party->in_staged ? NULL : (char *)(call->memory + call->buffers.in_start);
    call->call.out = party->out_staged ? NULL : (char *)(call->memory + call->buffers.out_start);
    call->call.timeout_ms = rank->job->timeout_ms;
}

static void submit_next(void *subject)
{
    struct sim_rank *rank = subject;
    if (rank->gone || rank->stopped)
        return;
    if (!rank->length) {
        sim_rank_kill(rank);
        return;
    }
    if (rank->next == rank->length ||
        (rank->job->last_waits && rank->next == rank->length - 1 && rank->ended < rank->next))
        return;
    struct sim_call *call = &rank->script[rank->next++];
    prepare(rank, call);
    if (rank->next < rank->length)
        sim_schedule(rank->worker, 0, submit_next, rank);
    member_submit(rank->member, &call->call);
}

void sim_rank_start(struct sim_rank *rank)
{
    sim_schedule(rank->worker, 0, submit_next, rank);
}
