/* Turns a queue entry into a call. Nothing in it is trusted. */
#include "daemon/clients/queue/queue.h"

size_t queue_counts_bytes(const struct queue *queue, const struct queue_entry *entry)
{
    size_t size = group_layout(queue->attachment.member->group)->size;
    return kind_count_arrays(entry->shape.kind) * size * sizeof(uint64_t);
}

/* Sets `*data`, which stays NULL for a staged or empty buffer. */
static bool resolve(const struct queue *queue, uint32_t id, uint64_t offset, uint64_t bytes,
                    struct region **region, char **data)
{
    *data = NULL;
    if (!bytes || id == REGION_STAGED)
        return true;
    char *base = queue->base + queue->layout.arena_offset;
    uint64_t limit = queue->layout.arena_bytes;
    if (id != REGION_ARENA) {
        *region = region_find(queue->memory, id);
        if (!*region)
            return false;
        base = (*region)->base;
        limit = (*region)->bytes;
    }
    if (offset > limit || bytes > limit - offset)
        return false;
    *data = base + offset;
    return true;
}

static bool resolve_slot(const struct queue *queue, const struct queue_entry *entry,
                         struct queue_call *into)
{
    const struct region *region = into->regions[2] = region_find(queue->memory, entry->slot_region);
    if (!region || region->place != PLACE_HOST ||
        entry->slot_index >= region->bytes / sizeof(struct gpu_slot))
        return false;
    into->slot = (struct gpu_slot *)region->base + entry->slot_index;
    into->ticket = entry->ticket;
    return true;
}

/* The buffers that a call has are all on the host, or all aligned on one GPU. */
static bool find_place(const struct queue_call *call, const struct extents *extents, uint8_t *place)
{
    uint8_t in = call->regions[0] ? call->regions[0]->place : PLACE_HOST;
    uint8_t out = call->regions[1] ? call->regions[1]->place : PLACE_HOST;
    *place = extents->in_bytes ? in : out;
    if (in == PLACE_HOST && out == PLACE_HOST)
        return true;
    uintptr_t addresses = (uintptr_t)call->call.in | (uintptr_t)call->call.out;
    return (!extents->out_bytes || out == *place) &&
           addresses % type_size(call->call.shape.type) == 0;
}

static const char *decode_buffers(const struct queue *queue, const struct queue_entry *entry,
                                  const struct call_spec *spec, struct queue_call *into)
{
    struct call *call = &into->call;
    struct party *party = &call->party;
    struct extents extents;
    struct text why;
    if (spec_check(spec, queue->attachment.member->rank, &extents, &why))
        return "it submitted a call with invalid arguments";
    if (!resolve(queue, entry->in_region, entry->in_offset, extents.in_bytes, &into->regions[0],
                 &call->in) ||
        !resolve(queue, entry->out_region, entry->out_offset, extents.out_bytes, &into->regions[1],
                 &call->out))
        return "it named memory that is not its own";
    *party = (struct party){.in_staged = extents.in_bytes && !call->in,
                            .out_staged = extents.out_bytes && !call->out};
    if (!find_place(into, &extents, &party->place))
        return "it submitted GPU buffers that are misaligned, or not on one GPU";
    call->bytes = extents.in_bytes + extents.out_bytes;

    uint64_t in = (uintptr_t)call->in;
    uint64_t out = (uintptr_t)call->out;
    if (party->in_staged && party->out_staged && (entry->flags & ENTRY_IN_PLACE)) {
        in = extents.in_shift;
        out = extents.out_shift;
    } else if (!in || !out) {
        return NULL;
    }
    if (spec_check_overlap(spec, &extents, in, out, &party->in_place, &why))
        return "it submitted buffers that overlap";
    if (party->in_place)
        call->bytes = max_u64(extents.in_bytes, extents.out_bytes);
    return NULL;
}

const char *queue_decode(const struct queue *queue, const struct queue_entry *entry,
                         struct queue_call *into)
{
    struct call *call = &into->call;
    size_t counts_bytes = queue_counts_bytes(queue, entry);
    bool keyed = entry->flags & ENTRY_KEYED;
    if ((entry->flags & ~(ENTRY_KEYED | ENTRY_IN_PLACE | ENTRY_IN_TURN)) ||
        (!keyed && entry->key_bytes))
        return "it submitted a call with invalid flags";
    into->slot = NULL;
    call->stream_busy = false;
    call->done.address = NULL;
    if (entry->slot_region && !resolve_slot(queue, entry, into))
        return "it named a slot that is not its own";
    into->cookie = entry->cookie;
    call->member = queue->attachment.member;
    call->shape = entry->shape;
    call->counts = counts_bytes ? (const uint64_t *)into->tail : NULL;
    call->key = keyed ? into->tail + counts_bytes : NULL;
    call->key_bytes = entry->key_bytes;
    call->site = entry->site_bytes ? into->tail + counts_bytes + entry->key_bytes : NULL;
    call->tag = entry->tag;
    call->in_turn = (entry->flags & ENTRY_IN_TURN) && !kind_is_p2p(entry->shape.kind);
    call->timeout_ms = entry->timeout_ms;
    call->waited_ns = queue->board.memory ? entry->waited_ns : 0;
    struct call_spec spec = call_spec_of(call);
    return decode_buffers(queue, entry, &spec, into);
}
