#include "tests/sim/upgrade.h"

#include "daemon/core/handover.h"

static void take_turn(void *subject)
{
    (void)subject;
}

static void set_hold(struct sim_upgrade *upgrade, enum hold hold)
{
    struct sim_host *host = upgrade->host;
    upgrade->hold = hold;
    for (struct sim_worker *worker = host->workers; worker < host->workers + host->worker_count;
         worker++) {
        worker->engine.now = host->sim->now;
        engine_hold(&worker->engine, hold);
        sim_schedule(worker, 0, take_turn, NULL);
    }
}

/* ---- The old binary's end, which nobody else must notice ---- */

static void ignore_call(struct member_ops *ops, struct call *call)
{
    (void)ops;
    (void)call;
}

static void ignore_fault(struct member_ops *ops, colld_status status, const char *cause)
{
    (void)ops;
    (void)status;
    (void)cause;
}

static void ignore_release(struct member_ops *ops)
{
    (void)ops;
}

static void ignore_cancellation(struct network *network, uint64_t group, uint64_t operation)
{
    (void)network;
    (void)group;
    (void)operation;
}

/* Its plans end once their transfers have. */
static void silence(struct group *group)
{
    static struct member_ops deaf = {ignore_call, NULL, ignore_fault, ignore_release};
    static struct network nowhere = {.cancel = ignore_cancellation};
    struct engine *engine = group->engine;
    engine->executor.network = &nowhere;
    for (uint32_t host = 0; host < group_layout(group)->hosts; host++)
        group->peers[host].gone = true;
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        group->members[slot].ops = &deaf;
    group->ended = true;
    member_abort(&group->members[0], "");
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        member_depart(&group->members[slot], DEPARTURE_STOPPED);
    uint32_t failures_per_turn = engine->failures_per_turn;
    engine->failures_per_turn = UINT32_MAX; /* an exec ends everything at once */
    engine_run(engine, engine->now);
    engine->failures_per_turn = failures_per_turn;
}

/* ---- The hand-over ---- */

static void note_what_is_carried(struct sim_upgrade *upgrade, const Handover__Group *saved)
{
    upgrade->broken |= saved->fault != NULL;
    for (size_t i = 0; i < saved->n_ops; i++)
        upgrade->phases |= 1U << saved->ops[i]->phase;
    for (size_t i = 0; i < saved->n_postings; i++)
        upgrade->places |= 1U << saved->postings[i]->place;
    for (size_t i = 0; i < saved->n_calls; i++)
        upgrade->gated |= saved->calls[i]->gated;
}

static void restore_group(struct sim_upgrade *upgrade, struct engine *engine, struct roster *roster,
                          const Handover__Group *saved)
{
    struct group *group = group_restore(engine, roster, saved);
    for (struct member *member = group->members; member < group->members + group->member_count;
         member++) {
        struct sim_rank *rank = &upgrade->job->ranks[member->rank];
        rank->member = member;
        if (!member->departure)
            member_attach(member, &rank->ops, rank->windows);
    }
    struct text why;
    if (!group_restore_calls(group, saved, &why))
        sim_fail(upgrade->host->sim, "%s", why.chars);
    note_what_is_carried(upgrade, saved);
}

/* The engine has the job's group, or the history of that, or neither. */
static Handover__State *save(struct engine *engine, uint64_t id)
{
    const struct group *group = engine_find(engine, id);
    const struct history *history = history_find_retired(engine, id);
    struct saving saving = {0};
    saving.state = SAVING_NEW(&saving, state);
    if (group)
        SAVING_ADD(&saving, saving.state, groups) = group_save(&saving, group);
    if (history)
        SAVING_ADD(&saving, saving.state, retired) = retired_save(&saving, history);
    Handover__State *state = sim_repack(saving.state);
    arena_fini(&saving.arena);
    return state;
}

static void hand_over(struct sim_upgrade *upgrade)
{
    struct sim_host *host = upgrade->host;
    struct roster *roster = &host->sim->rosters->views[host->index];
    struct sim_worker *worker = &host->workers[roster_worker(roster, host->index, 0)];
    struct engine *engine = &worker->engine;
    Handover__State *state = save(engine, roster->id);

    if (state->n_groups)
        silence(engine_find(engine, roster->id));
    upgrade->promises += sim_replace_wires(host);
    engine_run(engine, engine->now);
    history_free_retired(engine);
    if (engine->expecting || !list_empty(&engine->groups))
        sim_fail(host->sim, "the old binary has left something behind");
    engine->next_deadline = NEVER;
    engine->executor.network = &worker->network;

    if (state->n_groups)
        restore_group(upgrade, engine, roster, state->groups[0]);
    if (state->n_retired)
        retired_restore(engine, roster, state->retired[0]);
    handover__state__free_unpacked(state, NULL);
}

bool sim_upgrade_try(struct sim_upgrade *upgrade)
{
    struct sim_host *host = upgrade->host;
    if (!upgrade->hold)
        set_hold(upgrade, HOLD_UNAGREED);
    upgrade->found.kind = OBSTACLE_NONE;
    for (uint32_t i = 0; i < host->worker_count; i++)
        engine_find_obstacle(&host->workers[i].engine, &upgrade->found);
    enum hold hold = upgrade->found.kind >= OBSTACLE_WAITING ? HOLD_UNAGREED : HOLD_ALL;
    if (hold != upgrade->hold) {
        set_hold(upgrade, hold);
        return false;
    }
    if (upgrade->found.kind || !sim_links_are_at_rest(host))
        return false;
    hand_over(upgrade);
    set_hold(upgrade, HOLD_NONE);
    return true;
}

void sim_upgrade_give_up(struct sim_upgrade *upgrade)
{
    set_hold(upgrade, HOLD_NONE);
}
