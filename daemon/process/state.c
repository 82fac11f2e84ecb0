#include "daemon/process/state.h"

#include "daemon/clients/handover.h"
#include "daemon/context/handover.h"
#include "daemon/link/handover.h"
#include "proto/support/clock.h"

/* How long other daemons put up with a pause, beside the time for the GPUs. */
#define PAUSE_ALLOWED (15 * SECOND)

/* The new binary says nothing to other daemons until it has opened the GPUs again. */
static uint64_t expected_silence(const struct context *context)
{
    return context->gpus ? 2 * context->gpus->opening_ns : 0;
}

void state_hold_worker(struct context *context, uint32_t worker, enum hold hold)
{
    struct engine *engine = &context->workers[worker].engine;
    if ((hold == HOLD_ALL) != (engine->executor.hold == HOLD_ALL))
        mesh_announce_pause(context->mesh, worker,
                            hold == HOLD_ALL ? PAUSE_ALLOWED + 2 * expected_silence(context) : 0);
    engine_hold(engine, hold);
}

void state_find_worker_obstacle(const struct context *context, uint32_t worker,
                                struct obstacle *obstacle)
{
    engine_find_obstacle(&context->workers[worker].engine, obstacle);
    mesh_find_obstacle(context->mesh, worker,
                       expected_silence(context) > context->mesh->peer_timeout / 2, obstacle);
}

void state_find_obstacle(const struct subsystems *parts, struct obstacle *obstacle)
{
    const struct api *api = parts->api;
    const struct tunnels *tunnels = &parts->ports->tunnels;
    if (!list_empty(&api->grpc_ranks) && obstacle_raise(obstacle, OBSTACLE_LASTING))
        text_set(&obstacle->what, "a rank takes part over gRPC, and its stream would end");
    if (!list_empty(&api->errands) && obstacle_raise(obstacle, OBSTACLE_WAITING))
        text_set(&obstacle->what, "collctl is asking other hosts through this daemon");
    context_find_obstacle(api->context, obstacle);
    clients_find_obstacle(api->clients, obstacle);
    /* Its caller would take this daemon for dead. Those who come later wait to be accepted. */
    if ((tunnels->accepted || tunnels->listener.handshake_count) &&
        obstacle_raise(obstacle, OBSTACLE_WAITING))
        text_set(&obstacle->what,
                 "another daemon has a request open here, as while a group is split or shrunk");
    if (tunnels->dialled && obstacle_raise(obstacle, OBSTACLE_WAITING))
        text_set(&obstacle->what, "this daemon waits for an answer from another");
}

static void save_setting(struct saving *saving, const char *key, char *value)
{
    Handover__Setting *saved = SAVING_NEW(saving, setting);
    saved->key = (char *)key;
    saved->value = value;
    SAVING_ADD(saving, saving->state, settings) = saved;
}

void state_save_settings(struct saving *saving, const struct subsystems *parts)
{
    Handover__State *state = saving->state = SAVING_NEW(saving, state);
    const struct config *config = &parts->settings->config;
    size_t count;
    const struct setting *settings = config_settings(&count);
    state->format = HANDOVER_FORMAT;
    for (size_t i = 0; i < count; i++)
        save_setting(saving, settings[i].key, parts->settings->values[i]);
    for (size_t i = 0; i < config->named_quota_count; i++)
        save_setting(saving, config->named_quotas[i].key, config->named_quotas[i].value);
    state->socket = (char *)config->socket;
    state->self = arena_alloc(&saving->arena, 1, sizeof(PeerHost));
    *state->self = peer_host_from(parts->api->context->self);
}

static int save_acceptor(struct saving *saving, const struct acceptor *acceptor)
{
    return saving_descriptor(saving, acceptor->accepted ? acceptor->fd : -1);
}

void state_save(struct saving *saving, const struct subsystems *parts)
{
    struct context *context = parts->api->context;
    Handover__State *state = saving->state;
    Handover__Listeners *listeners = state->listeners = SAVING_NEW(saving, listeners);
    listeners->clients = save_acceptor(saving, &parts->sockets->for_clients);
    listeners->control = save_acceptor(saving, &parts->sockets->for_control);
    listeners->lock = saving_descriptor(saving, parts->sockets->lock);
    listeners->control_port = save_acceptor(saving, &parts->ports->tunnels.listener.acceptor);
    listeners->data_port = save_acceptor(saving, &context->mesh->listener.acceptor);
    state->now = clock_now();
    state->counters = SAVING_NEW(saving, counters);
    context_save(saving, context);
    mesh_save(saving, context->mesh);
    clients_save(saving, parts->api->clients);
}

bool state_restore(const struct subsystems *parts, const Handover__State *state, struct text *why)
{
    struct context *context = parts->api->context;
    mesh_restore(context->mesh, state);
    return context_restore(context, state, why) &&
           clients_restore(parts->api->clients, state, why) &&
           context_restore_calls(context, state, why);
}

void state_resume(const struct subsystems *parts, const Handover__State *state)
{
    struct context *context = parts->api->context;
    for (uint32_t i = 0; i < context->self->workers; i++) {
        engine_read_journals(&context->workers[i].engine);
        state_hold_worker(context, i, HOLD_NONE);
    }
    clients_resume_newcomers(parts->api->clients, state);
    context_resume(context, state);
    clients_resume(parts->api->clients, state);
}
