/* What stands in the way of handing a group over, and the group itself without its calls. */
#include "daemon/core/handover.h"

#include "daemon/core/describe.h"
#include "daemon/core/posting.h"

/* A client that has sat on a copy for this long is not about to carry it out. */
#define COPY_PATIENCE (100 * MILLISECOND)

void engine_hold(struct engine *engine, enum hold hold)
{
    bool eases = hold < engine->executor.hold;
    engine->executor.hold = hold;
    if (eases)
        list_each (node, &engine->groups)
            workspace_resume(&container_of(node, struct group, node)->workspace);
}

static void blame_call(struct obstacle *obstacle, enum obstacle_kind kind, const struct call *call,
                       const char *what)
{
    if (!obstacle_raise(obstacle, kind))
        return;
    describe_call(&obstacle->what, call);
    text_add(&obstacle->what, "%s", what);
}

static void blame_member(struct obstacle *obstacle, const struct member *member, const char *what)
{
    if (!obstacle_raise(obstacle, OBSTACLE_WAITING))
        return;
    describe_group(&obstacle->what, member->group);
    text_add(&obstacle->what, ": ");
    describe_rank(&obstacle->what, member->group, member->rank);
    text_add(&obstacle->what, " %s", what);
}

static void check_members(const struct group *group, struct obstacle *obstacle)
{
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        const struct member *member = &group->members[slot];
        if (member->ops && member->departure)
            blame_member(obstacle, member, "has gone, and its last calls have yet to end");
        if (!list_empty(&member->window.copies) &&
            group->engine->now >= member->copies_moved + COPY_PATIENCE)
            blame_member(obstacle, member, "has stopped midway through copying its data");
    }
}

static void check_op(const struct op *op, struct obstacle *obstacle)
{
    bool runs = op->state == OP_OFFLOADED || run_has_begun(&op->run);
    if (op->state == OP_DISPUTED)
        blame_call(obstacle, OBSTACLE_WAITING, op->first, "its ranks disagree");
    else if (op->state == OP_RUNNING_AHEAD && run_can_restart(&op->run))
        return;
    else if (op->state == OP_RUNNING_AHEAD && op->run.irreversible)
        blame_call(obstacle, OBSTACLE_WAITING, op->first,
                   "it has begun to move data, and waits for a rank on another host to call");
    else if (runs)
        blame_call(obstacle, OBSTACLE_RUNNING, op->first, "it is still running");
    else if (op->offloaded)
        blame_call(obstacle, OBSTACLE_WAITING, op->first, "it waits to run on NCCL");
}

static void check_group(const struct group *group, struct obstacle *obstacle)
{
    /* The other hosts' communicators would go on without this one's. */
    if (group_layout(group)->hosts > 1 && (group->offload.used || group->offload.has_id) &&
        !group_is_over(group) && obstacle_raise(obstacle, OBSTACLE_LASTING)) {
        describe_group(&obstacle->what, group);
        text_add(&obstacle->what, " has run calls on NCCL across hosts, whose connections end with "
                                  "the binary that made them");
    }
    if (group_layout(group)->hosts > 1 && group->roster->tuning.protocol < 2 &&
        obstacle_raise(obstacle, OBSTACLE_LASTING)) {
        describe_group(&obstacle->what, group);
        text_add(&obstacle->what, " has a daemon of an older release, whose links cannot resume");
    }
    if (group->probe.call)
        blame_call(obstacle, OBSTACLE_WAITING, group->probe.call, "it has just timed out");
    if (group_is_failing(group) && obstacle_raise(obstacle, OBSTACLE_RUNNING))
        text_set(&obstacle->what, "the calls of a broken group are still ending");
    check_members(group, obstacle);
    list_each (node, &group->rendezvous.ops)
        check_op(container_of(node, struct op, node), obstacle);
    list_each (node, &group->postings.all) {
        const struct posting *posting = container_of(node, struct posting, node);
        if (run_has_begun(&posting->run))
            blame_call(obstacle, OBSTACLE_RUNNING, posting->send ?: posting->receive,
                       "it is still running");
    }
}

void engine_find_obstacle(const struct engine *engine, struct obstacle *obstacle)
{
    list_each (node, &engine->groups)
        check_group(container_of(node, struct group, node), obstacle);
    if (engine->executor.tasks.first && obstacle_raise(obstacle, OBSTACLE_RUNNING))
        text_set(&obstacle->what, "a worker is busy");
}

/* ---- Saving ---- */

static Handover__Fault *save_fault(struct saving *saving, const struct fault *fault)
{
    Handover__Fault *saved = SAVING_NEW(saving, fault);
    saved->status = fault->status;
    saved->cause = fault->cause;
    saved->spared_ordered = fault->spared.ordered;
    saved->spared_keyed = fault->spared.keyed;
    saved->spared_sender = fault->spared.sender;
    saved->spared_left = fault->spared_left;
    return saved;
}

