#include "daemon/link/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/promise.h"

/* Among chunks, read little past a header, because what follows it has to be copied. */
#define READ_AHEAD_CHUNKS 1024
#define READ_AHEAD_MESSAGES (64U << 10)
/* Unless it is requested, an acknowledgement goes along with other frames once the first number of
 * bytes has come, and alone only after the second. */
#define ACK_ALONG_BYTES 4096
#define ACK_ALONE_BYTES (256U << 10)
/* Copied chunks leave together, up to about this. */
#define BATCH_BYTES (64U << 10)
/* While this much is unacknowledged, no chunk is copied. */
#define COPIES_MAX (WIRE_BACKLOG_MAX / 4)

static uint64_t hash_tag(const struct frame_tag *tag)
{
    return hash_mix(hash_mix(tag->group ^ tag->operation, tag->slice), tag->step);
}

static struct transfer *take_waiting(struct map *map, const struct frame_tag *tag)
{
    map_each_match (node, map, hash_tag(tag)) {
        struct transfer *transfer = container_of(node, struct transfer, by_tag);
        if (memcmp(&transfer->tag, tag, sizeof(*tag)) == 0) {
            map_remove(map, node);
            list_remove(&transfer->node);
            return transfer;
        }
    }
    return NULL;
}

static bool take_credit(struct wire *wire, const struct frame_tag *tag)
{
    map_each_match (node, &wire->credits, hash_tag(tag)) {
        struct credit *credit = container_of(node, struct credit, by_tag);
        if (memcmp(&credit->tag, tag, sizeof(*tag)) == 0) {
            map_remove(&wire->credits, node);
            list_push(&wire->spare_credits, &credit->node);
            return true;
        }
    }
    return false;
}

void wire_init(struct wire *wire, const struct wire_hooks *hooks, bool carries_chunks)
{
    *wire = (struct wire){.hooks = hooks, .carries_chunks = carries_chunks};
    outbox_init(&wire->outbox);
    list_init(&wire->waiting);
    list_init(&wire->spare_credits);
    list_init(&wire->promises);
    fair_init(&wire->ready);
    replay_init(&wire->out, 0);
}

void wire_set_failure(struct wire *wire, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(wire->failure, sizeof(wire->failure), format, args);
    va_end(args);
}

static void fail_transfer(struct wire *wire, struct transfer *transfer)
{
    if (!transfer)
        return;
    transfer->error = xstrdup(wire->failure);
    wire->hooks->finished(wire, transfer);
}

static void free_credit(struct map_node *node)
{
    free(container_of(node, struct credit, by_tag));
}

void wire_fini(struct wire *wire)
{
    while (!list_empty(&wire->waiting))
        fail_transfer(wire, list_take(&wire->waiting, struct transfer, node));
    for (struct fair_item *item; (item = fair_pop(&wire->ready));)
        fail_transfer(wire, container_of(item, struct transfer, share));
    while (!list_empty(&wire->out.held))
        fail_transfer(wire, list_take(&wire->out.held, struct transfer, node));
    fail_transfer(wire, wire->receiving);
    while (!list_empty(&wire->spare_credits))
        free(list_take(&wire->spare_credits, struct credit, node));
    while (!list_empty(&wire->promises))
        promise_free(wire, list_first(&wire->promises, struct promise, node));
    map_clear(&wire->credits, free_credit);
    map_fini(&wire->credits);
    map_fini(&wire->sends);
    map_fini(&wire->receives);
    outbox_fini(&wire->outbox);
    replay_fini(&wire->out);
    buffer_fini(&wire->in);
}

void wire_post(struct wire *wire, enum frame_kind kind, const struct iovec *parts, size_t count)
{
    struct frame_header header = {kind, 0};
    for (size_t i = 0; i < count; i++)
        header.bytes += (uint32_t)parts[i].iov_len;
    replay_append(&wire->out, &header, sizeof(header));
    for (size_t i = 0; i < count; i++)
        replay_append(&wire->out, parts[i].iov_base, parts[i].iov_len);
    if (kind == FRAME_MESSAGE) {
        wire->owed = wire->out.end;
        wire->used = true;
    }
}

