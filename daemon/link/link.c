/* An open link: a wire on a stream. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/link/hub.h"
#include "daemon/net/ucx.h"
#include "proto/support/clock.h"

#define READS_PER_TURN 4
/* Enough for all that a socket holds, since a read takes at least a KiB. */
#define READS_AT_THE_END 65536

static struct link *link_of(struct wire *wire)
{
    return container_of(wire, struct link, wire);
}

static void count_bytes(_Atomic uint64_t *counter, ssize_t bytes)
{
    /* One thread writes, so this needs no locked instruction. */
    uint64_t before = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, before + (uint64_t)bytes, memory_order_relaxed);
}

/* The time from now on goes to the user whose chunk it is, if there is one. */
static void serve(struct link *link, const struct transfer *transfer)
{
    struct worker *worker = link->hub->worker;
    if (!transfer || transfer->error)
        return;
    if (!worker->meter.since)
        worker_stir(worker);
    worker_serve(worker, transfer->share.uid);
}

static ssize_t stream_failed(struct link *link)
{
    const struct stream *stream = link->connection.stream;
    wire_set_failure(&link->wire, "%s",
                     stream->ended && !link->wire.resumes
                         ? "the connection closed, so its daemon has probably died"
                         : stream->failure);
    return -1;
}

static ssize_t read_socket(struct wire *wire, const struct iovec *parts, int count)
{
    struct link *link = link_of(wire);
    serve(link, wire->receiving);
    ssize_t got = stream_read(link->connection.stream, parts, count);
    if (got <= 0)
        return got ? stream_failed(link) : 0;
    link_meter_input(link, (uint64_t)got);
    link->heard = link->hub->worker->engine.now;
    link->retries = 0;
    count_bytes(&link->hub->bytes_received, got);
    return got;
}

static ssize_t write_socket(struct wire *wire, const struct iovec *parts, int count)
{
    struct link *link = link_of(wire);
    serve(link, wire->out.sending);
    ssize_t written = stream_write(link->connection.stream, parts, count);
    if (written <= 0)
        return written ? stream_failed(link) : 0;
    link->spoke = link->hub->worker->engine.now;
    count_bytes(&link->hub->bytes_sent, written);
    link_meter_output(link, (uint64_t)written);
    return written;
}

static bool deliver(struct wire *wire, const void *message, size_t bytes)
{
    struct link *link = link_of(wire);
    return engine_deliver(&link->hub->worker->engine, link->name.daemon, message, bytes);
}

static void finished(struct wire *wire, struct transfer *transfer)
{
    serve(link_of(wire), transfer);
    transfer->round_trip = link_of(wire)->round_trip;
    hub_transfer_finished(link_of(wire)->hub, transfer);
}

static bool is_needed(struct wire *wire)
{
    const struct link *link = link_of(wire);
    return link->name.index == LINK_INDEX_MESSAGES &&
           engine_needs_link(&link->hub->worker->engine, link->name.daemon,
                             (uint16_t)link->name.remote_worker);
}

static uint64_t hash_name(struct link_name name)
{
    return hash_mix(name.daemon, (uint64_t)name.remote_worker << 32 | name.index);
}

struct link *link_find(struct hub *hub, struct link_name name)
{
    map_each_match (node, &hub->by_name, hash_name(name)) {
        struct link *link = container_of(node, struct link, by_name);
        if (memcmp(&link->name, &name, sizeof(name)) == 0)
            return link;
    }
    return NULL;
}

void link_begin(struct link *link)
{
    random_bytes(&link->id, sizeof(link->id));
    link->id |= 1;
    link->peer_id = link->pause_told_by = 0;
    link->heard = link->idle_since = clock_now();
}

