/* Room in a queue for small payloads. Blocks come in powers of two and are reused last in, first
 * out, so a loop of calls keeps to the same cache lines. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define ARENA_CLASSES 26

struct arena {
    char *base;
    uint32_t bytes, used, live;
    uint32_t free[ARENA_CLASSES]; /* one more than a block's offset; it holds the next one's */
};

/* NULL when it is full. */
char *arena_take(struct arena *arena, size_t bytes);
void arena_give(struct arena *arena, char *block, size_t bytes);
