#include "daemon/core/member.h"

#include "daemon/core/deadline.h"
#include "daemon/core/departure.h"
#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/group.h"
#include "daemon/core/journal.h"
#include "daemon/core/op.h"
#include "daemon/core/p2p.h"
#include "daemon/core/stream_gate.h"

size_t member_window_bytes(const struct engine *engine, const struct tuning *tuning)
{
    return window_bytes(&engine->executor, tuning);
}

static void ask_for_copy(struct window *window, const struct client_copy *copy)
{
    struct member *member = container_of(window, struct member, window);
    if (list_empty(&window->copies))
        member->copies_moved = member->group->engine->now;
    member->group->engine->told_client = true;
    member->ops->copy(member->ops, copy);
}

void member_attach(struct member *member, struct member_ops *ops, char *windows)
{
    member->ops = ops;
    member->window.ask = ask_for_copy;
    window_attach(&member->window, &member->group->workspace, windows);
}

static void refuse_past_limit(struct call *call)
{
    struct text cause;
    describe_call(&cause, call);
    describe_rank(&cause, call->member->group, call->member->rank);
    text_add(&cause, " has more than %d calls in flight; wait for some before submitting more",
             CALLS_IN_FLIGHT_MAX);
    fault_raise_on(call->member, COLLD_ERR_LIMIT, &cause);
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
    if (member->journal)
        journal_before_submit(call);
    call->sequence = 0;
    if (!p2p)
        call->sequence = call->key ? member->keyed_made++ : member->ordered_made++;
    call->submitted = group_time_ago(group, call->waited_ns);
    call->under_way = call->gated = false;
    member->last = (struct last_call){call->shape.kind, call->key, call->sequence, call->submitted};
    if (call->site)
        site_set(&member->last.site, call->site, strlen(call->site));
    call_enter(call);
    deadline_arm(call);

    fault_check_memory(group);
    if (member->pending > CALLS_IN_FLIGHT_MAX)
        refuse_past_limit(call);
    else if (group->departed_count)
        departure_check_call(call);

    if (group->fault.status || (!call->stream_busy && !member->gates.count) ||
        !stream_gate_keep(call))
        arrive(call);
}

void member_ready(struct call *call)
{
    call->stream_busy = false;
    for (struct call *next; call && stream_gate_take(call, &next); call = next) {
        if (call->member->group->departed_count)
            departure_check_call(
                call); /* a send that waited here was passed over at the departure */
        arrive(call);
    }
}

bool member_copied(struct member *member, uint32_t count)
{
    member->copies_moved = member->group->engine->now;
    return window_copied(&member->window, count);
}

void member_refuse(struct member *member, const char *why)
{
    struct text cause;
    describe_group(&cause, member->group);
    text_add(&cause, ": ");
    describe_rank(&cause, member->group, member->rank);
    text_add(&cause, " has too many calls in flight: %s", why);
    fault_raise_on(member, COLLD_ERR_LIMIT, &cause);
}

uint64_t member_stuck_for(const struct member *member, uint64_t now)
{
    uint64_t since = journal_stuck_since(member);
    if (!list_empty(&member->window.copies))
        since = min_u64(since, member->copies_moved);
    return now - min_u64(now, since);
}

void member_abort(struct member *member, const char *reason)
{
    struct text cause;
    describe_group(&cause, member->group);
    text_add(&cause, ": aborted by ");
    describe_rank(&cause, member->group, member->rank);
    if (*reason)
        text_add(&cause, ": %s", reason);
    fault_raise_on(member, COLLD_ERR_ABORTED, &cause);
}

void member_fail_join(struct member *member, const char *reason)
{
    struct text cause;
    describe_group(&cause, member->group);
    text_add(&cause, ": ");
    describe_rank(&cause, member->group, member->rank);
    text_add(&cause, " could not finish joining: %s", reason);
    group_start(member->group);
    fault_raise_on(member, COLLD_ERR_LOST, &cause);
}

void member_depart(struct member *member, enum departure how)
{
    member->departure = how;
    journal_depart(member);
    if (member->group->started)
        departure_announce(member);
    group_settle(member->group);
}
