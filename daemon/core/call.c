#include "daemon/core/group.h"
#include "daemon/exec/run.h"

struct call_spec call_spec_of(const struct call *call)
{
    const struct roster *roster = call->member->group->roster;
    return (struct call_spec){call->shape, call->counts, roster->layout.size,
                              roster->flags & COLLD_REPRODUCIBLE, call->key != NULL};
}

struct run_party call_party(struct call *call)
{
    return (struct run_party){call->party,           call->in, call->out, call->counts, call->bytes,
                              &call->member->window, call,     call->done};
}

static void complete(struct call *call)
{
    struct member *member = call->member;
    list_remove(&call->node);
    member->pending--;
    if (call->in_turn)
        member->turn_began = member->group->engine->now;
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
