#include "daemon/process/upgrade.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "daemon/forming/recess.h"
#include "daemon/loop/log_writer.h"
#include "daemon/process/systemd.h"
#include "proto/support/clock.h"
#include "proto/support/phrases.h"

#define TIMEOUT_USUAL (30 * SECOND)
#define TIMEOUT_MAX_MS 86400000
#define TRIAL_MIN (10 * SECOND)
/* How long plans are held back at the first attempt, and at most. It doubles each time. */
#define HOLD_FIRST (100 * MILLISECOND)
#define HOLD_MAX (2 * SECOND)
#define POLL_HELD_MS 1
#define POLL_MS 5

static void on_timer(uv_timer_t *timer);

static struct context *context_of_upgrade(const struct upgrade *upgrade)
{
    return upgrade->parts.api->context;
}

static void poll_in(struct upgrade *upgrade, uint64_t milliseconds)
{
    uv_update_time(upgrade->timer.loop);
    uv_timer_start(&upgrade->timer, on_timer, milliseconds, 0);
}

static void start_round(struct upgrade *upgrade)
{
    upgrade->found.kind = OBSTACLE_NONE;
    upgrade->round_hold = upgrade->hold;
    each_worker_start(&upgrade->round, context_of_upgrade(upgrade));
}

struct release {
    struct task task;
    struct context *context;
    uint32_t worker;
};

static void on_release(struct task *task)
{
    struct release *release = container_of(task, struct release, task);
    worker_stir(&release->context->workers[release->worker]);
    state_hold_worker(release->context, release->worker, HOLD_NONE);
    free(release);
}

/* Not in a round, which would pass a stuck worker over, and leave it holding plans for good. */
static void release_workers(struct upgrade *upgrade)
{
    struct context *context = context_of_upgrade(upgrade);
    for (uint32_t i = 0; upgrade->round_hold && i < context->self->workers; i++) {
        struct release *release = xmalloc(sizeof(*release));
        *release = (struct release){.context = context, .worker = i};
        mailbox_post(&context->workers[i].mailbox, &release->task, on_release);
    }
    upgrade->round_hold = HOLD_NONE;
}

static void give_up(struct upgrade *upgrade, const char *why)
{
    struct text clean = text_cleaned(why);
    log_warning("not upgrading: %s", clean.chars);
    rpc_refuse(upgrade->call, RPC_FAILED_PRECONDITION, clean.chars);
    upgrade->call = NULL;
    recess_end(&context_of_upgrade(upgrade)->forming);
    successor_end_trial(&upgrade->successor);
    uv_timer_stop(&upgrade->timer);
    upgrade->hold = HOLD_NONE;
    if (!upgrade->round.running)
        release_workers(upgrade);
}

static void time_out(struct upgrade *upgrade)
{
    struct text why;
    text_set(&why, "found no moment for it in ");
    phrase_duration(&why, upgrade->timeout);
    text_add(&why, ": %s", upgrade->found.what.chars);
    give_up(upgrade, why.chars);
}

/* ---- Handing over ---- */

static void stop_workers(struct context *context)
{
    for (uint32_t i = 0; i < context->self->workers; i++)
        worker_stop(&context->workers[i]);
}

/* They have run here before, so only a shortage of threads can keep them from it. */
static void start_workers(struct context *context)
{
    for (uint32_t i = 0; i < context->self->workers; i++)
        if (worker_start(&context->workers[i], i ? &context->workers[i - 1] : NULL,
                         &context->config->affinity))
            log_fatal("cannot start a worker again");
}

/* Until no thread has mail for another. */
static void catch_up(struct context *context)
{
    for (bool busy = true; busy;) {
        busy = mailbox_drain(context->mailbox);
        for (uint32_t i = 0; i < context->self->workers; i++)
            busy |= worker_catch_up(&context->workers[i]);
    }
}

static void hand_over(struct upgrade *upgrade, struct text *why)
{
    struct saving saving = {0};
    state_save_settings(&saving, &upgrade->parts);
    state_save(&saving, &upgrade->parts);
    Handover__Request *request = saving.state->request = SAVING_NEW(&saving, request);
    request->id = upgrade->id;
    request->old_version = COLLD_VERSION_STRING;
    request->paused_at = upgrade->paused_at;
    saving.state->program = upgrade->program;
    log_writer_catch_up();
    clients_beat(upgrade->parts.api->clients);
    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64 "\nSTATUS=Upgrading\nWATCHDOG=1",
               clock_monotonic() / MICROSECOND);
    successor_exec(&upgrade->successor, saving.state, why);
    sd_notifyf(false, "READY=1\nSTATUS=Serving %s", saving.state->socket);
    arena_fini(&saving.arena);
}

