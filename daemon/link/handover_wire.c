#include "daemon/base/util.h"
#include "daemon/link/handover.h"
#include "daemon/link/promise.h"

bool wire_is_at_rest(const struct wire *wire)
{
    return list_empty(&wire->ready.items) && list_empty(&wire->out.held) && !wire->receiving;
}

static ProtobufCBinaryData bytes_of(const struct buffer *buffer)
{
    return bytes_at(buffer_data(buffer), buffer_size(buffer));
}

static Handover__Promise *add_promise(struct saving *saving, Handover__Wire *wire,
                                      const struct frame_tag *tag)
{
    Handover__Promise *saved = SAVING_NEW(saving, promise);
    saved->tag = bytes_at(tag, sizeof(*tag));
    return SAVING_ADD(saving, wire, promises) = saved;
}

static void save_promises(struct saving *saving, const struct wire *wire, Handover__Wire *saved)
{
    list_each (node, &wire->waiting) {
        const struct transfer *transfer = container_of(node, struct transfer, node);
        if (!transfer->sends)
            add_promise(saving, saved, &transfer->tag);
    }
    list_each (node, &wire->promises) {
        const struct promise *promise = container_of(node, struct promise, node);
        Handover__Promise *kept = add_promise(saving, saved, &promise->tag);
        kept->data = bytes_of(&promise->data);
        kept->arriving = promise == wire->filling;
    }
}

Handover__Wire *wire_save(struct saving *saving, struct wire *wire)
{
    Handover__Wire *saved = SAVING_NEW(saving, wire);
    outbox_flush(wire);
    saved->resumes = wire->resumes;
    saved->start = wire->out.start;
    saved->output = bytes_of(&wire->out.copied);
    saved->confirmed = wire->confirmed;
    saved->owed = wire->owed;
    saved->asking = wire->asking;
    saved->received = wire->received;
    saved->ack_requested = wire->ack_requested;
    saved->input = bytes_of(&wire->in);
    saved->unreceived = wire->unreceived;
    for (struct map_node *node = NULL; (node = map_next(&wire->credits, node));)
        SAVING_ADD(saving, saved, credits) =
            bytes_at(&container_of(node, struct credit, by_tag)->tag, sizeof(struct frame_tag));
    save_promises(saving, wire, saved);
    return saved;
}

static struct frame_tag tag_from(ProtobufCBinaryData bytes)
{
    struct frame_tag tag = {0};
    memcpy(&tag, bytes.data, min_u64(bytes.len, sizeof(tag)));
    return tag;
}

void wire_restore(struct wire *wire, const Handover__Wire *saved)
{
    wire->resumes = saved->resumes;
    replay_init(&wire->out, saved->start);
    replay_append(&wire->out, saved->output.data, saved->output.len);
    wire->confirmed = saved->confirmed;
    wire->owed = saved->owed;
    wire->asking = saved->asking;
    wire->received = wire->acknowledged = saved->received; /* the handshake tells the peer */
    wire->ack_requested = saved->ack_requested;
    buffer_append(&wire->in, saved->input.data, saved->input.len);
    wire->unreceived = saved->unreceived;
    for (size_t i = 0; i < saved->n_credits; i++) {
        struct frame_tag tag = tag_from(saved->credits[i]);
        wire_accept_credit(wire, &tag);
    }
    for (size_t i = 0; i < saved->n_promises; i++) {
        const Handover__Promise *kept = saved->promises[i];
        struct promise *promise = promise_new(wire, tag_from(kept->tag));
        buffer_append(&promise->data, kept->data.data, kept->data.len);
        if (kept->arriving)
            wire->filling = promise;
    }
}
