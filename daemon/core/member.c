#include "daemon/core/member.h"

#include "daemon/core/deadline.h"
#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/group.h"
#include "daemon/core/op.h"
#include "daemon/core/p2p.h"
#include "daemon/core/stream_gate.h"

size_t member_window_bytes(const struct engine_limits *limits, const struct tuning *tuning)
{
    return (size_t)LANES * limits->window_slots * tuning->chunk_bytes;
}

void member_attach(struct member *member, struct member_ops *ops, char *windows)
{
    const struct engine_limits *limits = &member->group->engine->limits;
    size_t bytes = member_window_bytes(limits, &member->group->roster->tuning) / LANES;
    member->ops = ops;
    for (size_t lane = 0; lane < LANES; lane++)
        pool_init(&member->windows[lane], windows + lane * bytes, limits->window_slots);
}

struct call_spec call_spec_of(const struct call *call)
{
    const struct roster *roster = call->member->group->roster;
    return (struct call_spec){call->shape, call->counts, roster->layout.size,
                              roster->flags & COLLD_REPRODUCIBLE, call->key != NULL};
}

static void complete(struct call *call)
{
    struct member *member = call->member;
    list_remove(&call->node);
    member->pending--;
    history_record(call);
    member->group->engine->told_client = true;
    member->ops->complete(member->ops, call);
    if (member->departure && !member->pending)
        group_settle(member->group);
}

void call_fail(struct call *call)
{
    call->outcome = (struct outcome){.status = (uint8_t)call->member->group->fault.status};
    complete(call);
}

void call_succeed(struct call *call, struct outcome outcome, uint64_t under_way_since)
{
    outcome.wait_ns = under_way_since - call->submitted;
    outcome.run_ns = call->member->group->engine->now - under_way_since;
    call->outcome = outcome;
    complete(call);
}

static void refuse_past_limit(struct call *call)
{
    struct text cause;
    describe_call(&cause, call);
    describe_rank(&cause, call->member->group, call->member->rank);
    text_add(&cause, " has more than %d calls in flight; wait for some before submitting more",
             CALLS_IN_FLIGHT_MAX);
    fault_raise(call->member->group, COLLD_ERR_LIMIT, &cause, SPARE_NONE);
}

static void arrive(struct call *call)
{
    if (call->member->group->fault.status)
        call_fail(call);
    else if (kind_is_p2p(call->shape.kind))
        p2p_submit(call);
    else
        op_submit(call);
}

void member_submit(struct member *member, struct call *call)
{
    struct group *group = member->group;
    bool p2p = kind_is_p2p(call->shape.kind);
    call->member = member;
    call->sequence = 0;
    if (!p2p)
        call->sequence = call->key ? member->keyed_made++ : member->ordered_made++;
    call->submitted = group->engine->now;
    call->under_way = call->waiting = false;
    member->last = (struct last_call){call->shape.kind, call->key, call->sequence, call->submitted};
    list_push(&member->calls, &call->node);
    deadline_arm(call);

    if (++member->pending > CALLS_IN_FLIGHT_MAX)
        refuse_past_limit(call);
    else if (group->departed_count)
        fault_check_call(call);

    if (group->fault.status || (!call->held && !member->lines.count) || !held_keep(call))
        arrive(call);
}

void member_ready(struct call *call)
{
    call->held = false;
    for (struct call *next; call && held_take(call, &next); call = next) {
        if (call->member->group->departed_count)
            fault_check_call(call); /* a send that waited here was passed over at the departure */
        arrive(call);
    }
}

void member_copy(struct member *member, struct client_copy *copy)
{
    if (list_empty(&member->copies))
        member->copies_moved = member->group->engine->now;
    list_push(&member->copies, &copy->node);
    member->group->engine->told_client = true;
    member->ops->copy(member->ops, copy);
}

bool member_copied(struct member *member, uint32_t count)
{
    member->copies_moved = member->group->engine->now;
    for (; count && !member->copies_abandoned; count--) {
        if (list_empty(&member->copies))
            return false;
        struct client_copy *copy = list_take(&member->copies, struct client_copy, node);
        copy->done(copy);
    }
    return true;
}

void member_abandon_copies(struct member *member)
{
    member->copies_abandoned = true;
    while (!list_empty(&member->copies)) {
        struct client_copy *copy = list_take(&member->copies, struct client_copy, node);
        copy->done(copy);
    }
}

void member_abort(struct member *member, const char *reason)
{
    struct text cause;
    describe_group(&cause, member->group);
    text_add(&cause, ": aborted by ");
    describe_rank(&cause, member->group, member->rank);
    if (*reason)
        text_add(&cause, ": %s", reason);
    fault_raise(member->group, COLLD_ERR_ABORTED, &cause, SPARE_NONE);
}

void member_fail_join(struct member *member, const char *reason)
{
    struct text cause;
    describe_group(&cause, member->group);
    text_add(&cause, ": ");
    describe_rank(&cause, member->group, member->rank);
    text_add(&cause, " could not finish joining: %s", reason);
    group_start(member->group);
    fault_raise(member->group, COLLD_ERR_LOST, &cause, SPARE_NONE);
}

void member_depart(struct member *member, enum departure how)
{
    member->departure = how;
    if (member->group->started)
        fault_member_departed(member);
    group_settle(member->group);
}
