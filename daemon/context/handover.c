#include "daemon/context/handover.h"

#include "daemon/forming/formation.h"
#include "daemon/forming/newcomer.h"

void context_find_obstacle(const struct context *context, struct obstacle *obstacle)
{
    const struct forming *forming = &context->forming;
    list_each (node, &forming->joins) {
        const struct join *join = container_of(node, struct join, node);
        if (!join->formed && !newcomer_waits(join) && obstacle_raise(obstacle, OBSTACLE_WAITING))
            text_set(&obstacle->what, "group \"%s\" is forming, and pid %u waits for it",
                     join->request.name, join->request.pid);
    }
    if (!list_empty(&forming->formations) && obstacle_raise(obstacle, OBSTACLE_WAITING))
        text_set(&obstacle->what, "group \"%s\" is forming, with this daemon as its coordinator",
                 list_first(&forming->formations, struct formation, node)->name);
}

/* ---- Saving ---- */

static Handover__Roster *save_roster(struct saving *saving, const struct roster *roster)
{
    const struct layout *layout = &roster->layout;
    PeerTuning tuning = peer_tuning_from(&roster->tuning);
    PeerRoster *message = saving_message(saving, &colld__peer__roster__descriptor);
    message->id = roster->id;
    message->name = (char *)roster->name;
    message->description = (char *)roster->description;
    message->global_ranks = roster->global_ranks;
    message->n_global_ranks = roster->global_ranks ? layout->size : 0;
    message->uid = roster->uid;
    message->flags = roster->flags;
    message->weight = roster->weight;
    message->slot = roster->slot;
    message->protocol = roster->tuning.protocol;
    message->labels_types = roster->labels_types;
    message->tuning = saving_copy(saving, &tuning, sizeof(tuning));
    for (uint32_t i = 0; i < layout->hosts; i++) {
        PeerHost host = peer_host_from(&roster->hosts[i]);
        SAVING_ADD(saving, message, hosts) = saving_copy(saving, &host, sizeof(host));
    }
    message->n_host_of = message->n_pids = message->n_tickets = layout->size;
    message->host_of = layout->host_of;
    message->pids = roster->pids;
    message->tickets = arena_alloc(&saving->arena, layout->size, sizeof(uint64_t));
    Handover__Roster *saved = SAVING_NEW(saving, roster);
    saved->roster = message;
    saved->self = roster->self;
    return saved;
}

static void save_engine(struct saving *saving, const struct engine *engine)
{
    list_each (node, &engine->groups) {
        const struct group *group = container_of(node, struct group, node);
        Handover__Group *saved = group_save(saving, group);
        saved->roster = save_roster(saving, group->roster);
        SAVING_ADD(saving, saving->state, groups) = saved;
        saving->state->workers_fixed |= group_layout(group)->hosts > 1;
    }
    list_each (node, &engine->retired) {
        const struct history *history = container_of(node, struct history, node);
        Handover__Retired *saved = retired_save(saving, history);
        saved->roster = save_roster(saving, history->roster);
        SAVING_ADD(saving, saving->state, retired) = saved;
    }
}

static void save_ledger(struct saving *saving, struct context *context)
{
    Handover__Counters *counters = saving->state->counters;
    struct ledger *ledger = &context->ledger;
    for (uint32_t i = 0; i < context->self->workers; i++) {
        worker_read_meter(&context->workers[i]);
        engine_collect(&context->workers[i].engine, ledger);
    }
    for (size_t i = 0; i < ledger->user_count; i++) {
        Handover__UserTotals *saved = SAVING_NEW(saving, user_totals);
        saved->uid = ledger->users[i]->uid;
        saved->calls = ledger->users[i]->calls;
        saved->bytes = ledger->users[i]->bytes;
        saved->worker_ns = ledger->users[i]->worker_ns;
        SAVING_ADD(saving, counters, users) = saved;
    }
    counters->groups_finished = ledger->finished;
    counters->groups_broken = ledger->broken;
    counters->n_groups_broken = LEDGER_CAUSES;
}