/* What follows a question to close may end up on a new link, where these offsets mean nothing. */
static bool may_ack(const struct wire *wire)
{
    return wire->resumes && !wire->said_goodbye && !wire->asking;
}

static void post_ack(struct wire *wire)
{
    wire_post(wire, FRAME_ACK, &(struct iovec){&wire->received, sizeof(wire->received)}, 1);
    wire->acknowledged = wire->received;
    wire->last_ack = wire->out.end;
    if (wire->ack_requested)
        wire->owed = wire->out.end;
    wire->ack_requested = false;
}

void wire_ping(struct wire *wire)
{
    if (wire->said_goodbye)
        return;
    if (may_ack(wire))
        post_ack(wire);
    else
        wire_post(wire, FRAME_PING, NULL, 0);
}

void wire_announce_pause(struct wire *wire, uint32_t milliseconds)
{
    wire_post(wire, FRAME_PAUSE, &(struct iovec){&milliseconds, sizeof(milliseconds)}, 1);
    wire_post(wire, FRAME_ACK_REQUEST, NULL, 0);
}

void wire_say_goodbye(struct wire *wire)
{
    outbox_flush(wire);
    if (may_ack(wire))
        post_ack(wire);
    wire_post(wire, FRAME_GOODBYE, NULL, 0);
    wire->said_goodbye = true;
}

bool wire_is_idle(struct wire *wire)
{
    return wire->confirmed >= wire->owed && list_empty(&wire->out.held) &&
           list_empty(&wire->waiting) && list_empty(&wire->promises) &&
           list_empty(&wire->ready.items) && !wire->credits.count && !wire->unreceived &&
           !wire->said_goodbye && !(wire->hooks->is_needed && wire->hooks->is_needed(wire));
}

void wire_ask_to_close(struct wire *wire)
{
    wire_post(wire, FRAME_CLOSE, &(struct iovec){&wire->received, sizeof(wire->received)}, 1);
    wire->asking = wire->out.end;
}

void wire_restart(struct wire *wire)
{
    replay_seek(&wire->out, wire->asking);
    replay_release(&wire->out, wire->asking);
    replay_renumber(&wire->out);
    buffer_consume(&wire->in, buffer_size(&wire->in));
    wire->owed -= min_u64(wire->owed, wire->asking);
    wire->asking = wire->confirmed = wire->received = wire->acknowledged = wire->last_ack = 0;
    wire->closed = wire->ack_requested = false;
    outbox_restart(wire);
}

static void post_tag(struct wire *wire, enum frame_kind kind, struct frame_tag *tag)
{
    wire_post(wire, kind, &(struct iovec){tag, sizeof(*tag)}, 1);
    wire->owed = wire->out.end;
}

void wire_transfer(struct wire *wire, struct transfer *transfer)
{
    transfer->error = NULL;
    wire->used = true;
    if (transfer->sends && take_credit(wire, &transfer->tag)) {
        fair_push(&wire->ready, &transfer->share, transfer->tag.bytes);
        return;
    }
    struct promise *promise = transfer->sends ? NULL : promise_find(wire, &transfer->tag);
    bool credited = promise;
    if (promise && promise_redeem(wire, promise, transfer))
        return;
    list_push(&wire->waiting, &transfer->node);
    map_insert(transfer->sends ? &wire->sends : &wire->receives, &transfer->by_tag,
               hash_tag(&transfer->tag));
    if (!transfer->sends && !credited)
        post_tag(wire, FRAME_CREDIT, &transfer->tag);
}

