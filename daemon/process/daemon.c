#include "daemon/process/daemon.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "daemon/device/cuda/gpus.h"
#include "daemon/device/host/host.h"
#include "daemon/device/nccl/nccl.h"
#include "daemon/inspect/stall.h"
#include "daemon/link/mesh.h"
#include "daemon/process/check.h"
#include "daemon/process/lifecycle.h"
#include "daemon/process/limits.h"
#include "daemon/process/ports.h"
#include "daemon/process/sockets.h"
#include "daemon/process/upgrade.h"
#include "daemon/process/watchdog.h"
#include "proto/support/clock.h"

#define PAUSE_COUNTED_MAX (500 * MILLISECOND)

struct daemon {
    const struct config *config;
    struct inheritance *inheritance;
    struct host self;
    uv_loop_t loop;
    struct mailbox mailbox;
    struct lifecycle lifecycle;
    struct worker *workers;
    struct task_thread background, inspector;
    struct host_device *host;
    struct gpus *gpus;
    struct nccl_engine *nccl;
    struct mesh mesh;
    struct ports ports;
    struct context context;
    struct clients clients;
    struct stall_watch stall_watch;
    struct api api;
    struct sockets sockets;
    struct drain drain;
    struct watchdog watchdog;
    struct upgrade upgrade;
    uint64_t last_busy;
};

static void identify(struct host *self, const struct config *config,
                     const Handover__State *inherited)
{
    if (inherited) {
        peer_host_copy(self, inherited->self);
    } else {
        random_bytes(&self->id, sizeof(self->id));
        random_bytes(self->link_key, sizeof(self->link_key));
        gethostname(self->name, sizeof(self->name) - 1);
        text_clean(self->name);
    }
    self->workers = config->workers;
}

static kernel_fn *choose_kernel(const struct config *config)
{
    struct simd_level levels[SIMD_LEVELS_MAX];
    size_t level = simd_levels(levels) - 1;
    while (level && strcmp(levels[level].name, config->simd) != 0)
        level--;
    return levels[level].run;
}

static void give_up(struct daemon *daemon, const char *why, int status)
{
    inheritance_refuse(daemon->inheritance, why);
    log_error("%s", why);
    log_flush();
    _exit(status);
}

static void must(struct daemon *daemon, int error, const char *what)
{
    if (!error)
        return;
    struct text why;
    text_set(&why, "cannot %s: %s", what, strerror(error));
    give_up(daemon, why.chars, EXIT_FAILURE);
}

static void start_workers(struct daemon *daemon)
{
    const struct config *config = daemon->config;
    uint32_t count = config->workers;
    struct executor_limits limits = {.workers = count,
                                     .depth = 2 * count,
                                     .window_slots = 64,
                                     .scratch_slots = 32,
                                     .gpu_chunk_bytes = config->gpu_chunk_bytes};
    daemon->workers = xcalloc_aligned(count * sizeof(struct worker));
    for (uint32_t i = 0; i < count; i++)
        must(daemon, worker_init(&daemon->workers[i], i, config->spin), "set a worker up");
    daemon->host =
        host_device_new(daemon->workers, count, choose_kernel(config), &daemon->background);
    mesh_init(&daemon->mesh, &daemon->self, config->peer_timeout, &daemon->mailbox, daemon->workers,
              count);
    daemon->mesh.idle_timeout = config->link_idle_timeout;
    for (uint32_t i = 0; i < count; i++)
        engine_init(&daemon->workers[i].engine, mesh_network(&daemon->mesh, i),
                    host_device_handle(daemon->host, i), limits);
    daemon->gpus = gpus_new(
        (struct gpus_setup){daemon->workers, count, config->copy_streams, config->gpu_chunk_bytes});
    daemon->nccl = nccl_engine_new(daemon->gpus, daemon->workers, count, config->peer_timeout);
    for (uint32_t i = 0; i < count; i++) {
        struct engine *engine = &daemon->workers[i].engine;
        engine->offload = nccl_engine_handle(daemon->nccl, i);
        for (uint8_t place = 1; daemon->gpus && place < PLACES_MAX; place++)
            engine->executor.devices[place] = daemon->gpus->device(daemon->gpus, i, place);
    }
    for (uint32_t i = 0; i < count; i++) {
        int error = worker_start(&daemon->workers[i], i ? &daemon->workers[i - 1] : NULL,
                                 &config->affinity);
        if (error == EINVAL && CPU_COUNT(&config->affinity))
            give_up(daemon, "affinity names a CPU that the daemon may not use", EXIT_USAGE);
        must(daemon, error, "start a worker");
    }
}

