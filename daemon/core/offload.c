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
            (!group->handoff.team || group->handoff.mates[slot].place == place)) {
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
    struct handoff *handoff = &group->handoff;
    struct fabric *fabric = group->engine->fabric;
    if (!fabric) {
        text_set(why, "the daemon on %s was built without NCCL's header",
                 group->roster->hosts[group->roster->self].name);
        return false;
    }
    handoff->mates = xrealloc(handoff->mates, group->member_count, sizeof(struct teammate));
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        handoff->mates[slot] =
            (struct teammate){group->members[slot].rank, op->calls[slot]->party.place};
    handoff->team =
        fabric->open(fabric, group_layout(group)->size, handoff->mates, group->member_count, why);
    return handoff->team;
}

bool handoff_vote(struct op *op)
{
    struct group *group = op->group;
    struct call_spec spec = call_spec_of(op->first);
    bool named = spec.shape.algorithm == ALGORITHM_NCCL;
    if (!spec.shape.count)
        return false; /* it has no buffers, and as a plan it is empty */
    /* What rides in the agreement is finished by the time that the fabric could start. */
    if (!named &&
        (!group->roster->tuning.prefers_nccl || spec.shape.algorithm != ALGORITHM_AUTO ||
         op->choice.algorithm == ALGORITHM_DOUBLING || !spec_allows(&spec, ALGORITHM_NCCL)))
        return false;
    struct text why = {0};
    if (is_placed_well(op, &why) && (group->handoff.team || open_team(op, &why))) {
        op->handed =
            xcalloc(1, sizeof(struct handed) + group->member_count * sizeof(struct fabric_buffers));
        op->handed->op = op;
        group->handoff.voters++;
        return true;
    }
    op->agreement.declined = true;
    if (named) {
        struct text cause;
        describe_call(&cause, op->first);
        text_add(&cause, "algorithm \"nccl\" cannot serve this call: %s", why.chars);
        op->agreement.stopped = true;
        fault_raise(group, COLLD_ERR_UNSUPPORTED, &cause, SPARE_NONE);
    }
    return true;
}

static void on_done(struct fabric_job *job, const char *error)
{
    const struct handed *handed = container_of(job, struct handed, job);
    if (error)
        fault_device(handed->op->first, error);
    op_ran(handed->op, error != NULL);
}

static void submit_waiting(struct group *group)
{
    struct handoff *handoff = &group->handoff;
    for (struct task *task;
         (handoff->has_id || handoff->aborted) && (task = task_queue_pop(&handoff->waiting));) {
        group->engine->fabric->submit(handoff->team, container_of(task, struct fabric_job, task));
    }
}

static void spread_id(struct group *group)
{
    struct iovec parts[] = {{0}, {group->handoff.id, FABRIC_ID_BYTES}};
    group->handoff.has_id = true;
    group_pass_down(group, MESSAGE_FABRIC_ID, parts, COUNT_OF(parts));
    submit_waiting(group);
}

static void on_id_made(struct fabric_job *job, const char *error)
{
    struct group *group = container_of(job, struct group, handoff.ask);
    struct handoff *handoff = &group->handoff;
    if (!error)
        spread_id(group);
    else if (handoff->waiting.first)
        fault_device(container_of(handoff->waiting.first, struct handed, job.task)->op->first,
                     error);
}

bool handoff_on_id(struct group *group, uint32_t from, struct reader *reader)
{
    if (from > group->roster->self || group->handoff.has_id ||
        !reader_take(reader, group->handoff.id, FABRIC_ID_BYTES))
        return false;
    spread_id(group);
    return true;
}

void handoff_start(struct op *op)
{
    struct group *group = op->group;
    struct handoff *handoff = &group->handoff;
    struct handed *handed = op->handed;
    op->choice = (struct choice){.algorithm = ALGORITHM_NCCL, .channels = 1, .steps = 1};
    handed->started = true;
    handed->job = (struct fabric_job){.shape = op->first->shape,
                                      .id = handoff->id,
                                      .buffers = (struct fabric_buffers *)(handed + 1),
                                      .done = on_done};
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        handed->job.buffers[slot] =
            (struct fabric_buffers){op->calls[slot]->in, op->calls[slot]->out};
    task_queue_push(&handoff->waiting, &handed->job.task);
    if (!handoff->used && group->roster->self == 0) {
        handoff->ask = (struct fabric_job){.id = handoff->id, .done = on_id_made};
        group->engine->fabric->submit(handoff->team, &handoff->ask);
    }
    handoff->used = true;
    submit_waiting(group);
}

/* The fabric cannot drop one operation and keep the rest, so those that were spared go too. */
bool handoff_cancel(struct op *op)
{
    struct group *group = op->group;
    struct handoff *handoff = &group->handoff;
    if (!op->handed || !op->handed->started)
        return false;
    group->engine->fabric->abort(handoff->team);
    handoff->aborted = true;
    submit_waiting(group); /* which fails them, after the job that makes the id */
    return true;
}

static void close_team(struct group *group)
{
    group->engine->fabric->close(group->handoff.team);
    group->handoff.team = NULL;
}

void handoff_forget(struct op *op)
{
    struct handoff *handoff = &op->group->handoff;
    if (!op->handed)
        return;
    free(op->handed);
    if (--handoff->voters == 0 && !handoff->used)
        close_team(
            op->group); /* other hosts declined, and another group may have use for the GPUs */
}

void handoff_fini(struct group *group)
{
    if (group->handoff.team)
        close_team(group);
    free(group->handoff.mates);
}
