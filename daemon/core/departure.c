#include "daemon/core/departure.h"

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/p2p.h"

static bool is_partner(const struct group *group, uint32_t host)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        if (group->overlay.stages[i].peer == host)
            return true;
    return false;
}

/* A partner matters even after its ranks have gone. Unless it said goodbye, its last messages may
 * be lost, and it may have broken the group with no way left to say so. */
void departure_link_lost(struct group *group, uint32_t host, const char *reason, bool said_goodbye)
{
    struct peer *peer = &group->peers[host];
    if (peer->gone)
        return;
    peer->gone = true;
    if (peer->departed < layout_count(group_layout(group), host) ||
        (!said_goodbye && is_partner(group, host)))
        fault_host_lost(group, host, reason);
    else
        p2p_check_gone(group);
    group_settle(group);
}

static bool has_sent_to_itself(const struct member *member, uint64_t tag)
{
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (call->shape.kind == CALL_SEND && call->shape.root == (int32_t)member->rank &&
            call->tag == tag && !call->under_way)
            return true;
    }
    return false;
}

/* The rank that has gone and that the call needs, or -1. */
static int64_t needed_rank(const struct call *call)
{
    const struct group *group = call->member->group;
    uint32_t size = group_layout(group)->size;
    int32_t peer = call->shape.root;
    if (!kind_is_p2p(call->shape.kind)) {
        const struct ceiling *ceiling = call->key ? &group->keyed_ceiling : &group->ordered_ceiling;
        /* Keyed calls come in any order, but each rank has made all that the departed one did. */
        uint64_t made = call->key ? call->member->keyed_made : call->sequence + 1;
        return made > ceiling->calls ? (int64_t)ceiling->rank : -1;
    }
    if (peer != COLLD_ANY_RANK)
        return group->departures[peer] ? peer : -1;
    if (group->departed_count < size - 1 || has_sent_to_itself(call->member, call->tag))
        return -1;
    return group->ordered_ceiling.rank;
}

void departure_check_call(const struct call *call)
{
    int64_t rank = call->under_way ? -1 : needed_rank(call);
    if (rank < 0 || call->member->group->fault.status)
        return;
    struct text cause;
    describe_call(&cause, call);
    fault_rank_needed(call->member->group, &cause, (uint32_t)rank);
}

static void lower_ceiling(struct ceiling *ceiling, uint64_t calls, uint32_t rank)
{
    if (calls < ceiling->calls)
        *ceiling = (struct ceiling){calls, rank};
}

static void note_departure(struct group *group, struct message_depart message, uint32_t from)
{
    if (group->departures[message.rank])
        return;
    group->departures[message.rank] = (uint8_t)message.how;
    group->departed_count++;
    group->peers[group_layout(group)->host_of[message.rank]].departed++;
    lower_ceiling(&group->ordered_ceiling, message.ordered, message.rank);
    lower_ceiling(&group->keyed_ceiling, message.keyed, message.rank);
    struct iovec parts[] = {{0}, {&message, sizeof(message)}};
    peers_flood(group, from, MESSAGE_DEPART, parts, COUNT_OF(parts));

    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        list_each (node, &group->members[slot].calls) {
            const struct call *call = container_of(node, struct call, node);
            /* The receiver's daemon judges a send, as its acceptance may be on the way. */
            if (call->shape.kind != CALL_SEND)
                departure_check_call(call);
        }
    }
    p2p_check_gone(group);
    group_settle(group);
}

bool departure_on_message(struct group *group, uint32_t from, struct reader *reader)
{
    struct message_depart message;
    if (!reader_take(reader, &message, sizeof(message)) ||
        message.rank >= group_layout(group)->size || message.how < DEPARTURE_LEFT ||
        message.how > DEPARTURE_STOPPED || message.ordered == UINT64_MAX ||
        message.keyed == UINT64_MAX)
        return false;
    if (!group_local(group, message.rank))
        note_departure(group, message, from);
    return true;
}

/* What a rank has completed needs it no longer. */
static struct spared completed_by(const struct member *member)
{
    struct spared spared = {member->ordered_made, member->keyed_made, member->rank};
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (kind_is_p2p(call->shape.kind))
            spared.sender = -1;
        else if (call->key)
            spared.keyed = 0;
        else
            spared.ordered = min_u64(spared.ordered, call->sequence);
    }
    return spared;
}

void departure_announce(struct member *member)
{
    struct group *group = member->group;
    if (member->pending) {
        struct text cause;
        describe_call(&cause, list_first(&member->calls, struct call, node));
        describe_departure(&cause, group, member->rank, member->departure);
        fault_raise(group, COLLD_ERR_LOST, &cause, completed_by(member));
        group_sweep(group);
    }
    note_departure(group,
                   (struct message_depart){member->ordered_made, member->keyed_made, member->rank,
                                           member->departure},
                   NO_HOST);
}
