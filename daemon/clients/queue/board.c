/* Making a group's board (proto/board.h). The daemon touches nothing in it but the bell. */
#include "proto/board.h"

#include <fcntl.h>
#include <stdlib.h>

#include "daemon/clients/queue/queue.h"
#include "daemon/context/shared_memory.h"
#include "proto/support/clock.h"

#define CELL_BYTES (128U << 10)
/* What a rank may read in an all-reduce that takes one round in place of two. */
#define WHOLE_READ_BYTES (16U << 10)
/* Past this the daemon's one pass over memory from colld_alloc is faster than copying. */
#define MAPPED_CALL_BYTES (256U << 10)

_Static_assert(CELL_BYTES >= BOARD_CELL_MIN_BYTES, "or a call could have too many rounds");

struct board_memory {
    uint32_t queues; /* that have yet to be freed */
    size_t bytes;
    struct board_header *header;
};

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

static void give(struct queue *queue, struct board_memory *memory, uint32_t limit)
{
    struct queue_board *board = &queue->board;
    board->memory = memory;
    board->layout.cell_bytes = CELL_BYTES;
    board->layout.whole_bytes = WHOLE_READ_BYTES / memory->queues;
    board->layout.call_bytes = limit;
    board->layout.mapped_call_bytes = (uint32_t)min_u64(limit, MAPPED_CALL_BYTES);
    board->reader = (struct journal_reader){
        .journal = (struct journal *)(queue->base + board->layout.journal_offset),
        .lag = &clock_pauses.skipped,
        .ring = ring};
    queue->layout.board = &board->layout;
}

/* A descriptor for each rank but the first, which has `fd` itself. If one fails, none is left. */
static bool share(struct attachment *const *attachments, uint32_t size, int fd)
{
    struct text why;
    queue_at(attachments, 0)->fds[2] = fd;
    for (uint32_t slot = 1; slot < size; slot++) {
        int copy = queue_at(attachments, slot)->fds[2] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (reserve_allows_descriptor(&attachments[0]->context->reserve, copy, DESCRIPTOR_FOR_JOB,
                                      &why))
            continue;
        for (slot += copy >= 0; slot--; queue_at(attachments, slot)->fds[2] = -1)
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
    struct board_memory made = {size, board_cell_offset(CELL_BYTES, size, 0)};
    struct text why;
    int fd;
    made.header = shared_map(context, "colld-board", made.bytes, &fd, &why);
    if (!made.header)
        return;
    if (!share(attachments, size, fd)) {
        shared_unmap(context, made.header, made.bytes);
        return;
    }
    struct board_memory *memory = xmemdup(&made, sizeof(made));
    for (uint32_t slot = 0; slot < size; slot++)
        give(queue_at(attachments, slot), memory, context->config->board_limit);
}

void board_leave(struct queue *queue)
{
    struct board_memory *memory = queue->board.memory;
    if (!memory || --memory->queues)
        return;
    shared_unmap(queue->attachment.context, memory->header, memory->bytes);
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
