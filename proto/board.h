/* The board: where the ranks of a group on one host run small and medium collectives themselves.
 *
 * It is a sealed memfd that the daemon makes and all ranks of the group map. The daemon only rings
 * its bell, and never reads it. What the daemon has to know, each rank writes in its own journal
 * (journal.h). So whatever a rank does to the board, it harms only its own group.
 *
 * A call on the board takes one or more rounds. In each, every rank writes data to its own cell,
 * posts the round's ticket there, waits until all have posted it, and reads the others' cells. That
 * is a meeting. A rank has two cells, and all ranks change sides after each meeting that succeeds.
 *
 * A ticket is the number of the ordered call and of the round, so tickets only grow. Compared with
 * a ticket, a cell's state is one of these:
 *
 *   lower    missing   its rank has not come yet
 *   equal    posted    its shape and data are there
 *   higher   closed    its rank will not post this ticket
 *
 * A state changes only by compare-and-swap, and only upward. Its own rank may post. Any rank may
 * close a cell that is missing. So it is decided once, for all ranks alike, whether a meeting
 * succeeds: it does if all cells are posted, and in a first round, with equal shapes.
 *
 * 1. Every ordered call of a rank either posts or closes its cell. A call that is asynchronous, too
 *    large, on a GPU, or behind one that is still with the daemon, closes it and goes to the queue.
 *    That never waits for another rank.
 * 2. If a first meeting fails, every rank submits the call to the daemon, as if there were no
 *    board. No output has been written yet. This is how ranks that block meet ranks that do not,
 *    and how the daemon comes to report a mismatch.
 * 3. A rank that has waited BOARD_PATIENCE for a first meeting, or until its timeout, or that hears
 *    of a departure or a fault, closes a missing cell. So long waits are the daemon's, with its
 *    deadlines and its diagnosis. If the last rank posts first, the call runs here after all.
 * 4. Once a first meeting has succeeded, the call never goes to the daemon. A rank that waits long
 *    in a later round asks the daemon to keep its deadline (ENTRY_NOTICE), and gives up only when
 *    the daemon fails the call or is gone. It gives up by closing a missing cell, too. So the last
 *    round succeeds on all ranks that live, or on none.
 * 5. Data stays until all have read it. A rank writes to a side again only after the next meeting,
 *    on the other side, and each rank posts there only when it has finished with this one. Until it
 *    posts, it may overwrite data that only it reads, to hand a result back to that cell's rank.
 *
 * Ranks take no size, offset or address from the board. They compare tickets and shapes with their
 * own, and copy or combine as many bytes as their own call has. */
#pragma once

#include <stddef.h>

#include "proto/queue.h"

#define BOARD_RANKS_MAX 64
#define BOARD_PATIENCE_MS 100
/* With this, and a cell's least size, a call's rounds fit their part of a ticket. */
#define BOARD_CALL_MAX_BYTES (1U << 30)
#define BOARD_CELL_MIN_BYTES (64U << 10)

struct board_header {
    /* Ranks that wait for a meeting sleep here. It is rung by a rank whose change to a state has
     * decided a meeting, and by the daemon after it has written to a journal. That change and the
     * look at `sleepers` are both sequentially consistent. So are a sleeper's counting itself and
     * its last look at the states. Either it sees the change, or it is woken. */
    struct bell bell;
    /* Where each rank last ran, from cpu_hint(). It only decides how the others wait. */
    alignas(2 * CACHE_LINE) _Atomic uint32_t cpus[BOARD_RANKS_MAX];
};

/* A tiny call's data shares the line of the state, so it costs one cache miss for each peer. More
 * data than that goes in `data`. */
struct board_cell {
    /* Posting releases the shape and the data, and seeing the ticket acquires them. */
    alignas(2 * CACHE_LINE) _Atomic uint64_t state;
    /* After a meeting has failed, its rank may write the next call's shape while others still
     * compare this one. So it closes its cell first, and they look at the state again after the
     * shape, behind an acquire fence. */
    struct shape shape;
    char tiny[CACHE_LINE - sizeof(uint64_t) - sizeof(struct shape)];
    char data[];
};
_Static_assert(offsetof(struct board_cell, data) == CACHE_LINE, "part of the protocol");

/* `sequence` counts the rank's ordered calls from zero. The next higher state closes a cell. */
static inline uint64_t board_ticket(uint64_t sequence, uint32_t round)
{
    return (sequence + 1) << 16 | round << 1;
}

/* Negative, zero or positive, as `state` is lower than, equal to or higher than `ticket`. */
static inline int64_t board_compare(uint64_t state, uint64_t ticket)
{
    return (int64_t)(state - ticket);
}

/* The cells follow the header: rank 0's two, then rank 1's, and so on. */
static inline size_t board_cell_offset(uint32_t cell_bytes, uint32_t rank, uint32_t side)
{
    return sizeof(struct board_header) +
           (sizeof(struct board_cell) + cell_bytes) * (2 * rank + side);
}
