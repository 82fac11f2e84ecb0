#include "daemon/link/outbox.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/wire.h"

/* A batch takes the peer a few milliseconds. */
#define BATCH_MESSAGES 1024
#define MESSAGE_UNIT_BYTES 4096

struct flow {
    struct list turn;
    struct map_node by_group;
    struct buffer messages; /* each after its size */
};

/* With its bucket, and what malloc adds. */
#define FLOW_BYTES (2 * sizeof(struct flow))

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){.batch_limit = BATCH_MESSAGES};
    list_init(&outbox->turns);
}

static void flow_free(struct map_node *node)
{
    struct flow *flow = container_of(node, struct flow, by_group);
    buffer_fini(&flow->messages);
    free(flow);
}

void outbox_fini(struct outbox *outbox)
{
    map_clear(&outbox->by_group, flow_free);
    map_fini(&outbox->by_group);
}

static struct flow *flow_of(struct outbox *outbox, uint64_t group)
{
    /* A peer may choose the id, but not the bucket. Equal hashes are equal ids. */
    uint64_t hash = hash_mix((uintptr_t)outbox, group);
    struct map_node *node = map_find(&outbox->by_group, hash);
    if (node)
        return container_of(node, struct flow, by_group);
    struct flow *flow = xcalloc(1, sizeof(*flow));
    map_insert(&outbox->by_group, &flow->by_group, hash);
    outbox->bytes += FLOW_BYTES;
    list_push(&outbox->turns, &flow->turn);
    return flow;
}

static void keep(struct outbox *outbox, const struct iovec *parts, size_t count)
{
    struct message_header header;
    memcpy(&header, parts->iov_base, sizeof(header));
    struct buffer *messages = &flow_of(outbox, header.group)->messages;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += parts[i].iov_len;
    buffer_append(messages, &bytes, sizeof(bytes));
    for (size_t i = 0; i < count; i++)
        buffer_append(messages, parts[i].iov_base, parts[i].iov_len);
    outbox->bytes += sizeof(bytes) + bytes;
}

static void send_message(struct wire *wire, const struct iovec *parts, size_t count)
{
    struct outbox *outbox = &wire->outbox;
    uint64_t start = wire->out.end;
    wire_post(wire, FRAME_MESSAGE, parts, count);
    outbox->batch += 1 + (uint32_t)((wire->out.end - start) / MESSAGE_UNIT_BYTES);
    if (outbox->batch < outbox->batch_limit || !wire->resumes)
        return;
    wire_post(wire, FRAME_ACK_REQUEST, NULL, 0);
    outbox->batch = 0;
    outbox->batch_ends[0] = outbox->batch_ends[1];
    outbox->batch_ends[1] = wire->out.end;
}

static void send_next(struct wire *wire)
{
    struct outbox *outbox = &wire->outbox;
    struct flow *flow = list_take(&outbox->turns, struct flow, turn);
    char *first = buffer_data(&flow->messages);
    size_t bytes;
    memcpy(&bytes, first, sizeof(bytes));
    send_message(wire, &(struct iovec){first + sizeof(bytes), bytes}, 1);
    buffer_consume(&flow->messages, sizeof(bytes) + bytes);
    outbox->bytes -= sizeof(bytes) + bytes;
    if (buffer_size(&flow->messages)) {
        list_push(&outbox->turns, &flow->turn);
    } else {
        map_remove(&outbox->by_group, &flow->by_group);
        flow_free(&flow->by_group);
        outbox->bytes -= FLOW_BYTES;
    }
}

static bool may_send(const struct wire *wire)
{
    return wire->confirmed >= wire->outbox.batch_ends[0];
}

void outbox_post(struct wire *wire, const struct iovec *parts, size_t count)
{
    if (list_empty(&wire->outbox.turns) && may_send(wire))
        send_message(wire, parts, count);
    else
        keep(&wire->outbox, parts, count);
}

void outbox_advance(struct wire *wire)
{
    while (!list_empty(&wire->outbox.turns) && may_send(wire))
        send_next(wire);
}

void outbox_flush(struct wire *wire)
{
    while (!list_empty(&wire->outbox.turns))
        send_next(wire);
}

void outbox_restart(struct wire *wire)
{
    wire->outbox.batch_ends[0] = wire->outbox.batch_ends[1] = 0;
    outbox_advance(wire);
}
