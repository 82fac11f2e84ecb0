/* What the rig's clients can do. */
#include <string.h>

#include "daemon/clients/queue/queue.h"
#include "daemon/forming/join.h"
#include "tests/fuzz/rig.h"

static void request(unsigned client, const Colld__Client__Request *message)
{
    uint8_t packed[256];
    rig_write_framed(client, (struct bytes){packed, colld__client__request__pack(message, packed)});
}

void rig_hello(unsigned client)
{
    Colld__Client__Hello hello = COLLD__CLIENT__HELLO__INIT;
    Colld__Client__Request message = COLLD__CLIENT__REQUEST__INIT;
    hello.protocol = CLIENT_PROTOCOL;
    message.body_case = COLLD__CLIENT__REQUEST__BODY_HELLO;
    message.hello = &hello;
    request(client, &message);
}

void rig_alloc(unsigned client, uint64_t bytes)
{
    Colld__Client__Alloc alloc = COLLD__CLIENT__ALLOC__INIT;
    Colld__Client__Request message = COLLD__CLIENT__REQUEST__INIT;
    alloc.bytes = bytes;
    message.body_case = COLLD__CLIENT__REQUEST__BODY_ALLOC;
    message.alloc = &alloc;
    request(client, &message);
}

void rig_join(unsigned client, uint32_t rank, uint32_t size, uint32_t flags)
{
    Colld__Client__Join join = COLLD__CLIENT__JOIN__INIT;
    Colld__Client__Request message = COLLD__CLIENT__REQUEST__INIT;
    join.name = "fuzz";
    join.rank = rank;
    join.size = size;
    join.flags = flags;
    join.weight = 10;
    join.timeout_ms = -1;
    join.knows_board = true;
    message.id = rank + 1;
    message.body_case = COLLD__CLIENT__REQUEST__BODY_JOIN;
    message.join = &join;
    request(client, &message);
}

static struct queue *pick_queue(struct bytes *argument)
{
    struct queue *queues[RIG_CLIENTS];
    size_t count = 0;
    list_each (node, &rig_context()->forming.joins) {
        const struct join *join = container_of(node, struct join, node);
        if (join->formed && join->attachment && count < RIG_CLIENTS)
            queues[count++] = container_of(join->attachment, struct queue, attachment);
    }
    uint8_t choice = take_byte(argument);
    return count ? queues[choice % count] : NULL;
}

static void ring(struct queue *queue)
{
    queue->doorbell.rung(&queue->doorbell);
    rig_settle();
}

void action_submit(struct bytes argument)
{
    struct queue *queue = pick_queue(&argument);
    struct queue_entry entry;
    if (!queue)
        return;
    take(&argument, &entry, sizeof(entry));
    entry.site_bytes %= LABEL_MAX_BYTES + 2;
    entry.bytes =
        queue_entry_bytes(queue_counts_bytes(queue, &entry), entry.key_bytes + entry.site_bytes);
    char *submitted = queue->base + queue->layout.submit_offset;
    uint32_t size = queue->layout.submit_bytes;
    uint32_t tail = queue->header->submit_tail;
    ring_write(submitted, size, tail, &entry, sizeof(entry));
    ring_write(submitted, size, tail + (uint32_t)sizeof(entry), argument.data,
               min_u64(argument.size, size / 2));
    queue->header->submit_tail = tail + entry.bytes;
    ring(queue);
}

void action_serve(struct bytes argument)
{
    struct queue *queue = pick_queue(&argument);
    if (!queue)
        return;
    const struct queue_event *events = (void *)(queue->base + queue->layout.event_offset);
    uint32_t count = queue->layout.event_count;
    uint32_t head =
        queue->event_tail - min_u64(queue->event_tail - queue->header->event_head, count);
    for (; head != queue->event_tail; head++) {
        const struct queue_event *event = &events[head % count];
        if (event->kind != EVENT_FETCH && event->kind != EVENT_PUT)
            continue;
        REQUIRE(event->copy.queue_offset + event->copy.bytes <= queue->layout.bytes);
        queue->header->copies_done++;
    }
    queue->header->event_head = head;
    ring(queue);
}

void action_scribble(struct bytes argument)
{
    struct queue *queue = pick_queue(&argument);
    if (!queue)
        return;
    size_t offset = (size_t)take_byte(&argument) * sizeof(uint32_t);
    memcpy(queue->base + offset, argument.data,
           min_u64(argument.size, queue->layout.submit_offset - offset));
    ring(queue);
}

void action_journal(struct bytes argument)
{
    struct queue *queue = pick_queue(&argument);
    if (!queue || !queue->board.memory)
        return;
    struct journal *journal = queue->board.reader.journal;
    journal->latest = take_byte(&argument);
    journal->ended += (uint64_t)(int8_t)take_byte(&argument);
    journal->ticket = take_byte(&argument);
    take(&argument, &journal->records[journal->ended % JOURNAL_RECORDS], sizeof(*journal->records));
    engine_read_journals(&queue->attachment.worker->engine);
    rig_settle();
}

void action_disconnect(struct bytes argument)
{
    rig_disconnect(take_byte(&argument));
    rig_settle();
}

void action_wait(struct bytes argument)
{
    rig_wait((uint64_t)take_byte(&argument) * 100 * MILLISECOND);
}

struct shape seed_entry(enum call_kind kind, uint32_t rank, uint32_t size, unsigned variant)
{
    uint64_t count = variant & VARIANT_LARGE ? 70000 : 4;
    bool keyed = (variant & VARIANT_KEYED) && !kind_is_p2p(kind);
    bool staged = variant == VARIANT_KEYED;
    struct queue_entry entry = {
        .flags = keyed ? ENTRY_KEYED : 0,
        .key_bytes = keyed ? sizeof(ENTRY_KEY) - 1 : 0,
        .shape = {.count = kind == CALL_BARRIER || kind_count_arrays(kind) ? 0 : count,
                  .root = kind_is_p2p(kind) ? (int32_t)(rank ^ 1) : 0,
                  .kind = kind,
                  .type = kind == CALL_BARRIER ? 0 : COLLD_BF16,
                  .op = kind_reduces(kind) ? COLLD_SUM : 0},
        .timeout_ms = 1000,
        .in_region = staged ? REGION_STAGED : REGION_ARENA,
        .out_region = staged ? REGION_STAGED : REGION_FIRST_ID,
    };
    if (kind == CALL_BROADCAST)
        entry.in_region = entry.out_region;
    seed_add(&entry, sizeof(entry));
    for (uint32_t i = 0; i < kind_count_arrays(kind) * size; i++)
        seed_add(&count, sizeof(count));
    seed_add(ENTRY_KEY, entry.key_bytes);
    return entry.shape;
}
