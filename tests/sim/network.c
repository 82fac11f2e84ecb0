/* Links as pairs of wires on bounded pipes, each between two workers. As in a daemon, a transfer
 * goes by mail to the worker that carries its channel. A daemon's id is its index plus one. */
#include <stdlib.h>

#include "daemon/link/handover.h"
#include "tests/sim/sim.h"

struct end {
    struct list node;
    struct sim_worker *worker;
    struct end *other;
    uint32_t index;
    struct wire wire;
    struct buffer pipe;    /* written by the other end, and not yet read */
    struct buffer batches; /* the sizes of the writes that are still on their way */
    size_t arrived;
    uint64_t received_by_peer; /* as of the last cut */
    bool stalled, reset, closed;
    bool cut; /* it has no connection for now */
};

struct cancellation {
    struct task task;
    struct sim_worker *worker;
    uint64_t group, operation;
};

static struct sim_worker *worker_of(struct network *network)
{
    return container_of(network, struct sim_worker, network);
}

static struct end *end_of(struct wire *wire)
{
    return container_of(wire, struct end, wire);
}

static void close_end(void *subject)
{
    struct end *end = subject;
    if (end->closed)
        return;
    end->closed = true;
    if (!end->wire.heard_goodbye)
        wire_set_failure(&end->wire, "the link was reset");
    wire_fini(&end->wire);
    const struct sim_worker *peer = end->other->worker;
    if (end->index == LINK_INDEX_MESSAGES)
        engine_link_lost(&end->worker->engine, peer->host->index + 1, peer->index,
                         end->wire.failure, end->wire.heard_goodbye);
}

/* What is on its way is lost. Each end finds out in its own time. */
static void reset(struct end *end)
{
    end->reset = end->other->reset = true;
    sim_schedule(end->worker, 0, close_end, end);
    sim_schedule(end->other->worker, 0, close_end, end->other);
}

static void on_room(void *subject)
{
    (void)subject; /* every event ends in a flush */
}

/* As in a daemon, a peer's new link ends the one that it has given up, before anything is read. */
static void close_predecessors(const struct end *end)
{
    list_each (node, &end->worker->ends) {
        struct end *old = container_of(node, struct end, node);
        if (old->reset && old->other->worker == end->other->worker && old->index == end->index)
            close_end(old);
    }
}

static void read_arrived(void *subject)
{
    struct end *end = subject;
    if (end->arrived && !end->reset)
        close_predecessors(end);
    while (end->arrived && !end->reset && !end->cut && !end->stalled) {
        if (wire_read(&end->wire) != WIRE_FAILED)
            continue;
        if (!end->wire.heard_goodbye)
            sim_fail(end->worker->sim, "%s", end->wire.failure);
        reset(end);
        close_end(end);
    }
    if (!end->reset && wire_has_output(&end->other->wire))
        sim_schedule(end->other->worker, 0, on_room, NULL);
}

static void on_arrival(void *subject)
{
    struct end *end = subject;
    size_t bytes;
    memcpy(&bytes, buffer_data(&end->batches), sizeof(bytes));
    buffer_consume(&end->batches, sizeof(bytes));
    end->arrived += bytes;
    read_arrived(end);
}

static ssize_t read_pipe(struct wire *wire, const struct iovec *parts, int count)
{
    struct end *end = end_of(wire);
    size_t total = 0;
    for (int i = 0; i < count && end->arrived; i++) {
        size_t bytes = min_u64(parts[i].iov_len, end->arrived);
        memcpy(parts[i].iov_base, buffer_data(&end->pipe), bytes);
        buffer_consume(&end->pipe, bytes);
        end->arrived -= bytes;
        total += bytes;
    }
    return (ssize_t)total;
}

static ssize_t write_pipe(struct wire *wire, const struct iovec *parts, int count)
{
    struct end *to = end_of(wire)->other;
    const struct sim_options *options = &to->worker->sim->options;
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        size_t bytes = min_u64(parts[i].iov_len, options->pipe_bytes - buffer_size(&to->pipe));
        buffer_append(&to->pipe, parts[i].iov_base, bytes);
        total += bytes;
    }
    if (total) {
        buffer_append(&to->batches, &total, sizeof(total));
        sim_schedule(to->worker, options->latency, on_arrival, to);
    }
    return (ssize_t)total;
}

static bool deliver(struct wire *wire, const void *message, size_t bytes)
{
    struct end *end = end_of(wire);
    return engine_deliver(&end->worker->engine, end->other->worker->host->index + 1, message,
                          bytes);
}

static void report(void *subject)
{
    struct transfer *transfer = subject;
    ((struct sim_worker *)transfer->owner)->host->transfers--;
    transfer->done(transfer);
}

