#include "daemon/core/departure.h"

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/p2p.h"
#include "daemon/core/stream_gate.h"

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
        return group->ranks[peer].departure ? peer : -1;
    if (group->departed_count < size - 1 || p2p_has_sent_to_itself(call->member, call->tag) ||
        stream_gate_has_send(call->member, call->tag))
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

static bool lower_ceiling(struct ceiling *ceiling, uint64_t calls, uint32_t rank)
{
    if (calls >= ceiling->calls)
        return false;
    *ceiling = (struct ceiling){calls, rank};
    return true;
}

static void check_calls(struct group *group)
{
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        list_each (node, &group->members[slot].calls) {
            const struct call *call = container_of(node, struct call, node);
            /* The receiver's daemon judges a send, as its acceptance may be on the way. */
            if (call->shape.kind != CALL_SEND)
                departure_check_call(call);
        }
    }
    p2p_check_gone(group, NULL);
}

static void note_departure(struct group *group, struct message_depart message, uint32_t from)
{
    struct rank_state *rank = &group->ranks[message.rank];
    if (rank->departure)
        return;
    *rank = (struct rank_state){message.ordered, message.keyed, message.how, rank->awaited};
    group->departed_count++;
    group->peers[group_layout(group)->host_of[message.rank]].departed++;
    struct iovec parts[] = {{0}, {&message, sizeof(message)}};
    peers_flood(group, from, MESSAGE_DEPART, parts, COUNT_OF(parts));

    /* Most departures concern no call, and to look at all calls for each would be quadratic. */
    bool matters = rank->awaited || group->departed_count >= group_layout(group)->size - 1;
    matters |= lower_ceiling(&group->ordered_ceiling, message.ordered, message.rank);
    matters |= lower_ceiling(&group->keyed_ceiling, message.keyed, message.rank);
    if (matters && !group->fault.status)
        check_calls(group);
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
        fault_blame(group, member->rank);
        fault_raise(group, COLLD_ERR_LOST, &cause, completed_by(member));
        group_sweep(group);
    }
    note_departure(group,
                   (struct message_depart){member->ordered_made, member->keyed_made, member->rank,
                                           member->departure},
                   NO_HOST);
}

/* ---- Hosts that go ---- */

static bool is_partner(const struct group *group, uint32_t host)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        if (group->overlay.stages[i].peer == host)
            return true;
    return false;
}

static bool carries_news(const struct group *group, uint32_t host)
{
    return group->peers[host].adopted || is_partner(group, host);
}

/* Only in protocol 2. */
static void post_fault(struct engine *engine, const struct route *route,
                       struct message_header header, struct message_fault fault,
                       const struct history *history, char *cause)
{
    struct network *network = engine->executor.network;
    fault.culprits = history->culprits.count;
    struct iovec parts[] = {{&header, sizeof(header)},
                            {&fault, sizeof(fault)},
                            {(void *)history->culprits.ranks, fault.culprits * sizeof(uint16_t)},
                            {cause, strlen(cause)}};
    network->post(network, route, parts, COUNT_OF(parts));
}

/* Even if it counts as gone: its last link has failed, but it may have opened another. */
static void repeat_fault(struct group *group, uint32_t host)
{
    const struct fault *fault = &group->fault;
    struct route route = route_to(group->roster, host, LINK_INDEX_MESSAGES);
    if (fault->status)
        post_fault(group->engine, &route,
                   (struct message_header){group->roster->id, MESSAGE_FAULT, group->roster->self},
                   (struct message_fault){fault->spared, fault->status}, group->history,
                   fault->cause);
}

static void ask_for_news(struct group *group, uint32_t host)
{
    const struct roster *roster = group->roster;
    struct message_adopt message = {host, roster_worker(roster, roster->self, 0),
                                    roster_worker(roster, host, 0)};
    struct iovec parts[] = {{0}, {&message, sizeof(message)}};
    peers_send(group, host, MESSAGE_ADOPT, parts, COUNT_OF(parts));
}

void departure_greet_partners(struct group *group)
{
    for (uint32_t i = 0; group->roster->tuning.protocol >= 2 && i < group->overlay.count; i++)
        if (group->overlay.stages[i].receives)
            ask_for_news(group, group->overlay.stages[i].peer);
}

/* From now on the host gets all news, and first what it may have missed. */
static void adopt(struct group *group, uint32_t host)
{
    group->peers[host].adopted = true;
    peers_add_contact(group, host);
    if (!group->peers[host].gone)
        repeat_fault(group, host);
    for (uint32_t rank = 0; rank < group_layout(group)->size; rank++) {
        const struct rank_state *state = &group->ranks[rank];
        struct message_depart message = {state->ordered, state->keyed, rank, state->departure};
        struct iovec parts[] = {{0}, {&message, sizeof(message)}};
        if (state->departure)
            peers_send(group, host, MESSAGE_DEPART, parts, COUNT_OF(parts));
    }
}