static Handover__Peer *save_peer(struct saving *saving, const struct peer *peer)
{
    Handover__Peer *saved = SAVING_NEW(saving, peer);
    saved->gone = peer->gone;
    saved->exchanged = peer->exchanged;
    saved->adopted = peer->adopted;
    saved->bypassed = peer->bypassed;
    saved->probes = peer->probes;
    saved->eager_bytes = peer->eager_bytes;
    return saved;
}

static Handover__Departure *save_departure(struct saving *saving, const struct group *group,
                                           uint32_t rank)
{
    Handover__Departure *saved = SAVING_NEW(saving, departure);
    saved->rank = rank;
    saved->how = group->ranks[rank].departure;
    saved->ordered = group->ranks[rank].ordered;
    saved->keyed = group->ranks[rank].keyed;
    return saved;
}

static Handover__Member *save_member(struct saving *saving, const struct member *member)
{
    Handover__Member *saved = SAVING_NEW(saving, member);
    saved->departure = member->departure;
    saved->ordered_made = member->ordered_made;
    saved->keyed_made = member->keyed_made;
    saved->last = last_call_save(saving, &member->last);
    saved->turn_began = member->turn_began;
    saved->window_abandoned = member->window.abandoned;
    return saved;
}

Handover__Group *group_save(struct saving *saving, const struct group *group)
{
    const struct layout *layout = group_layout(group);
    Handover__Group *saved = SAVING_NEW(saving, group);
    saved->started = group->started;
    saved->ended = group->ended;
    saved->fault = group->fault.status ? save_fault(saving, &group->fault) : NULL;
    saved->history = history_save(saving, group->history, group->member_count);
    for (uint32_t host = 0; host < layout->hosts; host++)
        SAVING_ADD(saving, saved, peers) = save_peer(saving, &group->peers[host]);
    saved->contacts = group->contacts;
    saved->n_contacts = group->contact_count;
    for (uint32_t rank = 0; group->departed_count && rank < layout->size; rank++)
        if (group->ranks[rank].departure)
            SAVING_ADD(saving, saved, departures) = save_departure(saving, group, rank);
    saved->ordered_ceiling_rank = group->ordered_ceiling.rank;
    saved->keyed_ceiling_rank = group->keyed_ceiling.rank;
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        SAVING_ADD(saving, saved, members) = save_member(saving, &group->members[slot]);
    calls_save(saving, group, saved);
    return saved;
}

/* ---- Restoring ---- */

static void restore_fault(struct fault *fault, const Handover__Fault *saved)
{
    fault->status = saved->status;
    fault->cause = xstrdup(saved->cause);
    fault->spared =
        (struct spared){saved->spared_ordered, saved->spared_keyed, saved->spared_sender};
    fault->spared_left = saved->spared_left;
}

static void restore_peers(struct group *group, const Handover__Group *saved)
{
    for (size_t host = 0; host < saved->n_peers; host++) {
        const Handover__Peer *peer = saved->peers[host];
        group->peers[host] = (struct peer){.gone = peer->gone,
                                           .exchanged = peer->exchanged,
                                           .adopted = peer->adopted,
                                           .bypassed = peer->bypassed,
                                           .probes = peer->probes,
                                           .eager_bytes = peer->eager_bytes};
    }
    for (size_t i = 0; i < saved->n_contacts; i++)
        peers_add_contact(group, saved->contacts[i]);
}

static void restore_departures(struct group *group, const Handover__Group *saved)
{
    struct ceiling *ordered = &group->ordered_ceiling;
    struct ceiling *keyed = &group->keyed_ceiling;
    for (size_t i = 0; i < saved->n_departures; i++) {
        const Handover__Departure *gone = saved->departures[i];
        group->ranks[gone->rank] = (struct rank_state){gone->ordered, gone->keyed, gone->how};
        group->departed_count++;
        group->peers[group_layout(group)->host_of[gone->rank]].departed++;
        ordered->calls = min_u64(ordered->calls, gone->ordered);
        keyed->calls = min_u64(keyed->calls, gone->keyed);
    }
    ordered->rank = saved->ordered_ceiling_rank;
    keyed->rank = saved->keyed_ceiling_rank;
}

static void restore_member(struct member *member, const Handover__Member *saved)
{
    member->departure = saved->departure;
    member->ordered_made = saved->ordered_made;
    member->keyed_made = saved->keyed_made;
    member->last = last_call_restore(saved->last);
    member->turn_began = saved->turn_began;
    member->window.abandoned = saved->window_abandoned;
}

struct group *group_restore(struct engine *engine, struct roster *roster,
                            const Handover__Group *saved)
{
    struct group *group = group_new(engine, roster);
    group->started = saved->started;
    group->ended = saved->ended;
    if (saved->fault)
        restore_fault(&group->fault, saved->fault);
    history_restore(group->history, saved->history);
    restore_peers(group, saved);
    restore_departures(group, saved);
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        restore_member(&group->members[slot], saved->members[slot]);
    return group;
}
