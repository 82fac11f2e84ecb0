#include "daemon/core/offload.h"

#include <stdlib.h>

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"

/* Says which rank stands in the way, if one does. */
static bool is_placed_well(const struct op *op, struct text *why)
{
    const struct group *group = op->group;
    const struct call *on_place[PLACES_MAX] = {0};
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        const struct call *call = op->calls[slot];
        uint8_t place = call->party.place;
        if (place != PLACE_HOST && !on_place[place] &&
            (!group->offload.team || group->offload.ranks[slot].place == place)) {
            on_place[place] = call;
            continue;
        }
        describe_rank(why, group, call->member->rank);
        if (place == PLACE_HOST) {
            text_add(why, " passed host buffers");
        } else if (on_place[place]) {
            text_add(why, " shares a GPU with ");
            describe_rank(why, group, on_place[place]->member->rank);
        } else {
            text_add(why, " used another GPU in an earlier call");
        }
        return false;
    }
    return true;
}

static bool open_team(const struct op *op, struct text *why)
{
    struct group *group = op->group;
    struct group_offload *offload = &group->offload;
    struct offload *nccl = group->engine->offload;
    if (!nccl) {
        text_set(why, "the daemon on %s was built without NCCL's header",
                 group->roster->hosts[group->roster->self].name);
        return false;
    }
    offload->ranks = xrealloc(offload->ranks, group->member_count, sizeof(struct nccl_rank));
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        offload->ranks[slot] =
            (struct nccl_rank){group->members[slot].rank, op->calls[slot]->party.place};
    offload->team =
        nccl->open(nccl, group_layout(group)->size, offload->ranks, group->member_count, why);
    return offload->team;
}

bool offload_vote(struct op *op)
{
    struct group *group = op->group;
    struct call_spec spec = call_spec_of(op->first);
    bool named = spec.shape.algorithm == ALGORITHM_NCCL;
    if (!spec.shape.count)
        return false; /* it has no buffers, and as a plan it is empty */
    /* What rides in the agreement is finished by the time that NCCL could start. */
    if (!named &&
        (!group->roster->tuning.prefers_nccl || spec.shape.algorithm != ALGORITHM_AUTO ||
         op->choice.algorithm == ALGORITHM_DOUBLING || !spec_allows(&spec, ALGORITHM_NCCL)))
        return false;
    struct text why = {0};
    if (is_placed_well(op, &why) && (group->offload.team || open_team(op, &why))) {
        op->offloaded = xcalloc(1, sizeof(struct op_offload) +
                                       group->member_count * sizeof(struct offload_buffers));
        op->offloaded->op = op;
        group->offload.voters++;
        return true;
    }
    op->agreement.declined = true;
    if (named) {
        struct text cause;
        describe_call(&cause, op->first);
        text_add(&cause, "algorithm \"nccl\" cannot serve this call: %s", why.chars);
        op->state = OP_DISPUTED;
        fault_raise(group, COLLD_ERR_UNSUPPORTED, &cause, SPARE_NONE);
    }
    return true;
}

static void submit_waiting(struct group *group)
{
    struct group_offload *offload = &group->offload;
    for (struct task *task;
         (offload->has_id || offload->aborted) && (task = task_queue_pop(&offload->waiting));) {
        group->engine->offload->submit(offload->team, container_of(task, struct offload_job, task));
    }
}

static void spread_id(struct group *group)
{
    struct iovec parts[] = {{0}, {group->offload.id, OFFLOAD_ID_BYTES}};
    group->offload.has_id = true;
    peers_pass_down(group, MESSAGE_OFFLOAD_ID, parts, COUNT_OF(parts));
    submit_waiting(group);
}

static void on_id_made(struct offload_job *job, const char *error)
{
    struct group *group = container_of(job, struct group, offload.ask);
    struct group_offload *offload = &group->offload;
    if (!error)
        spread_id(group);
    else if (offload->waiting.first)
        fault_device(container_of(offload->waiting.first, struct op_offload, job.task)->op->first,
                     error);
}

bool offload_on_id(struct group *group, uint32_t from, struct reader *reader)
{
    if (from > group->roster->self || group->offload.has_id ||
        !reader_take(reader, group->offload.id, OFFLOAD_ID_BYTES))
        return false;
    spread_id(group);
    return true;
}

void offload_start(struct op *op, void (*done)(struct offload_job *, const char *))
{
    struct group *group = op->group;
    struct group_offload *offload = &group->offload;
    struct op_offload *offloaded = op->offloaded;
    op->choice = (struct choice){.algorithm = ALGORITHM_NCCL, .channels = 1, .steps = 1};
    op->state = OP_OFFLOADED;
    offloaded->job = (struct offload_job){.shape = op->first->shape,
                                          .id = offload->id,
                                          .buffers = (struct offload_buffers *)(offloaded + 1),
                                          .done = done};
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        offloaded->job.buffers[slot] =
            (struct offload_buffers){op->calls[slot]->in, op->calls[slot]->out};
    task_queue_push(&offload->waiting, &offloaded->job.task);
    if (!offload->used && group->roster->self == 0) {
        offload->ask = (struct offload_job){.id = offload->id, .done = on_id_made};
        group->engine->offload->submit(offload->team, &offload->ask);
    }
    offload->used = true;
    submit_waiting(group);
}

void offload_abort(struct group *group)
{
    group->engine->offload->abort(group->offload.team);
    group->offload.aborted = true;
    submit_waiting(group); /* which fails them, after the job that makes the id */
}

static void close_team(struct group *group)
{
    group->engine->offload->close(group->offload.team);
    group->offload.team = NULL;
}

void offload_forget(struct op *op)
{
    struct group_offload *offload = &op->group->offload;
    if (!op->offloaded)
        return;
    free(op->offloaded);
    /* If other hosts declined, another group may have use for the GPUs. */
    if (--offload->voters == 0 && !offload->used)
        close_team(op->group);
}

void offload_release(struct group *group)
{
    if (group->offload.team)
        group->engine->offload->release(group->offload.team);
}

void offload_fini(struct group *group)
{
    if (group->offload.team)
        close_team(group);
    free(group->offload.ranks);
}