static void finished(struct wire *wire, struct transfer *transfer)
{
    const struct sim_options *options = &end_of(wire)->worker->sim->options;
    transfer->round_trip = options->knows_round_trips ? 2 * options->latency : 0;
    sim_schedule(transfer->owner, 0, report, transfer);
}

static struct end *end_new(struct sim_worker *worker, uint32_t index)
{
    static const struct wire_hooks hooks = {read_pipe, write_pipe, deliver, finished};
    const struct sim_options *options = &worker->sim->options;
    struct end *end = xcalloc(1, sizeof(*end));
    end->worker = worker;
    end->index = index;
    wire_init(&end->wire, &hooks, index != LINK_INDEX_MESSAGES);
    end->wire.resumes = options->protocol >= 2;
    if (options->batch_limit)
        end->wire.outbox.batch_limit = options->batch_limit;
    /* No chunk is copied, or some, or all. */
    end->wire.copy_limit = end->wire.resumes ? options->seed % 3 * options->chunk_bytes / 2 : 0;
    list_push(&worker->ends, &end->node);
    return end;
}

static struct wire *wire_for(struct sim_worker *worker, const struct route *route)
{
    struct sim_worker *peer =
        &worker->sim->hosts[route->host->id - 1].workers[route->remote_worker];
    if (route->local_worker != worker->index)
        sim_fail(worker->sim, "a worker uses another's link");
    list_each (node, &worker->ends) {
        struct end *end = container_of(node, struct end, node);
        if (end->other->worker == peer && end->index == route->index && !end->closed)
            return &end->wire;
    }
    struct end *end = end_new(worker, route->index);
    end->other = end_new(peer, route->index);
    end->other->other = end;
    if (worker->host->dead || peer->host->dead || peer->closing ||
        sim_separates(worker->host, peer->host))
        reset(end);
    return &end->wire;
}

static void watch(struct network *network, const struct route *route)
{
    if (!worker_of(network)->closing)
        wire_for(worker_of(network), route);
}

static void post(struct network *network, const struct route *route, const struct iovec *parts,
                 size_t count)
{
    if (!worker_of(network)->closing)
        outbox_post(wire_for(worker_of(network), route), parts, count);
}

static struct sim_worker *carrier_of(const struct transfer *transfer)
{
    const struct sim_worker *owner = transfer->owner;
    return &owner->host->workers[transfer->route.local_worker];
}

static void carry(struct task *task)
{
    struct transfer *transfer = container_of(task, struct transfer, task);
    wire_transfer(wire_for(carrier_of(transfer), &transfer->route), transfer);
}

static void start_transfer(struct network *network, struct transfer *transfer)
{
    transfer->owner = worker_of(network);
    worker_of(network)->host->transfers++;
    sim_send(worker_of(network), carrier_of(transfer), &transfer->task, carry);
}

static void cancel_here(struct task *task)
{
    struct cancellation *cancellation = container_of(task, struct cancellation, task);
    list_each (node, &cancellation->worker->ends) {
        struct end *end = container_of(node, struct end, node);
        if (!end->closed)
            wire_cancel(&end->wire, cancellation->group, cancellation->operation);
    }
    free(cancellation);
}

static void cancel(struct network *network, uint64_t group, uint64_t operation)
{
    struct sim_host *host = worker_of(network)->host;
    for (uint32_t i = 0; i < host->worker_count; i++) {
        struct cancellation *cancellation = xmalloc(sizeof(*cancellation));
        *cancellation = (struct cancellation){
            .worker = &host->workers[i], .group = group, .operation = operation};
        sim_send(worker_of(network), &host->workers[i], &cancellation->task, cancel_here);
    }
}

void sim_network_init(struct sim_worker *worker)
{
    worker->network = (struct network){watch, post, start_transfer, cancel};
    list_init(&worker->ends);
}

void sim_network_fini(struct sim_worker *worker)
{
    while (!list_empty(&worker->ends)) {
        struct end *end = list_take(&worker->ends, struct end, node);
        if (!end->closed && (end->wire.credits.count || !list_empty(&end->wire.promises) ||
                             !list_empty(&end->wire.waiting)))
            sim_fail(worker->sim, "a credit or a transfer is left");
        if (!end->closed)
            wire_fini(&end->wire);
        buffer_fini(&end->pipe);
        buffer_fini(&end->batches);
        free(end);
    }
}

static void write_all(struct end *end)
{
    while (!end->reset && !end->cut && wire_write(&end->wire) == WIRE_MORE)
        continue;
}

void sim_network_flush(struct sim_worker *worker)
{
    list_each (node, &worker->ends) {
        struct end *end = container_of(node, struct end, node);
        write_all(end);
        if (worker->closing && !end->reset && !end->wire.said_goodbye &&
            !wire_has_output(&end->wire)) {
            wire_say_goodbye(&end->wire);
            write_all(end);
        }
    }
}

