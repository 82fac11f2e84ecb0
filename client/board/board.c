/* Mapping the board, and the order of a rank's calls. */
#include "client/board/board.h"

#include <errno.h>
#include <sys/mman.h>

#include "client/board/meeting.h"
#include "client/group.h"
#include "proto/support/mapping.h"

int board_open(colld_group *group, const Colld__Client__Board *layout, int fd)
{
    if (fd < 0)
        return EMFILE;
    size_t bytes = board_cell_offset(layout->cell_bytes, (uint32_t)group->size, 0);
    void *base = mapping_open(fd, bytes);
    if (base == MAP_FAILED)
        return errno;
    madvise(base, bytes, MADV_DONTFORK);
    struct simd_level levels[SIMD_LEVELS_MAX];
    simd_levels(levels);
    group->board =
        (struct board){.header = base,
                       .journal = (struct journal *)(group->queue.base + layout->journal_offset),
                       .rank = (uint32_t)group->rank,
                       .size = (uint32_t)group->size,
                       .cell_bytes = layout->cell_bytes,
                       .whole_bytes = layout->whole_bytes,
                       .call_bytes = layout->call_bytes,
                       .mapped_call_bytes = layout->mapped_call_bytes,
                       .kernel = levels[0].run};
    pthread_mutex_init(&group->board.order, NULL);
    return 0;
}

void board_close(struct board *board)
{
    if (!board->header)
        return;
    munmap(board->header, board_cell_offset(board->cell_bytes, board->size, 0));
    pthread_mutex_destroy(&board->order);
}

/* The holder may be waiting for a first meeting. It is made to decide that at once. */
void board_lock(struct board *board)
{
    if (pthread_mutex_trylock(&board->order) == 0)
        return;
    atomic_fetch_add(&board->contenders, 1);
    bell_ring(&board->header->bell);
    pthread_mutex_lock(&board->order);
    atomic_fetch_sub(&board->contenders, 1);
}

void board_pass(struct board *board)
{
    /* While a call runs, the cells are its own. It declines for the later ones when it ends. */
    if (!board->busy)
        meeting_decline(board, board->made);
    board->made++;
    atomic_fetch_add(&board->queued, 1);
}

void board_unlock(struct board *board)
{
    pthread_mutex_unlock(&board->order);
}
