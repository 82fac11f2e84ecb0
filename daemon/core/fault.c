#include "daemon/core/fault.h"

#include "daemon/base/log.h"
#include "daemon/core/describe.h"
#include "daemon/core/p2p.h"
#include "daemon/core/stream_gate.h"

#define NO_HOST UINT32_MAX
#define RANKS_NAMED_MAX 8

static void sweep(struct task *task)
{
    struct group *group = container_of(task, struct group, fault.sweep);
    group->fault.sweep_due = false;
    bool spared = rendezvous_sweep(group);
    spared |= p2p_sweep(group);
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        held_fail_all(&group->members[slot]);
    /* A stopped client must not hold the others' errors back. But its late copies could land in a
     * window that a spared operation is using, so while there is one, they are awaited. */
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        if (!spared || group->members[slot].departure)
            member_abandon_copies(&group->members[slot]);
    run_resume_lanes(group);
    group_settle(group);
}

void fault_sweep_soon(struct group *group)
{
    if (group->fault.sweep_due)
        return;
    group->fault.sweep_due = true;
    engine_defer(group->engine, &group->fault.sweep, sweep);
}

static void record_cause(struct group *group, colld_status status, const char *cause)
{
    struct fault *fault = &group->fault;
    history_note_fault(group);
    fault->status = status;
    fault->cause = xstrdup(cause);
    text_clean(fault->cause);
    if (group->started)
        log_warning("%s", fault->cause);
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct member_ops *ops = group->members[slot].ops;
        if (ops)
            ops->broken(ops, status, fault->cause);
    }
}

static void apply(struct group *group, colld_status status, const char *cause, struct spared spared,
                  uint32_t from)
{
    struct fault *fault = &group->fault;
    struct message_fault message = {.spared = spared};
    if (fault->status) {
        message.spared.ordered = min_u64(message.spared.ordered, fault->spared.ordered);
        if (spared.keyed != fault->spared.keyed)
            message.spared.keyed = 0;
        if (spared.sender != fault->spared.sender)
            message.spared.sender = -1;
        if (memcmp(&message.spared, &fault->spared, sizeof(spared)) == 0)
            return;
    } else {
        record_cause(group, status, cause);
    }
    fault->spared = message.spared;
    message.status = fault->status;
    struct iovec parts[] = {{0}, {&message, sizeof(message)}, {fault->cause, strlen(fault->cause)}};
    bool news_to_sender = memcmp(&message.spared, &spared, sizeof(spared)) != 0;
    if (group->started || from != NO_HOST)
        group_flood(group, news_to_sender ? NO_HOST : from, MESSAGE_FAULT, parts, COUNT_OF(parts));
    fault_sweep_soon(group);
}

void fault_raise(struct group *group, colld_status status, const struct text *cause,
                 struct spared spared)
{
    apply(group, status, cause->chars, spared, NO_HOST);
}

void fault_spare_nothing(struct group *group)
{
    apply(group, group->fault.status, group->fault.cause, SPARE_NONE, NO_HOST);
}

bool fault_on_message(struct group *group, uint32_t from, struct reader *reader)
{
    struct message_fault message;
    if (!reader_take(reader, &message, sizeof(message)) || message.status <= COLLD_PENDING ||
        message.status > UINT8_MAX)
        return false;
    struct text cause;
    text_set(&cause, "%.*s", (int)reader->left, reader->at);
    apply(group, message.status, cause.chars, message.spared, from);
    return true;
}

void fault_device(const struct call *call, const char *error)
{
    struct text cause;
    describe_call(&cause, call);
    text_add(&cause, "the daemon of ");
    describe_rank(&cause, call->member->group, call->member->rank);
    text_add(&cause, " failed: %s", error);
    fault_raise(call->member->group, COLLD_ERR_DEVICE, &cause, SPARE_NONE);
}

void fault_host_lost(struct group *group, uint32_t host, const char *reason)
{
    const struct roster *roster = group->roster;
    uint32_t count = layout_count(&roster->layout, host);
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ": lost ");
    for (uint32_t slot = 0; slot < count && slot < RANKS_NAMED_MAX; slot++) {
        text_add(&cause, "%s", slot ? ", " : "");
        describe_rank(&cause, group, layout_rank(&roster->layout, host, slot));
    }
    if (count > RANKS_NAMED_MAX)
        text_add(&cause, " and %u more", count - RANKS_NAMED_MAX);
    text_add(&cause, ": the link from %s to %s failed: %s", roster->hosts[roster->self].name,
             roster->hosts[host].data_address, reason);
    fault_raise(group, COLLD_ERR_LOST, &cause, SPARE_NONE);
}

static bool is_partner(const struct group *group, uint32_t host)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        if (group->overlay.stages[i].peer == host)
            return true;
    return false;
}

/* A partner matters even after its ranks have gone. Unless it said goodbye, its last messages may
 * be lost, and it may have broken the group with no way left to say so. */
void fault_link_lost(struct group *group, uint32_t host, const char *reason, bool said_goodbye)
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

static void describe_departure(struct text *cause, const struct group *group, uint32_t rank,
                               enum departure how)
{
    static const char *const verbs[] = {[DEPARTURE_LEFT] = "has left the group",
                                        [DEPARTURE_DIED] = "has died, or exited without leaving",
                                        [DEPARTURE_DROPPED] = "was dropped by its daemon",
                                        [DEPARTURE_STOPPED] =
                                            "is cut off, because its daemon was stopped"};
    describe_rank(cause, group, rank);
    text_add(cause, " %s", verbs[how]);
}

void fault_rank_needed(struct group *group, struct text *cause, uint32_t rank)
{
    if (group->fault.status)
        return;
    describe_departure(cause, group, rank, group->departures[rank]);
    fault_raise(group, COLLD_ERR_LOST, cause,
                (struct spared){group->ordered_ceiling.calls, group->keyed_ceiling.calls, rank});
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

void fault_check_call(const struct call *call)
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
    group_flood(group, from, MESSAGE_DEPART, parts, COUNT_OF(parts));

    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        list_each (node, &group->members[slot].calls) {
            const struct call *call = container_of(node, struct call, node);
            /* The receiver's daemon judges a send, as its acceptance may be on the way. */
            if (call->shape.kind != CALL_SEND)
                fault_check_call(call);
        }
    }
    p2p_check_gone(group);
    group_settle(group);
}

bool fault_on_depart(struct group *group, uint32_t from, struct reader *reader)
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

void fault_member_departed(struct member *member)
{
    struct group *group = member->group;
    if (member->pending) {
        struct text cause;
        describe_call(&cause, list_first(&member->calls, struct call, node));
        describe_departure(&cause, group, member->rank, member->departure);
        fault_raise(group, COLLD_ERR_LOST, &cause, completed_by(member));
        fault_sweep_soon(group);
    }
    note_departure(group,
                   (struct message_depart){member->ordered_made, member->keyed_made, member->rank,
                                           member->departure},
                   NO_HOST);
}
