/* A rank's end of its group's board. proto/board.h has the protocol. */
#pragma once

#include "client/client.h"
#include "proto/board.h"
#include "proto/journal.h"
#include "proto/kernels/kernels.h"

struct board {
    struct board_header *header; /* NULL if the group has no board */
    struct journal *journal;
    uint32_t rank, size;
    uint32_t cell_bytes, whole_bytes, call_bytes, mapped_call_bytes; /* see client.proto */
    kernel_fn *kernel;

    /* Held from numbering an ordered call until it is in the queue, or is known to run here. */
    pthread_mutex_t order;
    _Atomic uint32_t contenders; /* threads that wait for `order`, and must not wait for a rank */
    uint64_t made;               /* ordered calls */
    _Atomic uint32_t queued;     /* those of them that are with the daemon */
    _Atomic bool busy;           /* a call is on the board, and owns the rest */

    uint32_t side;
    uint64_t ended;     /* calls in the journal */
    uint64_t yields_at; /* until then it sleeps instead of yielding */
    uint64_t backoff;   /* how long that was for, the last time */
};

/* Returns an errno. The group's queue is open. */
int board_open(colld_group *group, const Colld__Client__Board *layout, int fd);
void board_close(struct board *board);

/* Every ordered call starts with this, and goes on with either of the next two. */
void board_lock(struct board *board);
/* For a call whose caller waits. If it returns true, the call has run or is running on the board,
 * and the lock is released. Otherwise `entry` says how long it has waited. */
bool board_try(colld_request *request, const struct extents *extents, struct queue_entry *entry);
/* The call goes to the daemon. The caller submits it, and then unlocks. */
void board_pass(struct board *board);
void board_unlock(struct board *board);