static void on_links_closed(struct mesh *mesh)
{
    struct daemon *daemon = container_of(mesh, struct daemon, mesh);
    for (uint32_t i = 0; i < daemon->config->workers; i++)
        worker_stop(&daemon->workers[i]);
    mailbox_close(&daemon->mailbox);
}

/* The ranks' departures are on the links by now, so those can be flushed. */
static void on_context_stopped(struct context *context)
{
    watchdog_close(&container_of(context, struct daemon, context)->watchdog);
    mesh_close(context->mesh, on_links_closed);
}

static void stop(struct daemon *daemon)
{
    daemon->context.phase = PHASE_STOPPING;
    upgrade_close(&daemon->upgrade);
    lifecycle_close(&daemon->lifecycle);
    sockets_close(&daemon->sockets);
    watchdog_ping(&daemon->watchdog);
    stall_watch_close(&daemon->stall_watch);
    clients_close(&daemon->clients);
    scrape_close(&daemon->api);
    drain_close(&daemon->drain);
    context_stop(&daemon->context);
    ports_close(&daemon->ports);
}

static void on_drained(struct drain *drain)
{
    stop(container_of(drain, struct daemon, drain));
}

static void on_interrupted(struct lifecycle *lifecycle)
{
    stop(container_of(lifecycle, struct daemon, lifecycle));
}

static uint64_t on_drain_request(struct api *api, const char *cause)
{
    struct drain *drain = &container_of(api, struct daemon, api)->drain;
    drain_start(drain, cause, DRAIN_ANSWER_MS);
    return drain->deadline;
}

static void on_upgrade_request(struct api *api, struct rpc_incoming *call, const void *request)
{
    upgrade_request(&container_of(api, struct daemon, api)->upgrade, call, request);
}

/* Ranks that came through gRPC have a join, but no session. */
static bool has_been_idle(struct daemon *daemon)
{
    uint64_t now = clock_now();
    if (!daemon->last_busy || daemon->clients.session_count ||
        !list_empty(&daemon->context.forming.joins))
        daemon->last_busy = now;
    return daemon->config->idle_exit && daemon->context.phase == PHASE_SERVING &&
           now - max_u64(daemon->last_busy, daemon->clients.last_closed) >=
               daemon->config->idle_exit;
}

static void on_pulse(struct watchdog *watchdog)
{
    struct daemon *daemon = container_of(watchdog, struct daemon, watchdog);
    if (daemon->gpus && daemon->gpus->failed && list_empty(&daemon->context.forming.joins)) {
        log_error("stopping now that no group is left, since only a restart recovers the GPUs");
        stop(daemon);
    } else if (has_been_idle(daemon)) {
        log_info("stopping, since no client has come within idle_exit");
        /* Groups that go on elsewhere would be reported as lost when the links close. */
        log_set_level(LOG_LEVEL_ERROR);
        stop(daemon);
    }
}

static void start_control_plane(struct daemon *daemon)
{
    struct context *context = &daemon->context;
    must(daemon, task_thread_start(&daemon->background, "colld-slow"), "start a thread");
    must(daemon, task_thread_start(&daemon->inspector, "colld-inspect"), "start a thread");
    *context = (struct context){.loop = &daemon->loop,
                                .mailbox = &daemon->mailbox,
                                .rpc = rpc_open(&daemon->loop),
                                .config = daemon->config,
                                .self = &daemon->self,
                                .workers = daemon->workers,
                                .background = &daemon->background,
                                .inspector = &daemon->inspector,
                                .mesh = &daemon->mesh,
                                .gpus = daemon->gpus,
                                .stopped = on_context_stopped};
    context_init(context);
    forming_io_init(context);
    clients_init(&daemon->clients, context);
    stall_watch_open(&daemon->stall_watch, context);
    daemon->api = (struct api){context, &daemon->clients, on_drain_request, on_upgrade_request};
    api_init(&daemon->api);
    daemon->sockets = (struct sockets){&daemon->clients, &daemon->api, .lock = -1};
    daemon->drain = (struct drain){&daemon->api, on_drained};
    drain_open(&daemon->drain);
    daemon->watchdog = (struct watchdog){&daemon->clients, &daemon->api, on_pulse};
    watchdog_open(&daemon->watchdog);
    daemon->upgrade = (struct upgrade){
        {daemon->lifecycle.settings, &daemon->api, &daemon->sockets, &daemon->ports},
        daemon->inheritance};
    upgrade_open(&daemon->upgrade);
}