/* Something may have come up since the last round, and then this returns. */
static void try_to_hand_over(struct upgrade *upgrade)
{
    struct context *context = context_of_upgrade(upgrade);
    struct text why = {0};
    stop_workers(context);
    catch_up(context);
    for (uint32_t i = 0; i < context->self->workers; i++)
        state_find_worker_obstacle(context, i, &upgrade->found);
    state_find_obstacle(&upgrade->parts, &upgrade->found);
    if (upgrade->call && !upgrade->found.kind)
        hand_over(upgrade, &why);
    start_workers(context);
    if (why.length)
        give_up(upgrade, why.chars);
    else if (upgrade->call && clock_now() >= upgrade->deadline)
        time_out(upgrade);
    else if (upgrade->call)
        poll_in(upgrade, POLL_HELD_MS);
}

/* ---- Waiting for the moment ---- */

static void visit(struct each_worker *round, struct engine *engine)
{
    struct upgrade *upgrade = container_of(round, struct upgrade, round);
    uint32_t worker = container_of(engine, struct worker, engine)->index;
    state_hold_worker(round->context, worker, upgrade->round_hold);
    state_find_worker_obstacle(round->context, worker, &upgrade->found);
}

/* The rest in between is random, or two daemons could keep waiting for each other. */
static void ease_hold(struct upgrade *upgrade, uint64_t now)
{
    uint64_t held = now - upgrade->held_at;
    uint64_t chance;
    random_bytes(&chance, sizeof(chance));
    upgrade->hold = HOLD_UNAGREED;
    upgrade->next_hold = now + held + chance % (held + 1);
    if (held >= upgrade->hold_limit)
        upgrade->hold_limit = min_u64(2 * upgrade->hold_limit, HOLD_MAX);
}

static void choose_hold(struct upgrade *upgrade, uint64_t now)
{
    bool waits = upgrade->found.kind == OBSTACLE_WAITING;
    if (upgrade->hold == HOLD_ALL) {
        if (waits || (upgrade->found.kind && now - upgrade->held_at >= upgrade->hold_limit))
            ease_hold(upgrade, now);
    } else if (!waits && now >= upgrade->next_hold) {
        upgrade->hold = HOLD_ALL;
        upgrade->held_at = now;
        upgrade->paused_at = clock_monotonic();
    }
}

static void on_round_done(struct each_worker *round)
{
    struct upgrade *upgrade = container_of(round, struct upgrade, round);
    struct obstacle *found = &upgrade->found;
    if (!upgrade->call) {
        release_workers(upgrade);
        return;
    }
    if (round->incomplete && obstacle_raise(found, OBSTACLE_WAITING))
        text_set(&found->what, "a worker is stuck");
    state_find_obstacle(&upgrade->parts, found);
    uint64_t now = clock_now();
    if (found->kind == OBSTACLE_LASTING) {
        give_up(upgrade, found->what.chars);
    } else if (found->kind && now >= upgrade->deadline) {
        time_out(upgrade);
    } else {
        choose_hold(upgrade, now);
        bool at_once =
            upgrade->hold != upgrade->round_hold || (upgrade->hold == HOLD_ALL && !found->kind);
        poll_in(upgrade, at_once ? 0 : upgrade->hold == HOLD_ALL ? POLL_HELD_MS : POLL_MS);
    }
}

static void await_trial(struct upgrade *upgrade)
{
    struct text why = {0};
    uint64_t now = clock_now();
    bool ended = successor_poll_trial(&upgrade->successor, &why);
    if (!ended && now >= upgrade->deadline)
        text_set(&why, "%s did not finish its trial run", upgrade->program);
    if (why.length) {
        give_up(upgrade, why.chars);
        return;
    }
    if (ended) {
        upgrade->deadline = now + upgrade->timeout;
        recess_begin(&context_of_upgrade(upgrade)->forming);
    }
    poll_in(upgrade, ended ? 0 : POLL_MS);
}

static void on_timer(uv_timer_t *timer)
{
    struct upgrade *upgrade = container_of(timer, struct upgrade, timer);
    if (context_of_upgrade(upgrade)->phase != PHASE_SERVING)
        give_up(upgrade, "the daemon is stopping");
    else if (upgrade->successor.trial)
        await_trial(upgrade);
    else if (upgrade->hold == HOLD_ALL && upgrade->round_hold == HOLD_ALL && !upgrade->found.kind)
        try_to_hand_over(upgrade);
    else
        start_round(upgrade);
}

/* ---- Requests ---- */

static void on_cancelled(void *user)
{
    give_up(user, "whoever asked for it has gone");
}

