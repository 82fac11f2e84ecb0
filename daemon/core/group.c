#include "daemon/core/group.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/core/fault.h"
#include "daemon/core/op.h"
#include "daemon/core/p2p.h"

struct group *group_new(struct engine *engine, struct roster *roster)
{
    const struct layout *layout = &roster->layout;
    uint32_t count = layout_count(layout, roster->self);
    struct group *group = xcalloc(1, sizeof(*group) + count * sizeof(struct member));
    group->engine = engine;
    group->roster = roster_hold(roster);
    group->next_deadline = NEVER;
    group->peers = xcalloc(layout->hosts, sizeof(struct peer));
    group->departures = xcalloc(layout->size, 1);
    group->ordered_ceiling.calls = group->keyed_ceiling.calls = UINT64_MAX;
    overlay_init(&group->overlay, layout->hosts, roster->self);
    list_init(&group->rendezvous.ops);
    list_init(&group->rendezvous.spare_ops);
    list_init(&group->rendezvous.unpacked);
    list_init(&group->postings.all);
    group->history = history_new(count, engine->now);
    group->member_count = count;
    for (uint32_t slot = 0; slot < count; slot++) {
        struct member *member = &group->members[slot];
        member->group = group;
        member->slot = slot;
        member->rank = layout_rank(layout, roster->self, slot);
        list_init(&member->calls);
        list_init(&member->copies);
        list_init(&member->outbox);
    }
    list_push(&engine->groups, &group->node);
    map_insert(&engine->groups_by_id, &group->by_id, roster->id);
    return group;
}

void group_free(struct group *group)
{
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        assert(!group->members[slot].ops);
        map_fini(&group->members[slot].lines);
    }
    history_retire(group);
    rendezvous_fini(group);
    p2p_fini(group);
    handoff_fini(group);
    program_cache_fini(&group->programs);
    run_free_lanes(group);
    list_remove(&group->node);
    map_remove(&group->engine->groups_by_id, &group->by_id);
    roster_release(group->roster);
    free(group->peers);
    free(group->contacts);
    free(group->departures);
    free(group->fault.cause);
    free(group->probe.sentence);
    free(group);
}

struct route group_route(const struct group *group, uint32_t host, uint32_t index)
{
    const struct roster *roster = group->roster;
    uint32_t channel = index == LINK_INDEX_MESSAGES ? 0 : index - 1;
    return (struct route){&roster->hosts[host], roster_worker(roster, roster->self, channel),
                          roster_worker(roster, host, channel), index};
}

static void add_contact(struct group *group, uint32_t host)
{
    if (group->peers[host].contacted)
        return;
    group->peers[host].contacted = true;
    group->contacts = xreserve(group->contacts, &group->contact_capacity, group->contact_count + 1,
                               sizeof(uint32_t));
    group->contacts[group->contact_count++] = host;
}

void group_start(struct group *group)
{
    if (group->started)
        return;
    group->started = true;
    struct network *network = group->engine->network;
    for (uint32_t i = 0; i < group->overlay.count; i++) {
        uint32_t host = group->overlay.stages[i].peer;
        struct route route = group_route(group, host, LINK_INDEX_MESSAGES);
        add_contact(group, host);
        network->watch(network, &route);
    }
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        if (group->members[slot].departure)
            fault_member_departed(&group->members[slot]);
    group_settle(group);
}

void group_send(struct group *group, uint32_t host, enum message_kind kind, struct iovec *parts,
                size_t count)
{
    if (group->peers[host].gone)
        return;
    add_contact(group, host);
    struct message_header header = {group->roster->id, kind, group->roster->self};
    struct route route = group_route(group, host, LINK_INDEX_MESSAGES);
    parts[0] = (struct iovec){&header, sizeof(header)};
    group->engine->network->post(group->engine->network, &route, parts, count);
    parts[0] = (struct iovec){0};
}

void group_pass_down(struct group *group, enum message_kind kind, struct iovec *parts, size_t count)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        if (group->overlay.stages[i].announces)
            group_send(group, group->overlay.stages[i].peer, kind, parts, count);
}

void group_flood(struct group *group, uint32_t except, enum message_kind kind, struct iovec *parts,
                 size_t count)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        add_contact(group, group->overlay.stages[i].peer);
    for (size_t i = 0; i < group->contact_count; i++)
        if (group->contacts[i] != except)
            group_send(group, group->contacts[i], kind, parts, count);
}

/* A daemon whose own ranks have gone still passes on the news of departures and faults, for as
 * long as any call may be running. */
static bool is_relay(const struct group *group)
{
    const struct spared *spared = &group->fault.spared;
    bool over = group->fault.status && !spared->ordered && !spared->keyed && spared->sender < 0;
    if (over || group->departed_count == group_layout(group)->size)
        return false;
    for (size_t i = 0; i < group->contact_count; i++)
        if (!group->peers[group->contacts[i]].gone)
            return true;
    return !group->started;
}

static void settle(struct task *task)
{
    struct group *group = container_of(task, struct group, settle);
    bool occupied = false;
    group->settle_due = false;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct member *member = &group->members[slot];
        struct member_ops *ops = member->ops;
        if (ops && member->departure && !member->pending) {
            member->ops = NULL;
            ops->released(ops);
        }
        occupied |= member->ops != NULL;
    }
    if (!occupied && !group->fault.sweep_due && !is_relay(group))
        group_free(group);
}

void group_settle(struct group *group)
{
    if (group->settle_due)
        return;
    group->settle_due = true;
    engine_defer(group->engine, &group->settle, settle);
}