static void reload(struct lifecycle *lifecycle)
{
    struct daemon *daemon = container_of(lifecycle, struct daemon, lifecycle);
    struct text why;
    quotas_reload(&daemon->context.quotas);
    if (!certificates_reload(&daemon->ports.certificates, &why))
        log_error("the certificates stay as they were: %s", why.chars);
}

static void daemon_fini(struct daemon *daemon)
{
    for (uint32_t i = 0; i < daemon->config->workers; i++)
        worker_fini(&daemon->workers[i]);
    mesh_fini(&daemon->mesh);
    ports_fini(&daemon->ports);
    nccl_engine_free(daemon->nccl);
    gpus_free(daemon->gpus);
    host_device_free(daemon->host);
    free(daemon->workers);
    rpc_free(daemon->context.rpc);
    task_thread_stop(&daemon->inspector);
    task_thread_stop(&daemon->background);
    context_fini(&daemon->context);
    upgrade_fini(&daemon->upgrade);
    sockets_unlock(&daemon->sockets);
    uv_loop_close(&daemon->loop);
}

static bool open_doors(struct daemon *daemon, struct text *why)
{
    struct config *config = &daemon->lifecycle.settings->config;
    struct activation passed;
    return activation_take(&passed, config->socket, why) &&
           ports_open(&daemon->ports, &daemon->context, &daemon->self, why) &&
           api_open(&daemon->api, why) && sockets_open(&daemon->sockets, passed, why);
}

/* Returns only if it succeeds: to stop in good order would close what the old binary needs. */
static void take_over(struct daemon *daemon)
{
    const Handover__Listeners *listeners = daemon->inheritance->state->listeners;
    struct text why;
    sockets_inherit(&daemon->sockets, listeners);
    if (!ports_inherit(&daemon->ports, &daemon->context, listeners, &why) ||
        !api_open(&daemon->api, &why) || !upgrade_complete(&daemon->upgrade, &why))
        give_up(daemon, why.chars, EXIT_FAILURE);
    watchdog_suit_clients(&daemon->watchdog);
}

int daemon_run(struct loaded_config *settings, struct inheritance *inheritance)
{
    const struct config *config = &settings->config;
    struct daemon daemon = {config, inheritance};
    limits_prepare();
    identify(&daemon.self, config, inheritance->state);
    must(&daemon, -uv_loop_init(&daemon.loop), "make a loop");
    mailbox_open(&daemon.mailbox, &daemon.loop);
    daemon.lifecycle =
        (struct lifecycle){&daemon.context, &daemon.drain, settings, reload, on_interrupted};
    must(&daemon, lifecycle_open(&daemon.lifecycle, &daemon.loop), "wait for signals");
    start_workers(&daemon);
    start_control_plane(&daemon);

    struct text why;
    bool ready = inheritance->state || open_doors(&daemon, &why);
    if (inheritance->state)
        take_over(&daemon);
    must(&daemon, clock_skip_pauses(min_u64(config->peer_timeout / 4, PAUSE_COUNTED_MAX)),
         "start a thread");
    if (ready) {
        log_info("ready on %s%s%s, with %u workers and %s kernels", config->socket,
                 *daemon.self.address ? " and " : "", daemon.self.address, config->workers,
                 config->simd);
        lifecycle_ready(&daemon.lifecycle);
    } else {
        log_error("%s", why.chars);
        stop(&daemon);
    }
    uv_run(&daemon.loop, UV_RUN_DEFAULT);
    bool healthy = ready && !(daemon.gpus && daemon.gpus->failed);
    daemon_fini(&daemon);
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
