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

uint16_t call_site_bytes(const struct call *call)
{
    bool told = call->site && call->member->group->roster->tuning.protocol >= 2;
    return told ? (uint16_t)strlen(call->site) : 0;
}

static size_t counts_bytes(const struct call *call)
{
    size_t size = group_layout(call->member->group)->size;
    return call->counts ? kind_count_arrays(call->shape.kind) * size * sizeof(uint64_t) : 0;
}

/* The rank at the other end of a send or a receive, or NULL. */
static struct rank_state *other_end(const struct call *call)
{
    bool named = kind_is_p2p(call->shape.kind) && call->shape.root != COLLD_ANY_RANK;
    return named ? &call->member->group->ranks[call->shape.root] : NULL;
}

void call_enter(struct call *call)
{
    struct member *member = call->member;
    struct rank_state *other = other_end(call);
    list_push(&member->calls, &call->node);
    member->pending++;
    member->group->charged += counts_bytes(call);
    if (other)
        other->awaited++;
}

static void complete(struct call *call)
{
    struct member *member = call->member;
    struct rank_state *other = other_end(call);
    list_remove(&call->node);
    member->pending--;
    if (call->in_turn)
        member->turn_began = member->group->engine->now;
    member->group->charged -= counts_bytes(call);
    if (other)
        other->awaited--;
    if (member->group->probe.call == call)
        member->group->probe.call = NULL;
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
