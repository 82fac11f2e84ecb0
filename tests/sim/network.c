/* Links as pairs of wires on bounded pipes. A daemon's id is its index plus one. */
#include <check.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

struct end {
    struct list node;
    struct sim_host *host;
    struct end *other;
    uint32_t index;
    struct wire wire;
    struct buffer pipe;    /* written by the other end, and not yet read */
    struct buffer batches; /* the sizes of the writes that are still on their way */
    size_t arrived;
    bool reset, closed;
};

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
    wire_set_failure(&end->wire, "the link was reset");
    wire_fini(&end->wire);
    if (end->index == LINK_INDEX_MESSAGES)
        engine_link_lost(&end->host->engine, end->other->host->index + 1, 0, "the link was reset",
                         false);
}

/* What is on its way is lost. Each end finds out in its own time. */
static void reset(struct end *end)
{
    end->reset = end->other->reset = true;
    sim_schedule(end->host, 0, close_end, end);
    sim_schedule(end->other->host, 0, close_end, end->other);
}

static void on_room(void *subject)
{
    (void)subject; /* every event ends in a flush */
}

static void on_arrival(void *subject)
{
    struct end *end = subject;
    size_t bytes;
    memcpy(&bytes, buffer_data(&end->batches), sizeof(bytes));
    buffer_consume(&end->batches, sizeof(bytes));
    end->arrived += bytes;
    while (end->arrived && !end->reset)
        if (wire_read(&end->wire) == WIRE_FAILED)
            ck_abort_msg("seed %lu: %s", end->host->sim->options.seed, end->wire.failure);
    if (!end->reset && wire_has_output(&end->other->wire))
        sim_schedule(end->other->host, 0, on_room, NULL);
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
    const struct sim_options *options = &to->host->sim->options;
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        size_t bytes = min_u64(parts[i].iov_len, options->pipe_bytes - buffer_size(&to->pipe));
        buffer_append(&to->pipe, parts[i].iov_base, bytes);
        total += bytes;
    }
    if (total) {
        buffer_append(&to->batches, &total, sizeof(total));
        sim_schedule(to->host, options->latency, on_arrival, to);
    }
    return (ssize_t)total;
}

static bool deliver(struct wire *wire, const void *message, size_t bytes)
{
    struct end *end = end_of(wire);
    return engine_deliver(&end->host->engine, end->other->host->index + 1, message, bytes);
}

static void report(void *subject)
{
    struct transfer *transfer = subject;
    transfer->done(transfer);
}

static void finished(struct wire *wire, struct transfer *transfer)
{
    sim_schedule(end_of(wire)->host, 0, report, transfer);
}

static struct end *end_new(struct sim_host *host, uint32_t index)
{
    static const struct wire_hooks hooks = {read_pipe, write_pipe, deliver, finished};
    struct end *end = xcalloc(1, sizeof(*end));
    end->host = host;
    end->index = index;
    wire_init(&end->wire, &hooks, index != LINK_INDEX_MESSAGES);
    list_push(&host->ends, &end->node);
    return end;
}

static struct wire *wire_for(struct network *network, const struct route *route)
{
    struct sim_host *host = container_of(network, struct sim_host, network);
    struct sim_host *peer = &host->sim->hosts[route->host->id - 1];
    list_each (node, &host->ends) {
        struct end *end = container_of(node, struct end, node);
        if (end->other->host == peer && end->index == route->index && !end->closed)
            return &end->wire;
    }
    struct end *end = end_new(host, route->index);
    end->other = end_new(peer, route->index);
    end->other->other = end;
    if (host->dead || peer->dead)
        reset(end);
    return &end->wire;
}

static void watch(struct network *network, const struct route *route)
{
    wire_for(network, route);
}

static void post(struct network *network, const struct route *route, const struct iovec *parts,
                 size_t count)
{
    wire_post(wire_for(network, route), FRAME_MESSAGE, parts, count);
}

static void start_transfer(struct network *network, struct transfer *transfer)
{
    wire_transfer(wire_for(network, &transfer->route), transfer);
}

static void cancel(struct network *network, uint64_t group, uint64_t operation)
{
    list_each (node, &container_of(network, struct sim_host, network)->ends) {
        struct end *end = container_of(node, struct end, node);
        if (!end->closed)
            wire_cancel(&end->wire, group, operation);
    }
}

void sim_network_init(struct sim_host *host)
{
    host->network = (struct network){watch, post, start_transfer, cancel};
    list_init(&host->ends);
}

void sim_network_fini(struct sim_host *host)
{
    while (!list_empty(&host->ends)) {
        struct end *end = list_take(&host->ends, struct end, node);
        if (!end->closed && (end->wire.credits.count || !list_empty(&end->wire.waiting)))
            ck_abort_msg("seed %lu: a credit or a transfer is left", host->sim->options.seed);
        if (!end->closed)
            wire_fini(&end->wire);
        buffer_fini(&end->pipe);
        buffer_fini(&end->batches);
        free(end);
    }
}

void sim_network_flush(struct sim_host *host)
{
    list_each (node, &host->ends) {
        struct end *end = container_of(node, struct end, node);
        while (!end->reset && wire_write(&end->wire) == WIRE_MORE)
            continue;
    }
}

uint32_t sim_link_count(const struct sim_host *host)
{
    uint32_t count = 0;
    list_each (node, &host->ends)
        count += !container_of(node, struct end, node)->reset;
    return count;
}

bool sim_cut_link(struct sim_host *host, uint64_t nth)
{
    nth %= max_u64(1, sim_link_count(host));
    list_each (node, &host->ends) {
        struct end *end = container_of(node, struct end, node);
        if (!end->reset && nth-- == 0) {
            reset(end);
            return true;
        }
    }
    return false;
}

void sim_isolate(struct sim_host *host)
{
    host->dead = true;
    while (sim_cut_link(host, 0))
        continue;
}