static void bypass(struct group *group, uint32_t gone)
{
    const struct roster *roster = group->roster;
    struct overlay theirs;
    overlay_init(&theirs, roster->layout.hosts, gone);
    group->peers[gone].bypassed = true;
    for (uint32_t i = 0; i < theirs.count; i++) {
        uint32_t host = theirs.stages[i].peer;
        if (host == roster->self || carries_news(group, host))
            continue;
        adopt(group, host);
        ask_for_news(group, host);
    }
}

/* A host that is adopted may be gone already, and is then bypassed in its turn. */
static void bypass_all_gone(struct group *group)
{
    for (bool again = true; again;) {
        again = false;
        for (size_t i = 0; i < group->contact_count; i++) {
            uint32_t host = group->contacts[i];
            if (group->peers[host].gone && !group->peers[host].bypassed &&
                carries_news(group, host)) {
                bypass(group, host);
                again = true;
            }
        }
    }
}

/* An adopted host that cannot be reached may well have stopped cleanly, with its news lost. So only
 * the calls that need its ranks fail. */
static void presume_departed(struct group *group, uint32_t host)
{
    const struct layout *layout = group_layout(group);
    for (uint32_t slot = 0; slot < layout_count(layout, host); slot++)
        note_departure(group,
                       (struct message_depart){group->ordered_ceiling.calls,
                                               group->keyed_ceiling.calls,
                                               layout_rank(layout, host, slot), DEPARTURE_STOPPED},
                       NO_HOST);
}

/* A partner matters even after its ranks have gone. Unless it said goodbye, its last messages may
 * be lost, and it may have broken the group with no way left to say so. */
void departure_link_lost(struct group *group, uint32_t host, const char *reason, bool said_goodbye)
{
    struct peer *peer = &group->peers[host];
    if (peer->gone)
        return;
    peer->gone = true;
    if (peer->adopted && !peer->exchanged && group->departed_count)
        presume_departed(group, host);
    if (peer->departed < layout_count(group_layout(group), host) ||
        (!said_goodbye && is_partner(group, host))) {
        fault_host_lost(group, host, reason);
    } else {
        struct text failure = {0};
        describe_link_failure(&failure, group, host, reason);
        p2p_check_gone(group, said_goodbye ? NULL : failure.chars);
    }
    if (group->roster->tuning.protocol >= 2 && !group_is_over(group))
        bypass_all_gone(group);
    group_settle(group);
}

bool departure_on_adopt(struct group *group, uint32_t from, struct reader *reader)
{
    (void)reader;
    if (!carries_news(group, from))
        adopt(group, from);
    else
        repeat_fault(group, from);
    return true;
}

bool departure_refuse_adoption(struct engine *engine, uint64_t daemon, uint64_t group,
                               struct reader *reader)
{
    struct message_adopt adoption;
    if (!reader_take(reader, &adoption, sizeof(adoption)) || adoption.from_worker >= WORKERS_MAX)
        return false;
    struct network *network = engine->executor.network;
    struct route route = {&(struct host){.id = daemon}, adoption.to_worker, adoption.from_worker,
                          LINK_INDEX_MESSAGES};
    struct message_header header = {group, MESSAGE_FAULT, adoption.to};
    const struct history *history = history_find_retired(engine, group);
    if (history)
        post_fault(engine, &route, header, (struct message_fault){SPARE_NONE, history->status},
                   history, history->cause);
    header.kind = MESSAGE_ENDED;
    network->post(network, &route, &(struct iovec){&header, sizeof(header)}, 1);
    return true;
}

/* A group ends when all its ranks have gone, or when it breaks. */
bool departure_on_ended(struct group *group, uint32_t from, struct reader *reader)
{
    (void)reader;
    if (group->ended)
        return true;
    if (group->peers[group->roster->self].departed < group->member_count) {
        struct text cause;
        describe_group(&cause, group);
        text_add(&cause, ": it has broken on %s, and the cause was lost when a daemon stopped",
                 group->roster->hosts[from].name);
        fault_raise(group, COLLD_ERR_LOST, &cause, SPARE_NONE);
    }
    struct iovec parts[] = {{0}};
    peers_flood(group, from, MESSAGE_ENDED, parts, COUNT_OF(parts));
    group->ended = true;
    group_settle(group);
    return true;
}
