/* Making a group's board (proto/board.h). The daemon touches nothing in it but the bell. */
#include "proto/board.h"

#include <stdlib.h>

#include "daemon/clients/queue/queue.h"
#include "daemon/context/shared_memory.h"
#include "proto/support/clock.h"

#define CELL_BYTES (128U << 10)
/* What a rank may read in an all-reduce that takes one round in place of two. */
#define WHOLE_READ_BYTES (16U << 10)
/* Past this the daemon's one pass over memory from colld_alloc is faster than copying. A pair of
 * ranks copies least, and its calls take longer to earn back the hand-offs to the daemon. */
#define MAPPED_CALL_BYTES (256U << 10)
#define PAIR_MAPPED_CALL_BYTES (2U << 20)

_Static_assert(CELL_BYTES >= BOARD_CELL_MIN_BYTES, "or a call could have too many rounds");

static struct queue *queue_at(struct attachment *const *attachments, uint32_t slot)
{
    return container_of(attachments[slot], struct queue, attachment);
}

static bool suits(const struct roster *roster, struct attachment *const *attachments)
{
    uint32_t size = roster->layout.size;
    if (roster->layout.hosts > 1 || size < 2 || size > BOARD_RANKS_MAX)
        return false;
    for (uint32_t slot = 0; slot < size; slot++)
        if (attachments[slot]->ops != attachments[0]->ops ||
            !queue_at(attachments, slot)->board.known)
            return false;
    return true;
}

static void ring(struct journal_reader *reader)
{
    bell_ring(&container_of(reader, struct queue_board, reader)->memory->header->bell);
}

void board_enter(struct queue *queue, struct board_memory *memory)
{
    struct queue_board *board = &queue->board;
    memory->queues++;
    board->memory = memory;
    board->reader = (struct journal_reader){
        .journal = (struct journal *)(queue->base + board->layout.journal_offset),
        .lag = &clock_pauses.skipped,
        .ring = ring};
    queue->layout.board = &board->layout;
}

static void lay_out(Colld__Client__Board *layout, uint32_t size, uint32_t limit)
{
    layout->cell_bytes = CELL_BYTES;
    layout->whole_bytes = WHOLE_READ_BYTES / size;
    layout->call_bytes = limit;
    layout->mapped_call_bytes =
        (uint32_t)min_u64(limit, size == 2 ? PAIR_MAPPED_CALL_BYTES : MAPPED_CALL_BYTES);
}

/* A descriptor for each rank. If one fails, none is left. */
static bool share(struct attachment *const *attachments, uint32_t size, int fd)
{
    struct text why;
    for (uint32_t slot = 0; slot < size; slot++) {
        int copy = queue_at(attachments, slot)->fds[2] =
            shared_lend(attachments[0]->context, fd, &why);
        if (copy >= 0)
            continue;
        for (; slot--; queue_at(attachments, slot)->fds[2] = -1)
            close(queue_at(attachments, slot)->fds[2]);
        return false;
    }
    return true;
}

/* The daemon can run every call itself, so a shortage here fails nothing. */
void board_make(const struct roster *roster, struct attachment *const *attachments)
{
    struct context *context = attachments[0]->context;
    if (!context->config->board_limit || !suits(roster, attachments))
        return;
    uint32_t size = roster->layout.size;
    struct board_memory made = {.bytes = board_cell_offset(CELL_BYTES, size, 0)};
    struct text why;
    made.header = shared_map(context, "colld-board", made.bytes, &made.fd, &why);
    if (!made.header)
        return;
    if (!share(attachments, size, made.fd)) {
        shared_unmap(context, made.header, made.bytes, made.fd);
        return;
    }
    struct board_memory *memory = xmemdup(&made, sizeof(made));
    for (uint32_t slot = 0; slot < size; slot++) {
        lay_out(&queue_at(attachments, slot)->board.layout, size, context->config->board_limit);
        board_enter(queue_at(attachments, slot), memory);
    }
}

void board_leave(struct queue *queue)
{
    struct board_memory *memory = queue->board.memory;
    if (!memory || --memory->queues)
        return;
    shared_unmap(queue->attachment.context, memory->header, memory->bytes, memory->fd);
    free(memory);
}

uint64_t board_count_calls(struct queue_board *board, uint64_t age)
{
    uint64_t ended = board->memory ? board->reader.journal->ended : 0;
    if (ended <= board->counted || !journal_is_plausible(ended, age))
        return 0;
    uint64_t more = ended - board->counted;
    board->counted = ended;
    return more;
}
