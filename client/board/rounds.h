/* What a rank writes to the board in each round of a call, and what it makes of the others' data.
 */
#pragma once

#include "client/board/board.h"

struct rounds {
    const struct board *board;
    const struct shape *shape;
    const char *in; /* each is NULL if this rank has none */
    char *out;

    /* From rounds_plan(), and the same on all ranks. */
    uint32_t count;
    size_t block_bytes; /* of `shape->count` elements */
    size_t step;        /* the bytes of a block, or of a share, that one round moves */
    bool scatters;      /* the input has a block for each rank */
    bool shares;        /* an all-reduce in which each rank reduces only its share */
    bool tiny;
};

/* Whether the board can run calls of this shape, on this processor. */
bool rounds_can_run(const struct shape *shape);
void rounds_plan(struct rounds *rounds);
/* Before the round's meeting. */
void rounds_write(const struct rounds *rounds, uint32_t round);
/* After it. */
void rounds_read(const struct rounds *rounds, uint32_t round);