void wire_cancel(struct wire *wire, uint64_t group, uint64_t operation)
{
    list_each (node, &wire->waiting) {
        struct transfer *transfer = container_of(node, struct transfer, node);
        if (!transfer_belongs(transfer, group, operation))
            continue;
        list_remove(node);
        map_remove(transfer->sends ? &wire->sends : &wire->receives, &transfer->by_tag);
        if (!transfer->sends)
            post_tag(wire, FRAME_REVOKE, &transfer->tag);
        wire->hooks->finished(wire, transfer);
    }
    list_each (node, &wire->promises) {
        struct promise *promise = container_of(node, struct promise, node);
        if (promise->tag.group != group || promise->tag.operation != operation)
            continue;
        post_tag(wire, FRAME_REVOKE, &promise->tag);
        promise_free(wire, promise);
    }
    list_each (node, &wire->ready.items) {
        struct transfer *transfer = container_of(node, struct transfer, share.node);
        if (transfer_belongs(transfer, group, operation)) {
            list_remove(node);
            wire->hooks->finished(wire, transfer);
        }
    }
    /* A frame that has begun must end, and with its true bytes. */
    struct list detached;
    list_init(&detached);
    replay_detach(&wire->out, group, operation, &detached);
    while (!list_empty(&detached))
        wire->hooks->finished(wire, list_take(&detached, struct transfer, node));
    if (transfer_belongs(wire->receiving, group, operation)) {
        wire->hooks->finished(wire, wire->receiving);
        wire->receiving = NULL;
    }
}

/* Only one acknowledgement at a time waits to be written, so requests cannot pile them up. */
static bool ack_is_due(const struct wire *wire, uint64_t after_bytes)
{
    return may_ack(wire) && wire->last_ack <= wire->out.written &&
           (wire->ack_requested || wire->received - wire->acknowledged >= after_bytes);
}

bool wire_has_output(const struct wire *wire)
{
    return wire->out.written < wire->out.end || !list_empty(&wire->ready.items) ||
           ack_is_due(wire, ACK_ALONE_BYTES);
}

static void start_sending(struct wire *wire, struct transfer *transfer)
{
    post_tag(wire, FRAME_DATA, &transfer->tag);
    if (transfer->tag.bytes <= wire->copy_limit && buffer_size(&wire->out.copied) < COPIES_MAX) {
        replay_append(&wire->out, transfer->data, transfer->tag.bytes);
        wire->hooks->finished(wire, transfer);
    } else {
        replay_hold(&wire->out, transfer);
        if (wire->resumes)
            wire_post(wire, FRAME_ACK_REQUEST, NULL, 0);
    }
    wire->owed = wire->out.end;
}

static void release(struct wire *wire)
{
    uint64_t offset = min_u64(wire->confirmed, wire->out.written);
    for (struct transfer *transfer; (transfer = replay_release(&wire->out, offset));)
        wire->hooks->finished(wire, transfer);
}

enum wire_result wire_write(struct wire *wire)
{
    struct replay *out = &wire->out;
    if (!wire_has_output(wire))
        return WIRE_IDLE;
    if (ack_is_due(wire, ACK_ALONG_BYTES))
        post_ack(wire);
    while (!list_empty(&wire->ready.items) && !out->sending &&
           out->end - out->written < BATCH_BYTES)
        start_sending(wire, container_of(fair_pop(&wire->ready), struct transfer, share));
    struct iovec parts[REPLAY_PARTS] = {0};
    ssize_t written = wire->hooks->write(wire, parts, replay_gather(out, parts));
    if (written < 0)
        return WIRE_CUT;
    replay_advance(out, (size_t)written);
    if (!wire->resumes)
        wire->confirmed = out->written;
    release(wire);
    if (out->cursor > WIRE_BACKLOG_MAX) {
        wire_set_failure(wire, "it reads, and does not acknowledge what it has read");
        return WIRE_FAILED;
    }
    if ((size_t)written < parts[0].iov_len + parts[1].iov_len + parts[2].iov_len)
        return WIRE_BLOCKED;
    return wire_has_output(wire) ? WIRE_MORE : WIRE_IDLE;
}

