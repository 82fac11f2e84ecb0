/* The network as an engine sees it. A transfer goes by mailbox to the worker that carries its
 * channel, and comes back the same way. */
#include "daemon/link/hub.h"

#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/net/ucx.h"
#include "proto/support/clock.h"

#define TICK_MAX_MS 250
#define CLOSE_PATIENCE (2 * SECOND)

struct cancellation {
    struct task task;
    struct hub *hub;
    uint64_t group, operation;
};

static struct hub *hub_of(struct network *network)
{
    return container_of(network, struct hub, network);
}

/* A new link dials when it is first flushed, since nothing may fail within a call from the core. */
static struct link *link_for(struct hub *hub, const struct route *route)
{
    struct link_name name = {route->host->id, route->remote_worker, route->index};
    struct link *link = link_find(hub, name);
    if (!link)
        link = link_new(hub, name);
    if (!*link->peer.data_address) {
        link->peer = *route->host;
        link_mark_dirty(link);
    }
    return link;
}

static void watch(struct network *network, const struct route *route)
{
    if (!hub_of(network)->closing_until)
        link_for(hub_of(network), route);
}

static void post(struct network *network, const struct route *route, const struct iovec *parts,
                 size_t count)
{
    if (hub_of(network)->closing_until)
        return;
    struct link *link = link_for(hub_of(network), route);
    outbox_post(&link->wire, parts, count);
    if (link->state == LINK_OPEN)
        link_mark_dirty(link);
}

static void report(struct task *task)
{
    struct transfer *transfer = container_of(task, struct transfer, task);
    transfer->done(transfer);
}

void hub_transfer_finished(struct hub *hub, struct transfer *transfer)
{
    struct hub *owner = transfer->owner;
    hub->worker->transfers--;
    worker_send(hub->worker, owner->worker, &transfer->task, report);
}

static struct hub *carrier_of(const struct transfer *transfer)
{
    const struct hub *owner = transfer->owner;
    return &owner->mesh->hubs[transfer->route.local_worker];
}

static void carry(struct task *task)
{
    struct transfer *transfer = container_of(task, struct transfer, task);
    struct hub *hub = carrier_of(transfer);
    hub->worker->transfers++;
    if (hub->closing_until) {
        transfer->error = xstrdup("this daemon is stopping");
        hub_transfer_finished(hub, transfer);
        return;
    }
    struct link *link = link_for(hub, &transfer->route);
    wire_transfer(&link->wire, transfer);
    if (link->state == LINK_OPEN)
        link_mark_dirty(link);
}

static void start_transfer(struct network *network, struct transfer *transfer)
{
    struct hub *hub = hub_of(network);
    transfer->owner = hub;
    worker_send(hub->worker, carrier_of(transfer)->worker, &transfer->task, carry);
}

static void cancel_here(struct task *task)
{
    struct cancellation *cancellation = container_of(task, struct cancellation, task);
    list_each (node, &cancellation->hub->links)
        link_cancel(container_of(node, struct link, node), cancellation->group,
                    cancellation->operation);
    free(cancellation);
}

static void cancel(struct network *network, uint64_t group, uint64_t operation)
{
    struct hub *hub = hub_of(network);
    for (uint32_t i = 0; i < hub->mesh->hub_count; i++) {
        struct cancellation *cancellation = xmalloc(sizeof(*cancellation));
        *cancellation = (struct cancellation){
            .hub = &hub->mesh->hubs[i], .group = group, .operation = operation};
        worker_send(hub->worker, cancellation->hub->worker, &cancellation->task, cancel_here);
    }
}

static bool flush(struct poller *poller)
{
    struct hub *hub = container_of(poller, struct hub, flusher);
    bool busy = !list_empty(&hub->dirty);
    list_each (node, &hub->dirty)
        link_flush(container_of(node, struct link, dirty_node));
    return busy;
}

static void on_tick(uv_timer_t *timer)
{
    struct hub *hub = container_of(timer, struct hub, tick);
    uint64_t now = clock_now();
    hub->worker->engine.now = now;
    list_each (node, &hub->links)
        link_tick(container_of(node, struct link, node), now);
    uv_stop(timer->loop); /* the worker has a turn to take before it sleeps on */
}

void hub_links_changed(struct hub *hub)
{
    uint64_t period = min_u64(TICK_MAX_MS, max_u64(1, hub->mesh->peer_timeout / MILLISECOND / 20));
    if (!list_empty(&hub->links)) {
        if (!uv_is_active((uv_handle_t *)&hub->tick))
            uv_timer_start(&hub->tick, on_tick, period, period);
        return;
    }
    uv_timer_stop(&hub->tick);
    if (hub->closing_until && !hub->reported_closed) {
        hub->reported_closed = true;
        uv_close((uv_handle_t *)&hub->tick, NULL);
        ucx_worker_free(hub->ucx);
        mailbox_post(hub->mesh->control, &hub->closer, mesh_on_hub_closed);
    }
}

void hub_tick_within(struct hub *hub, uint64_t delay)
{
    uint64_t milliseconds = max_u64(1, div_up(delay, MILLISECOND));
    uint64_t due_in = uv_timer_get_due_in(&hub->tick);
    if (milliseconds < due_in)
        uv_timer_start(&hub->tick, on_tick, milliseconds, uv_timer_get_repeat(&hub->tick));
}

void hub_announce_pause(struct hub *hub, uint32_t milliseconds)
{
    list_each (node, &hub->links) {
        struct link *link = container_of(node, struct link, node);
        if (!link->wire.resumes || link->wire.said_goodbye)
            continue;
        wire_announce_pause(&link->wire, milliseconds);
        link_mark_dirty(link);
    }
}

void hub_probe(struct task *task)
{
    struct hub *hub = container_of(task, struct hub, prober);
    hub->probing = false;
    list_each (node, &hub->links) {
        struct link *link = container_of(node, struct link, node);
        link_ping(link);
        if (link->state == LINK_WAITING) {
            link->dial_at = 0;
            link_mark_dirty(link);
        }
    }
}

void hub_close(struct task *task)
{
    struct hub *hub = container_of(task, struct hub, closer);
    hub->closing_until = clock_now() + CLOSE_PATIENCE;
    list_each (node, &hub->links) {
        struct link *link = container_of(node, struct link, node);
        if (link->state == LINK_OPEN)
            link_mark_dirty(link);
    }
    hub_links_changed(hub);
}

void hub_init(struct hub *hub, struct mesh *mesh, struct worker *worker)
{
    hub->network = (struct network){watch, post, start_transfer, cancel};
    hub->mesh = mesh;
    hub->worker = worker;
    list_init(&hub->links);
    list_init(&hub->dirty);
    uv_timer_init(&worker->loop, &hub->tick);
    hub->flusher.poll = flush;
    list_push(worker->outputs.next, &hub->flusher.node); /* ahead of any long pass */
}
