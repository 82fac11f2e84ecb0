#include "tests/fuzz/rig.h"

#include <string.h>
#include <sys/socket.h>

#include "daemon/api/api.h"
#include "daemon/core/group.h"
#include "daemon/device/host/host.h"
#include "proto/support/clock.h"
#include "tests/fuzz/mock_rpc.h"

static struct {
    struct worker worker;
    struct mailbox mailbox;
    struct config config;
    struct host self;
    uv_loop_t loop;
    struct network network;
    struct mesh mesh;
    struct context context;
    struct clients sessions;
    struct api api;
    struct list transfers;
    uint64_t skew;
    int clients[RIG_CLIENTS]; /* zero: not connected */
} rig;

/* In place of the kernels, which are not instrumented: touches all that a pass may touch. */
static void touch_operands(const struct pass *pass, bool streaming)
{
    (void)streaming;
    for (uint32_t i = 0; i < pass->sources + pass->targets; i++) {
        size_t bytes = pass->count * (pass->operands[i].wide ? 4 : type_size(pass->type));
        volatile char *data = pass->operands[i].data;
        if (bytes && i >= pass->sources)
            memset(pass->operands[i].data, 1, bytes);
        else if (bytes)
            (void)(data[0] + data[bytes - 1]);
    }
}

size_t simd_levels(struct simd_level levels[SIMD_LEVELS_MAX])
{
    levels[0] = (struct simd_level){"portable", touch_operands};
    return 1;
}

static void on_watch(struct network *network, const struct route *route)
{
    (void)network;
    REQUIRE(route->host->id != RIG_DAEMON_ID);
}

static void on_post(struct network *network, const struct route *route, const struct iovec *parts,
                    size_t count)
{
    on_watch(network, route);
    for (size_t i = 0; i < count; i++)
        hash_bytes(parts[i].iov_base, parts[i].iov_len); /* reads it all */
}

static void on_transfer(struct network *network, struct transfer *transfer)
{
    on_watch(network, &transfer->route);
    transfer->error = NULL;
    list_push(&rig.transfers, &transfer->node);
}

static void report_transfer(struct task *task)
{
    struct transfer *transfer = container_of(task, struct transfer, task);
    transfer->done(transfer);
}

static void end_transfer(struct transfer *transfer)
{
    list_remove(&transfer->node);
    worker_send(&rig.worker, &rig.worker, &transfer->task, report_transfer);
}

static void on_cancel(struct network *network, uint64_t group, uint64_t operation)
{
    (void)network;
    list_each (node, &rig.transfers) {
        struct transfer *transfer = container_of(node, struct transfer, node);
        if (transfer->tag.group == group && transfer->tag.operation == operation)
            end_transfer(transfer);
    }
}

bool rig_finish_transfer(const char *error)
{
    if (list_empty(&rig.transfers))
        return false;
    struct transfer *transfer = list_first(&rig.transfers, struct transfer, node);
    transfer->error = error ? xstrdup(error) : NULL;
    if (!transfer->sends)
        memset(transfer->data, 1, transfer->tag.bytes);
    end_transfer(transfer);
    return true;
}

/* Slow work is done at once, so that an input always takes the same course. */
void task_thread_post(struct task_thread *thread, struct task *task, void (*run)(struct task *))
{
    (void)thread;
    run(task);
}

static void start_worker(void)
{
    struct executor_limits limits = {
        .workers = 1, .depth = 8, .window_slots = 16, .scratch_slots = 32};
    rig.network = (struct network){
        .watch = on_watch, .post = on_post, .transfer = on_transfer, .cancel = on_cancel};
    list_init(&rig.transfers);
    REQUIRE(worker_init(&rig.worker, 0, 0) == 0);
    struct host_device *host = host_device_new(&rig.worker, 1, touch_operands, NULL);
    engine_init(&rig.worker.engine, &rig.network, host_device_handle(host, 0), limits);
}

struct context *rig_context(void)
{
    if (rig.context.loop)
        return &rig.context;
    log_set_level(LOG_LEVEL_ERROR);
    config_init(&rig.config);
    rig.config.workers = 1;
    rig.config.tuning.chunk_bytes = 4096;
    rig.self = (struct host){.id = RIG_DAEMON_ID, .workers = 1, .address = "127.0.0.1:1"};
    uv_loop_init(&rig.loop);
    mailbox_open(&rig.mailbox, &rig.loop);
    start_worker();
    rig.context = (struct context){.loop = &rig.loop,
                                   .mailbox = &rig.mailbox,
                                   .config = &rig.config,
                                   .self = &rig.self,
                                   .workers = &rig.worker,
                                   .mesh = &rig.mesh};
    context_init(&rig.context);
    forming_io_init(&rig.context);
    clients_init(&rig.sessions, &rig.context);
    rig.api = (struct api){&rig.context, &rig.sessions};
    api_init(&rig.api);
    rpc_serve_self(NULL, api_for_peers(&rig.context));
    return &rig.context;
}