struct link *link_new(struct hub *hub, struct link_name name)
{
    static const struct wire_hooks hooks = {read_socket, write_socket, deliver, finished,
                                            is_needed};
    struct link *link = xcalloc(1, sizeof(*link));
    link->hub = hub;
    link->name = name;
    link->peer.id = name.daemon;
    link_begin(link);
    wire_init(&link->wire, &hooks, name.index != LINK_INDEX_MESSAGES);
    list_init(&link->dirty_node);
    list_push(&hub->links, &link->node);
    hub->link_count++;
    hub->worker->listening++;
    map_insert(&hub->by_name, &link->by_name, hash_name(name));
    hub_links_changed(hub);
    return link;
}

void link_disconnect(struct link *link)
{
    link->hub->open_links -= link->state >= LINK_OPEN;
    connection_close(&link->connection);
    link->state = LINK_WAITING;
    link->blocked = false;
}

void link_fail(struct link *link)
{
    struct hub *hub = link->hub;
    log_debug("link %u to daemon %016" PRIx64 " closed: %s", link->name.index, link->name.daemon,
              link->wire.failure);
    link_disconnect(link);
    list_remove(&link->node);
    hub->link_count--;
    hub->worker->listening--;
    list_remove(&link->dirty_node);
    map_remove(&hub->by_name, &link->by_name);
    wire_fini(&link->wire);
    if (link->name.index == LINK_INDEX_MESSAGES)
        engine_link_lost(&hub->worker->engine, link->name.daemon,
                         (uint16_t)link->name.remote_worker, link->wire.failure,
                         link->wire.heard_goodbye);
    free(link);
    hub_links_changed(hub);
}

/* Polling will not announce it, so the link stays dirty, and each flush reads some more. */
static bool holds_input(const struct link *link)
{
    return link->state >= LINK_OPEN && link->connection.stream->holds_input;
}

void link_mark_dirty(struct link *link)
{
    if ((!link->blocked || holds_input(link)) && list_empty(&link->dirty_node))
        list_push(&link->hub->dirty, &link->dirty_node);
}

/* The last answer spares the peer from dialling to ask if it was heard. */
static void end(struct link *link)
{
    struct wire *wire = &link->wire;
    if (wire->heard_goodbye && wire->resumes && !link->blocked) {
        wire_ping(wire);
        wire_write(wire);
        wire_set_failure(wire, "its daemon has stopped");
    } else if (wire->closed && !wire->asking) {
        wire_write(wire);
    }
    if (wire->closed)
        link_forgotten(link);
    else
        link_fail(link);
}

/* Returns false if the link has lost its connection, and may be gone. */
static bool read_some(struct link *link, int reads)
{
    enum wire_result result = WIRE_MORE;
    while (result == WIRE_MORE && reads-- > 0)
        result = wire_read(&link->wire);
    if (link->wire.heard_pause)
        link_note_pause(link);
    if (result == WIRE_FAILED) {
        end(link);
        return false;
    }
    if (result == WIRE_CUT) {
        link_cut(link);
        return false;
    }
    if (wire_has_output(&link->wire) || holds_input(link))
        link_mark_dirty(link);
    return true;
}

static void on_event(uv_poll_t *poll, int status, int events)
{
    struct link *link = container_of(poll->data, struct link, connection);
    worker_stir(link->hub->worker);
    if (status < 0) {
        /* What the peer wrote before the error still counts. */
        wire_set_failure(&link->wire, "the connection was reset");
        if (read_some(link, READS_AT_THE_END))
            link_cut(link);
        return;
    }
    if (events & UV_WRITABLE || (link->blocked && link->connection.stream->indirect)) {
        link->blocked = false;
        uv_poll_start(poll, UV_READABLE, on_event);
        link_mark_dirty(link);
    }
    if (events & UV_READABLE)
        read_some(link, READS_PER_TURN);
}

static void on_news(void *owner)
{
    struct link *link = owner;
    link->blocked = false;
    link_mark_dirty(link);
}

