#include "daemon/core/group.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/core/deadline.h"
#include "daemon/core/departure.h"
#include "daemon/core/fault.h"
#include "daemon/core/journal.h"
#include "daemon/core/op.h"
#include "daemon/core/p2p.h"
#include "daemon/core/stream_gate.h"

/* A daemon whose own ranks have gone still passes on the news of departures and faults, for as
 * long as any call may be running. */
static bool is_relay(const struct group *group)
{
    if (group_is_over(group))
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
            member->journal = NULL;
            ops->released(ops);
        }
        occupied |= member->ops != NULL;
    }
    if (occupied)
        return;
    ledger_finish(group);
    workspace_clear(&group->workspace);
    offload_release(group);
    if (!group->fault.sweep_due && !group_is_failing(group) && !is_relay(group))
        group_free(group);
}

/* Fails the calls that the group's fault does not spare. */
static void sweep(struct task *task)
{
    struct group *group = container_of(task, struct group, fault.sweep);
    group->fault.sweep_due = false;
    journal_sweep(group);
    uint64_t spared = op_sweep(group);
    spared += p2p_sweep(group);
    group->fault.spared_left = spared;
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        stream_gate_fail_all(&group->members[slot]);
    /* A stopped client must not hold the others' errors back. But its late copies could land in a
     * window that a spared operation is using, so while there is one, they are awaited. */
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        if (!spared || group->members[slot].departure)
            window_abandon(&group->members[slot].window);
    workspace_resume(&group->workspace);
    group_go_on_failing(group);
}

void group_go_on_failing(struct group *group)
{
    op_fail_some(group);
    p2p_fail_some(group);
    if (group_is_failing(group))
        deadline_wake_at(group, group->engine->now + 1);
    group_settle(group);
}

struct group *group_new(struct engine *engine, struct roster *roster)
{
    const struct layout *layout = &roster->layout;
    uint32_t count = layout_count(layout, roster->self);
    struct group *group = xcalloc(1, sizeof(*group) + count * sizeof(struct member));
    group->engine = engine;
    group->roster = roster_hold(roster);
    group->workspace = (struct workspace){&engine->executor, roster, fault_run_failed};
    group->settle.run = settle;
    group->fault.sweep.run = sweep;
    group->next_deadline = NEVER;
    group->peers = xcalloc(layout->hosts, sizeof(struct peer));
    group->ranks = xcalloc(layout->size, sizeof(struct rank_state));
    group->ordered_ceiling.calls = group->keyed_ceiling.calls = UINT64_MAX;
    overlay_init(&group->overlay, layout->hosts, roster->self);
    list_init(&group->rendezvous.ops);
    list_init(&group->rendezvous.spare_ops);
    list_init(&group->rendezvous.unpacked);
    list_init(&group->rendezvous.failed);
    list_init(&group->postings.all);
    list_init(&group->postings.failed);
    group->history = history_new(count, engine->now);
    group->member_count = count;
    for (uint32_t slot = 0; slot < count; slot++) {
        struct member *member = &group->members[slot];
        member->group = group;
        member->slot = slot;
        member->rank = layout_rank(layout, roster->self, slot);
        list_init(&member->calls);
        list_init(&member->window.copies);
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
        map_fini(&group->members[slot].gates);
    }
    history_retire(group);
    op_free_all(group);
    p2p_fini(group);
    offload_fini(group);
    workspace_clear(&group->workspace);
    list_remove(&group->node);
    map_remove(&group->engine->groups_by_id, &group->by_id);
    assert(!group->charged);
    roster_release(group->roster);
    free(group->peers);
    free(group->contacts);
    free(group->ranks);
    free(group->fault.cause);
    free(group->probe.report);
    free(group);
}

void group_start(struct group *group)
{
    if (group->started)
        return;
    group->started = true;
    peers_watch(group);
    departure_greet_partners(group);
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        if (group->members[slot].departure)
            departure_announce(&group->members[slot]);
    group_settle(group);
}
