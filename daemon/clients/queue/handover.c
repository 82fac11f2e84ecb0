#include "daemon/clients/queue/handover.h"

#include "daemon/context/shared_memory.h"
#include "proto/board.h"

static struct queue *queue_of(struct member_ops *ops)
{
    return container_of(ops, struct queue, ops);
}

static Handover__Board *save_board(struct saving *saving, const struct queue_board *board)
{
    const struct journal_reader *reader = &board->reader;
    Handover__Board *saved = SAVING_NEW(saving, board);
    saved->fd = saving_descriptor(saving, board->memory->fd);
    saved->counted = board->counted;
    saved->cookie = board->cookie;
    saved->finished = reader->finished;
    saved->ended = reader->ended;
    saved->bytes = reader->bytes;
    saved->wait_ns = reader->wait_ns;
    saved->run_ns = reader->run_ns;
    saved->queued = reader->queued;
    saved->notice_made = reader->notice.made;
    saved->notice_submitted = reader->notice.submitted;
    saved->notice_timeout_ms = reader->notice.timeout_ms;
    return saved;
}

Handover__Queue *queue_save(struct saving *saving, const struct queue *queue)
{
    Handover__Queue *saved = SAVING_NEW(saving, queue);
    saved->layout = (Colld__Client__Joined *)&queue->layout;
    saved->fd = saving_descriptor(saving, queue->fd);
    saved->doorbell = saving_descriptor(saving, queue->doorbell.fd);
    saved->submit_head = queue->submit_head;
    saved->copies_asked = queue->copies_asked;
    saved->copies_done = queue->copies_done;
    saved->event_tail = queue->event_tail;
    saved->event_head = queue->event_head;
    saved->backlog = bytes_at(buffer_data(&queue->backlog), buffer_size(&queue->backlog));
    saved->backlog_max = queue->backlog_max;
    saved->has_expired = queue->has_expired;
    saved->board = queue->board.memory ? save_board(saving, &queue->board) : NULL;
    return saved;
}

/* The first of a group's queues maps it. */
static struct board_memory *find_board(struct context *context, const struct group *group,
                                       const Handover__Queue *saved, struct text *why)
{
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        if (group->members[slot].ops)
            return queue_of(group->members[slot].ops)->board.memory;
    struct board_memory made = {
        .bytes = board_cell_offset(saved->layout->board->cell_bytes, group->member_count, 0),
        .fd = saved->board->fd};
    made.header = shared_map_again(context, made.fd, made.bytes, why);
    return made.header ? xmemdup(&made, sizeof(made)) : NULL;
}

static void restore_board(struct queue_board *board, const Handover__Board *saved)
{
    struct journal_reader *reader = &board->reader;
    board->counted = saved->counted;
    board->cookie = saved->cookie;
    reader->finished = saved->finished;
    reader->ended = saved->ended;
    reader->bytes = saved->bytes;
    reader->wait_ns = saved->wait_ns;
    reader->run_ns = saved->run_ns;
    reader->queued = saved->queued;
    reader->notice = (struct journal_notice){saved->notice_made, saved->notice_submitted,
                                             saved->notice_timeout_ms};
}

struct queue *queue_restore(struct context *context, struct member *member,
                            struct client_memory *memory, const Handover__Queue *saved,
                            struct text *why)
{
    struct queue *queue = queue_adopt(context, member->group->roster, memory, saved->layout,
                                      saved->fd, saved->doorbell, why);
    if (!queue)
        return NULL;
    queue->submit_head = saved->submit_head;
    queue->copies_asked = saved->copies_asked;
    queue->copies_done = saved->copies_done;
    queue->event_tail = saved->event_tail;
    queue->event_head = saved->event_head;
    buffer_append(&queue->backlog, saved->backlog.data, saved->backlog.len);
    queue->backlog_max = saved->backlog_max;
    queue->has_expired = saved->has_expired;
    if (saved->board) {
        struct board_memory *board = find_board(context, member->group, saved, why);
        if (!board)
            return NULL;
        queue->board.layout = *saved->layout->board;
        queue->board.layout.base = (ProtobufCMessage){&colld__client__board__descriptor};
        board_enter(queue, board);
        restore_board(&queue->board, saved->board);
    }
    queue->attachment.member = member;
    queue->attachment.ops->attach(&queue->attachment);
    /* The client may have had no need to ring, and its own bell may have been due. */
    queue->doorbell.rung(&queue->doorbell);
    bell_ring(memory->bell);
    return queue;
}

void queue_save_call(struct member_ops *ops, const struct call *call, struct buffer *entry)
{
    const struct queue_call *own = container_of(call, struct queue_call, call);
    buffer_append(entry, &own->entry, sizeof(own->entry));
    buffer_append(entry, own->tail,
                  queue_counts_bytes(queue_of(ops), &own->entry) + own->entry.key_bytes +
                      own->entry.site_bytes);
}

struct call *queue_restore_call(struct member_ops *ops, struct reader entry, bool stream_busy,
                                struct text *why)
{
    struct queue *queue = queue_of(ops);
    struct queue_call *call = xcalloc(1, sizeof(*call));
    reader_take(&entry, &call->entry, sizeof(call->entry));
    call->tail_capacity = entry.left + 1;
    call->tail = memcpy(xcalloc(call->tail_capacity, 1), entry.at, entry.left);
    const char *wrong = queue_decode(queue, &call->entry, call);
    if (wrong) {
        text_set(why, "it refuses a waiting call of rank %u in group \"%s\": %s",
                 queue->attachment.member->rank, queue->attachment.member->group->roster->name,
                 wrong);
        return NULL;
    }
    if (call->slot)
        ready_watch(queue, call, stream_busy);
    heap_take(queue, call);
    return &call->call;
}
