#include "daemon/link/replay.h"

#include "daemon/base/util.h"

static struct transfer *held_after(const struct replay *replay, const struct list *node)
{
    return node->next == &replay->held ? NULL : container_of(node->next, struct transfer, node);
}

static uint64_t end_of(const struct transfer *chunk)
{
    return chunk->offset + chunk->tag.bytes;
}

/* How many copied bytes lie between an offset and the next held chunk, which may be NULL. */
static uint64_t gap(const struct replay *replay, uint64_t from, const struct transfer *chunk)
{
    return max_u64(from, chunk ? chunk->offset : replay->end) - from;
}

void replay_init(struct replay *replay, uint64_t start)
{
    *replay = (struct replay){.start = start, .written = start, .end = start};
    list_init(&replay->held);
}

void replay_fini(struct replay *replay)
{
    buffer_fini(&replay->copied);
}

void replay_append(struct replay *replay, const void *data, size_t bytes)
{
    buffer_append(&replay->copied, data, bytes);
    replay->end += bytes;
}

void replay_hold(struct replay *replay, struct transfer *transfer)
{
    transfer->offset = replay->end;
    replay->end += transfer->tag.bytes;
    list_push(&replay->held, &transfer->node);
    if (!replay->sending)
        replay->sending = transfer;
}

bool replay_holds(const struct replay *replay, uint64_t group, uint64_t operation)
{
    list_each (node, &replay->held)
        if (transfer_belongs(container_of(node, struct transfer, node), group, operation))
            return true;
    return false;
}

void replay_detach(struct replay *replay, uint64_t group, uint64_t operation, struct list *detached)
{
    if (!replay_holds(replay, group, operation))
        return;
    struct buffer old = replay->copied;
    uint64_t at = replay->start;
    replay->copied = (struct buffer){0};
    list_each (node, &replay->held) {
        struct transfer *chunk = container_of(node, struct transfer, node);
        size_t ahead = gap(replay, at, chunk);
        buffer_append(&replay->copied, buffer_data(&old), ahead);
        buffer_consume(&old, ahead);
        at += ahead;
        if (transfer_belongs(chunk, group, operation)) {
            buffer_append(&replay->copied, (char *)chunk->data + (at - chunk->offset),
                          end_of(chunk) - at);
            list_remove(node);
            list_push(detached, node);
        }
        at = end_of(chunk);
    }
    buffer_append(&replay->copied, buffer_data(&old), buffer_size(&old));
    buffer_fini(&old);
    replay_seek(replay, replay->written);
}

int replay_gather(const struct replay *replay, struct iovec parts[REPLAY_PARTS])
{
    const struct transfer *chunk = replay->sending;
    if (replay->written == replay->end)
        return 0;
    size_t ahead = gap(replay, replay->written, chunk);
    char *copied = replay->cursor ? buffer_data(&replay->copied) + replay->cursor
                                  : buffer_data(&replay->copied);
    parts[0] = (struct iovec){copied, ahead};
    if (!chunk)
        return 1;
    size_t sent = replay->written + ahead - chunk->offset;
    parts[1] = (struct iovec){(char *)chunk->data + sent, chunk->tag.bytes - sent};
    size_t behind = gap(replay, end_of(chunk), held_after(replay, &chunk->node));
    if (!behind)
        return 2;
    parts[2] = (struct iovec){copied + ahead, behind};
    return 3;
}

void replay_advance(struct replay *replay, uint64_t bytes)
{
    for (uint64_t target = replay->written + bytes;;) {
        struct transfer *chunk = replay->sending;
        size_t ahead = min_u64(gap(replay, replay->written, chunk), target - replay->written);
        replay->cursor += ahead;
        if (!chunk || target < end_of(chunk)) {
            replay->written = target;
            return;
        }
        replay->written = end_of(chunk);
        replay->sending = held_after(replay, &chunk->node);
    }
}

void replay_seek(struct replay *replay, uint64_t offset)
{
    replay->written = replay->start;
    replay->cursor = 0;
    replay->sending = held_after(replay, &replay->held);
    replay_advance(replay, offset - replay->start);
}

void replay_renumber(struct replay *replay)
{
    replay->end -= replay->start;
    replay->start = 0;
    replay_seek(replay, 0);
}

struct transfer *replay_release(struct replay *replay, uint64_t offset)
{
    if (offset <= replay->start)
        return NULL;
    struct transfer *chunk = held_after(replay, &replay->held);
    size_t ahead = min_u64(gap(replay, replay->start, chunk), offset - replay->start);
    buffer_consume(&replay->copied, ahead);
    replay->cursor -= ahead;
    if (!chunk || offset < end_of(chunk)) {
        replay->start = offset;
        return NULL;
    }
    replay->start = end_of(chunk);
    list_remove(&chunk->node);
    return chunk;
}