/* NULL past the last. */
static struct end *open_end(const struct sim_host *host, uint64_t nth)
{
    for (uint32_t i = 0; i < host->worker_count; i++) {
        list_each (node, &host->workers[i].ends) {
            struct end *end = container_of(node, struct end, node);
            if (!end->reset && nth-- == 0)
                return end;
        }
    }
    return NULL;
}

uint32_t sim_link_count(const struct sim_host *host)
{
    uint32_t count = 0;
    while (open_end(host, count))
        count++;
    return count;
}

static void resume(void *subject)
{
    struct end *end = subject;
    if (end->reset || !end->cut)
        return;
    if (!wire_resume(&end->wire, end->received_by_peer))
        sim_fail(end->worker->sim, "%s", end->wire.failure);
    end->cut = false;
    end->worker->sim->resumes++;
    read_arrived(end);
}

/* What is on its way to this end is lost. */
static void cut(struct end *end)
{
    struct sim *sim = end->worker->sim;
    buffer_consume(&end->pipe, buffer_size(&end->pipe));
    if (buffer_size(&end->batches))
        memset(buffer_data(&end->batches), 0, buffer_size(&end->batches));
    end->arrived = 0;
    end->received_by_peer = end->other->wire.received;
    end->cut = true;
    sim_schedule(end->worker, 3 * sim->options.latency, resume, end);
}

bool sim_cut_link(struct sim_host *host, uint64_t nth)
{
    struct end *end = open_end(host, nth % max_u64(1, sim_link_count(host)));
    if (end && !end->cut && !end->other->cut) {
        cut(end);
        cut(end->other);
    }
    return end;
}

bool sim_lose_link(struct sim_host *host, uint64_t nth)
{
    struct end *end = open_end(host, nth % max_u64(1, sim_link_count(host)));
    if (end)
        reset(end);
    return end;
}

void sim_isolate(struct sim_host *host)
{
    host->dead = true;
    while (sim_lose_link(host, 0))
        continue;
}

bool sim_separates(const struct sim_host *a, const struct sim_host *b)
{
    const struct sim *sim = a->sim;
    return sim->now < sim->partition_until &&
           ((sim->partition_side >> a->index ^ sim->partition_side >> b->index) & 1);
}

void sim_cut_separated_links(struct sim *sim)
{
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->host_count; host++) {
        struct end *end;
        for (uint64_t nth = 0; (end = open_end(host, nth));) {
            if (sim_separates(host, end->other->worker->host))
                reset(end);
            else
                nth++;
        }
    }
}

static void begin_closing(void *subject)
{
    ((struct sim_worker *)subject)->closing = true;
}

void sim_close_links(struct sim_host *host)
{
    for (uint32_t i = 0; i < host->worker_count; i++)
        sim_schedule(&host->workers[i], 0, begin_closing, &host->workers[i]);
}

void sim_stall_messages(struct sim_host *from, struct sim_host *to, bool stalled)
{
    struct end *end;
    for (uint64_t nth = 0; (end = open_end(to, nth)); nth++) {
        if (end->other->worker->host == from && end->index == LINK_INDEX_MESSAGES) {
            end->stalled = stalled;
            sim_schedule(end->worker, 0, read_arrived, end);
        }
    }
}

bool sim_links_are_at_rest(const struct sim_host *host)
{
    size_t waiting = 0;
    struct end *end;
    for (uint64_t nth = 0; (end = open_end(host, nth)); nth++) {
        if (!wire_is_at_rest(&end->wire))
            return false;
        waiting += end->wire.sends.count + end->wire.receives.count;
    }
    return waiting == host->transfers; /* or some are in the mail */
}

static void finish_at_once(struct wire *wire, struct transfer *transfer)
{
    (void)wire;
    report(transfer);
}

static size_t replace_wire(struct end *end)
{
    static const struct wire_hooks last_hooks = {.finished = finish_at_once};
    struct wire *wire = &end->wire;
    const struct wire old = *wire;
    struct saving saving = {0};
    Handover__Wire *saved = sim_repack(wire_save(&saving, wire));
    arena_fini(&saving.arena);
    wire->hooks = &last_hooks;
    wire_fini(wire);
    wire_init(wire, old.hooks, old.carries_chunks);
    wire->copy_limit = old.copy_limit;
    wire->outbox.batch_limit = old.outbox.batch_limit;
    wire_restore(wire, saved);
    size_t promises = saved->n_promises;
    handover__wire__free_unpacked(saved, NULL);
    cut(end);
    cut(end->other);
    return promises;
}

size_t sim_replace_wires(struct sim_host *host)
{
    size_t promises = 0;
    struct end *end;
    for (uint64_t nth = 0; (end = open_end(host, nth)); nth++)
        promises += replace_wire(end);
    return promises;
}