/* A peer that has read past the question to close has declined. */
static void confirm(struct wire *wire, uint64_t offset)
{
    wire->confirmed = max_u64(wire->confirmed, offset);
    if (wire->confirmed >= wire->asking)
        wire->asking = 0;
    release(wire);
    outbox_advance(wire);
}

bool wire_resume(struct wire *wire, uint64_t received)
{
    if (received < wire->confirmed || received > wire->out.end) {
        wire_set_failure(wire, "it asks to resume the link at an impossible offset");
        return false;
    }
    replay_seek(&wire->out, received);
    confirm(wire, received);
    return true;
}

bool wire_accept_credit(struct wire *wire, const struct frame_tag *tag)
{
    struct transfer *send = take_waiting(&wire->sends, tag);
    if (send) {
        fair_push(&wire->ready, &send->share, tag->bytes);
        return true;
    }
    if (wire->credits.count >= WIRE_CREDITS_MAX)
        return false;
    struct credit *credit = list_empty(&wire->spare_credits)
                                ? xmalloc(sizeof(*credit))
                                : list_take(&wire->spare_credits, struct credit, node);
    credit->tag = *tag;
    map_insert(&wire->credits, &credit->by_tag, hash_tag(tag));
    return true;
}

static bool accept_tagged(struct wire *wire, struct frame_header header, const char *body)
{
    struct frame_tag tag;
    if (!wire->carries_chunks || header.bytes != sizeof(tag))
        return false;
    memcpy(&tag, body, sizeof(tag));
    if (!tag.bytes || tag.bytes > FRAME_MAX_CHUNK)
        return false;
    if (header.kind == FRAME_CREDIT)
        return wire_accept_credit(wire, &tag);
    if (header.kind == FRAME_REVOKE) {
        take_credit(wire, &tag);
    } else {
        wire->receiving = take_waiting(&wire->receives, &tag);
        wire->filling = wire->receiving ? NULL : promise_find_empty(wire, &tag);
        wire->unreceived = tag.bytes;
    }
    return true;
}

/* One that is replayed may be older than the offset at which the link resumed. */
static bool accept_ack(struct wire *wire, struct frame_header header, const char *body)
{
    uint64_t offset;
    if (header.bytes != sizeof(offset))
        return false;
    memcpy(&offset, body, sizeof(offset));
    if (offset > wire->out.end)
        return false;
    confirm(wire, offset);
    return true;
}

static bool accept_close(struct wire *wire, struct frame_header header, const char *body)
{
    if (!accept_ack(wire, header, body))
        return false;
    uint64_t received; /* when it asked; `confirmed` may be later */
    memcpy(&received, body, sizeof(received));
    wire->ack_requested = true;
    if (received >= wire->owed && !wire->asking && wire_is_idle(wire)) {
        wire_post(wire, FRAME_CLOSED, NULL, 0);
        wire->said_goodbye = wire->closed = true;
    }
    return true;
}

static bool accept_pause(struct wire *wire, struct frame_header header, const char *body)
{
    if (header.bytes != sizeof(wire->pause_ms))
        return false;
    memcpy(&wire->pause_ms, body, sizeof(wire->pause_ms));
    wire->heard_pause = true;
    return true;
}

static bool accept_frame(struct wire *wire, struct frame_header header, const char *body)
{
    if (header.kind != FRAME_PING && header.kind <= FRAME_DATA) {
        wire->used = true;
        wire->asking = 0; /* the peer has a use for the link, so it will decline */
    }
    switch (header.kind) {
    case FRAME_MESSAGE:
        return !wire->carries_chunks && wire->hooks->deliver(wire, body, header.bytes);
    case FRAME_PING:
        return true;
    case FRAME_CREDIT:
    case FRAME_REVOKE:
    case FRAME_DATA:
        return accept_tagged(wire, header, body);
    case FRAME_ACK:
        return wire->resumes && accept_ack(wire, header, body);
    case FRAME_ACK_REQUEST:
        wire->ack_requested = true;
        return wire->resumes && !header.bytes;
    case FRAME_PAUSE:
        return wire->resumes && accept_pause(wire, header, body);
    case FRAME_CLOSE:
        return wire->resumes && accept_close(wire, header, body);
    case FRAME_CLOSED:
        wire->closed = wire->asking;
        return wire->closed;
    default:
        return false;
    }
}