static void tell_outcome(const struct upgrade *upgrade, struct rpc_incoming *call, uint64_t id)
{
    const struct inheritance *inheritance = upgrade->inheritance;
    Colld__V1__UpgradeReply reply = COLLD__V1__UPGRADE_REPLY__INIT;
    reply.old_version = upgrade->old_version;
    reply.version = COLLD_VERSION_STRING;
    reply.pause_us = upgrade->last_pause / MICROSECOND;
    reply.notes = (char **)inheritance->notes;
    reply.n_notes = inheritance->note_count;
    struct text failure;
    text_set(&failure, "%s could not take over: %s", upgrade->program, inheritance->failure ?: "");
    text_clean(failure.chars);
    if (!upgrade->old_version || id != upgrade->last_id)
        rpc_refuse(call, RPC_NOT_FOUND, "this daemon did not come from that upgrade; see its log");
    else if (inheritance->failure)
        rpc_refuse(call, RPC_FAILED_PRECONDITION, failure.chars);
    else
        rpc_reply(call, &reply);
}

static void begin(struct upgrade *upgrade, struct rpc_incoming *call,
                  const Colld__V1__UpgradeRequest *request)
{
    upgrade->call = call;
    upgrade->id = request->id;
    upgrade->timeout = request->timeout_ms ? request->timeout_ms * MILLISECOND : TIMEOUT_USUAL;
    upgrade->deadline = clock_now() + max_u64(upgrade->timeout, TRIAL_MIN);
    upgrade->hold = HOLD_UNAGREED;
    upgrade->hold_limit = HOLD_FIRST;
    upgrade->next_hold = 0;
    rpc_on_cancel(call, on_cancelled, upgrade);
    log_info("upgrading to %s on a request from uid %u", upgrade->program, rpc_caller_uid(call));

    struct saving saving = {0};
    struct text why;
    state_save_settings(&saving, &upgrade->parts);
    if (successor_start_trial(&upgrade->successor, saving.state, &why))
        poll_in(upgrade, POLL_MS);
    else
        give_up(upgrade, why.chars);
    arena_fini(&saving.arena);
}

void upgrade_request(struct upgrade *upgrade, struct rpc_incoming *call,
                     const Colld__V1__UpgradeRequest *request)
{
    if (request->again)
        tell_outcome(upgrade, call, request->id);
    else if (request->timeout_ms > TIMEOUT_MAX_MS)
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "the timeout is at most 24 hours");
    else if (context_of_upgrade(upgrade)->phase != PHASE_SERVING)
        rpc_refuse(call, RPC_FAILED_PRECONDITION, "the daemon is stopping");
    else if (upgrade->call || upgrade->round.running)
        rpc_refuse(call, RPC_FAILED_PRECONDITION, "another upgrade is under way");
    else
        begin(upgrade, call, request);
}

/* ---- The new binary ---- */

static void report(const struct upgrade *upgrade)
{
    const struct inheritance *inheritance = upgrade->inheritance;
    struct text pause = {0};
    phrase_duration(&pause, upgrade->last_pause);
    if (inheritance->failure)
        log_error("the old binary goes on, since %s could not take over: %s", upgrade->program,
                  inheritance->failure);
    else
        log_info("upgraded from %s to " COLLD_VERSION_STRING ", with a pause of %s",
                 upgrade->old_version, pause.chars);
    for (size_t i = 0; i < inheritance->note_count; i++)
        log_info("%s", inheritance->notes[i]);
}

bool upgrade_complete(struct upgrade *upgrade, struct text *why)
{
    struct context *context = context_of_upgrade(upgrade);
    const Handover__State *state = upgrade->inheritance->state;
    stop_workers(context);
    if (!state_restore(&upgrade->parts, state, why))
        return false;
    state_resume(&upgrade->parts, state);
    start_workers(context);
    context->upgrades += !upgrade->inheritance->failure;
    upgrade->last_id = state->request->id;
    upgrade->last_pause = clock_monotonic() - state->request->paused_at;
    upgrade->old_version = xstrdup(state->request->old_version);
    inheritance_accept(upgrade->inheritance);
    context_trim(context);
    report(upgrade);
    return true;
}

void upgrade_open(struct upgrade *upgrade)
{
    const Handover__State *state = upgrade->inheritance->state;
    /* The path as it was run, so that a symbolic link in it may be pointed elsewhere. */
    upgrade->program = xstrdup(state ? state->program : (const char *)getauxval(AT_EXECFN));
    upgrade->successor = (struct successor){upgrade->program, upgrade->inheritance->argv};
    upgrade->round = (struct each_worker){visit, on_round_done};
    uv_timer_init(context_of_upgrade(upgrade)->loop, &upgrade->timer);
}

void upgrade_close(struct upgrade *upgrade)
{
    if (upgrade->call)
        give_up(upgrade, "the daemon is stopping");
    uv_close((uv_handle_t *)&upgrade->timer, NULL);
}

void upgrade_fini(struct upgrade *upgrade)
{
    free(upgrade->program);
    free(upgrade->old_version);
}