/* Returns NULL, and the reason. */
static struct stream *ucx_stream_for(struct link *link, struct text *why)
{
    struct hub *hub = link->hub;
    if (!link->wire.resumes) {
        struct stream *stream =
            ucx_stream_v1_new(hub->mesh->ucx, connection_detach(&link->connection));
        text_set(why, "%s", strerror(errno));
        return stream;
    }
    if (!hub->ucx && !(hub->ucx = ucx_worker_new(hub->mesh->ucx, hub->worker, why)))
        return NULL;
    struct stream *stream = ucx_stream_new(hub->ucx, connection_detach(&link->connection),
                                           hub->mesh->self->id < link->name.daemon);
    stream->on_news = on_news;
    stream->owner = link;
    return stream;
}

/* Returns false if the link has failed, and is gone. */
static bool move_to_ucx(struct link *link)
{
    struct text why;
    struct stream *stream = ucx_stream_for(link, &why);
    if (stream) {
        connection_attach(&link->connection, &link->hub->worker->loop, stream);
        return true;
    }
    wire_set_failure(&link->wire, "cannot move it to UCX: %s", why.chars);
    link_fail(link);
    return false;
}

void link_open(struct link *link, struct link_position theirs)
{
    link->round_trip = stream_round_trip(link->connection.stream);
    link->since = link->spoke = clock_now();
    if (!link->peer_id) /* or connections that carry nothing could keep it alive for ever */
        link->heard = link->since;
    if (theirs.id && !link_resume(link, theirs))
        return;
    if (link->hub->mesh->ucx && !move_to_ucx(link))
        return;
    link->state = LINK_OPEN;
    link->hub->open_links++;
    uv_poll_start(link->connection.poll, UV_READABLE, on_event);
    link_mark_dirty(link);
    if (link->connection.stream->holds_input || link->connection.stream->indirect)
        read_some(link, 1);
}

/* Closing a socket with unread input would reset it and lose what is still on its way, so the peer
 * closes first. */
static void say_goodbye(struct link *link)
{
    if (!link->wire.said_goodbye) {
        wire_say_goodbye(&link->wire);
        link_mark_dirty(link);
    } else {
        link->state = LINK_DRAINED;
        if (!link->connection.stream->indirect)
            shutdown(link->connection.stream->fd, SHUT_WR);
    }
}

static void write_some(struct link *link)
{
    enum wire_result result = wire_write(&link->wire);
    if (result == WIRE_MORE)
        return;
    if (!holds_input(link))
        list_remove(&link->dirty_node);
    if (result == WIRE_FAILED) {
        link_fail(link);
    } else if (result == WIRE_CUT) {
        if (read_some(link, READS_AT_THE_END))
            link_cut(link);
    } else if (result == WIRE_BLOCKED) {
        link->blocked = true;
        link_meter_blocked(link);
        if (!link->connection.stream->on_news)
            uv_poll_start(link->connection.poll, UV_READABLE | UV_WRITABLE, on_event);
    } else if (link->hub->closing_until) {
        say_goodbye(link);
    }
}

void link_flush(struct link *link)
{
    if (holds_input(link) && !read_some(link, READS_PER_TURN))
        return;
    if (link->state == LINK_OPEN) {
        write_some(link);
    } else if (!holds_input(link)) {
        list_remove(&link->dirty_node);
        if (link->state == LINK_WAITING && link->dial_at <= clock_now())
            link_dial(link);
    }
}

/* A stream that has borrowed a chunk gives it back only by closing. The link then resumes. */
void link_cancel(struct link *link, uint64_t group, uint64_t operation)
{
    struct wire *wire = &link->wire;
    if (link->state >= LINK_OPEN && link->connection.stream->borrows &&
        (replay_holds(&wire->out, group, operation) ||
         transfer_belongs(wire->receiving, group, operation))) {
        link_note_cut(link, "a call was cancelled while UCX moved its data");
        link_disconnect(link);
    }
    wire_cancel(wire, group, operation);
    link_mark_dirty(link);
}

void link_ping(struct link *link)
{
    if (link->state != LINK_OPEN || wire_has_output(&link->wire))
        return;
    wire_ping(&link->wire);
    link_mark_dirty(link);
}