static char *chunk_position(const struct wire *wire)
{
    return (char *)wire->receiving->data + wire->receiving->tag.bytes - wire->unreceived;
}

static void chunk_advance(struct wire *wire, size_t bytes)
{
    wire->unreceived -= bytes;
    if (!wire->unreceived)
        wire->filling = NULL;
    if (wire->unreceived || !wire->receiving)
        return;
    wire->hooks->finished(wire, wire->receiving);
    wire->receiving = NULL;
}

/* Acts on all that is whole in the input buffer. */
static bool parse(struct wire *wire)
{
    for (size_t size; (size = buffer_size(&wire->in));) {
        const char *data = buffer_data(&wire->in);
        if (wire->unreceived) {
            size = min_u64(size, wire->unreceived);
            if (wire->receiving)
                memcpy(chunk_position(wire), data, size);
            else if (wire->filling)
                buffer_append(&wire->filling->data, data, size);
            buffer_consume(&wire->in, size);
            chunk_advance(wire, size);
            continue;
        }
        struct frame_header header;
        if (size < sizeof(header))
            break;
        memcpy(&header, data, sizeof(header));
        if (header.kind == FRAME_GOODBYE) {
            wire->heard_goodbye = true;
            wire_set_failure(wire, "its daemon has stopped");
            return false;
        }
        if (header.bytes <= FRAME_MAX_MESSAGE && size < sizeof(header) + header.bytes)
            break;
        if (header.bytes > FRAME_MAX_MESSAGE ||
            !accept_frame(wire, header, data + sizeof(header))) {
            wire_set_failure(wire, "it sent a malformed frame (kind %u)", header.kind);
            return false;
        }
        if (wire->closed) {
            wire_set_failure(wire, "it was idle");
            return false;
        }
        buffer_consume(&wire->in, sizeof(header) + header.bytes);
    }
    return true;
}

static uint64_t posted_bytes(const struct wire *wire)
{
    return wire->out.end + wire->outbox.bytes;
}

enum wire_result wire_read(struct wire *wire)
{
    bool drops = wire->unreceived && !wire->receiving;
    size_t ahead = wire->carries_chunks && !drops ? READ_AHEAD_CHUNKS : READ_AHEAD_MESSAGES;
    size_t direct = wire->receiving ? wire->unreceived : 0;
    struct iovec parts[2] = {{direct ? chunk_position(wire) : NULL, direct},
                             {buffer_reserve(&wire->in, ahead), ahead}};
    ssize_t got =
        direct ? wire->hooks->read(wire, parts, 2) : wire->hooks->read(wire, parts + 1, 1);
    if (got < 0)
        return WIRE_CUT;
    wire->received += (size_t)got;
    size_t landed = min_u64((size_t)got, direct);
    if (landed)
        chunk_advance(wire, landed);
    wire->in.end += (size_t)got - landed;
    uint64_t posted = posted_bytes(wire);
    if (!parse(wire))
        return WIRE_FAILED;
    wire->answers += max_u64(posted, posted_bytes(wire)) - posted;
    wire->answers = min_u64(wire->answers, buffer_size(&wire->out.copied) + wire->outbox.bytes);
    if (wire->answers > WIRE_BACKLOG_MAX) {
        wire_set_failure(wire, "it asks for more and more, and does not read the answers");
        return WIRE_FAILED;
    }
    return (size_t)got == direct + ahead ? WIRE_MORE : WIRE_IDLE;
}