void context_save(struct saving *saving, struct context *context)
{
    Handover__Counters *counters = saving->state->counters;
    counters->started = context->started;
    counters->upgrades = context->upgrades;
    counters->calls = context_calls(context);
    counters->quota_refusals = context->quotas.refusals;
    counters->tickets = context->forming.tickets;
    counters->slots = context->forming.slots;
    saving->state->cordon = context->cordon.note.chars;
    save_ledger(saving, context);
    for (uint32_t i = 0; i < context->self->workers; i++)
        save_engine(saving, &context->workers[i].engine);
}

/* ---- Restoring ---- */

static struct roster *restore_roster(const struct context *context, const Handover__Roster *saved,
                                     struct text *why)
{
    struct roster *roster = roster_from(saved->roster, saved->self);
    if (roster)
        roster->hosts[roster->self].workers = context->self->workers;
    else
        text_set(why, "it cannot take part in group \"%s\", which speaks protocol %u",
                 saved->roster->name, saved->roster->protocol);
    return roster;
}

static struct engine *engine_for(const struct context *context, const struct roster *roster)
{
    return &context->workers[roster_worker(roster, roster->self, 0)].engine;
}

static void restore_ledger(struct ledger *ledger, const Handover__Counters *counters)
{
    for (size_t i = 0; i < counters->n_users; i++) {
        struct user_totals *user = ledger_user(ledger, counters->users[i]->uid);
        user->calls += counters->users[i]->calls;
        user->bytes += counters->users[i]->bytes;
        user->worker_ns += counters->users[i]->worker_ns;
    }
    ledger->finished = counters->groups_finished;
    for (size_t cause = 0; cause < counters->n_groups_broken && cause < LEDGER_CAUSES; cause++)
        ledger->broken[cause] = counters->groups_broken[cause];
}

bool context_restore(struct context *context, const Handover__State *state, struct text *why)
{
    const Handover__Counters *counters = state->counters;
    context->started = counters->started;
    context->upgrades = counters->upgrades;
    context->workers[0].calls = counters->calls;
    context->quotas.refusals = counters->quota_refusals;
    context->forming.tickets = counters->tickets;
    context->forming.slots = counters->slots;
    restore_ledger(&context->ledger, counters);
    context->reserve.restoring = true;
    context->cordon.note = (struct text){0};
    for (size_t i = 0; i < state->n_groups; i++) {
        struct roster *roster = restore_roster(context, state->groups[i]->roster, why);
        if (!roster)
            return false;
        group_restore(engine_for(context, roster), roster, state->groups[i]);
        roster_release(roster);
    }
    for (size_t i = 0; i < state->n_retired; i++) {
        struct roster *roster = restore_roster(context, state->retired[i]->roster, why);
        if (!roster)
            return false;
        retired_restore(engine_for(context, roster), roster, state->retired[i]);
        roster_release(roster);
    }
    for (uint32_t i = 0; i < context->self->workers; i++) {
        context->workers[i].engine.now = state->now;
        engine_hold(&context->workers[i].engine, HOLD_ALL);
    }
    return true;
}

struct group *context_find_group(const struct context *context, uint64_t id)
{
    struct group *group = NULL;
    for (uint32_t i = 0; !group && i < context->self->workers; i++)
        group = engine_find(&context->workers[i].engine, id);
    return group;
}

bool context_restore_calls(struct context *context, const Handover__State *state, struct text *why)
{
    for (size_t i = 0; i < state->n_groups; i++) {
        const Handover__Group *saved = state->groups[i];
        if (!group_restore_calls(context_find_group(context, saved->roster->roster->id), saved,
                                 why))
            return false;
    }
    return true;
}

void context_resume(struct context *context, const Handover__State *state)
{
    context->reserve.restoring = false;
    text_set(&context->cordon.note, "%s", state->cordon);
}