static bool poll_all(struct list *pollers)
{
    bool busy = false;
    list_each (node, pollers) {
        struct poller *poller = container_of(node, struct poller, node);
        busy |= poller->poll(poller);
    }
    return busy;
}

static bool turn(void)
{
    struct worker *worker = &rig.worker;
    worker->engine.now = clock_now() + rig.skew;
    bool busy = mailbox_drain(&worker->mailbox);
    busy |= poll_all(&worker->inputs);
    for (struct task *task; (task = task_queue_pop(&worker->tasks)); busy = true)
        task->run(task);
    busy |= engine_run(&worker->engine, worker->engine.now);
    busy |= poll_all(&worker->outputs);
    busy |= mailbox_drain(&rig.mailbox);
    return mock_rpc_run() || busy || worker->tasks.first;
}

void rig_settle(void)
{
    uv_run(rig_context()->loop, UV_RUN_NOWAIT);
    while (turn())
        continue;
}

void rig_wait(uint64_t nanoseconds)
{
    rig.skew += nanoseconds;
    rig_settle();
}

void rig_write(unsigned client, const void *data, size_t bytes)
{
    int *fd = &rig.clients[client % RIG_CLIENTS];
    if (!*fd) {
        int ends[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
        *fd = ends[0];
        rig_context();
        session_open(&rig.sessions, ends[1]);
    }
    send(*fd, data, bytes, MSG_NOSIGNAL); /* fails once the client has been dropped */
    rig_settle();
}

void rig_write_framed(unsigned client, struct bytes request)
{
    struct buffer frame = {0};
    buffer_append(&frame, &(uint32_t){(uint32_t)request.size}, sizeof(uint32_t));
    buffer_append(&frame, request.data, request.size);
    rig_write(client, buffer_data(&frame), buffer_size(&frame));
    buffer_fini(&frame);
}

void rig_disconnect(unsigned client)
{
    int *fd = &rig.clients[client % RIG_CLIENTS];
    if (*fd)
        close(*fd);
    *fd = 0;
}

static void hasten(uv_handle_t *handle, void *unused)
{
    (void)unused;
    uv_timer_t *timer = (uv_timer_t *)handle;
    if (handle->type == UV_TIMER && uv_is_active(handle) && !uv_timer_get_repeat(timer))
        uv_timer_start(timer, timer->timer_cb, 0, 0);
}

void rig_reset(void)
{
    struct context *context = rig_context();
    struct engine *engine = &rig.worker.engine;
    for (unsigned client = 0; client < RIG_CLIENTS; client++)
        rig_disconnect(client);
    do {
        rig_settle();
    } while (rig.sessions.session_count || mock_rpc_give_up() || mock_rpc_answer(NULL));
    if (!list_empty(&context->forming.joins)) {
        /* A timer that fires before the clock has reached its time only starts again. */
        clock_pauses.skipped -= 3600 * SECOND;
        uv_walk(context->loop, hasten, NULL);
        do {
            rig_settle();
        } while (!list_empty(&context->chores.waiting)); /* a firing may wait out their pause */
        clock_pauses.skipped += 3600 * SECOND;
    }
    do {
        rig_settle();
    } while (mock_rpc_answer(NULL));
    list_each (node, &engine->groups) {
        const struct roster *roster = container_of(node, struct group, node)->roster;
        for (uint32_t host = 0; host < roster->layout.hosts; host++)
            engine_link_lost(engine, roster->hosts[host].id, roster_worker(roster, host, 0), "end",
                             true);
    }
    do {
        rig_settle();
    } while (rig_finish_transfer("end"));
    REQUIRE(mock_rpc_is_idle());
    REQUIRE(list_empty(&context->forming.joins) && list_empty(&context->forming.formations));
    REQUIRE(list_empty(&engine->groups) && !engine->expecting && !rig.worker.listening);
    REQUIRE(context->holds == 1 && !rig.sessions.mapped_bytes);
    rig.skew = 0;
    engine->next_deadline = NEVER;
}
