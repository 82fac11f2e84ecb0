#include "client/arena.h"

#include <string.h>

#define SMALLEST_SHIFT 6

static unsigned class_of(size_t bytes)
{
    return bytes <= 1U << SMALLEST_SHIFT
               ? 0
               : 64 - (unsigned)__builtin_clzll(bytes - 1) - SMALLEST_SHIFT;
}

char *arena_take(struct arena *arena, size_t bytes)
{
    unsigned size_class = class_of(bytes);
    uint32_t size = 1U << (size_class + SMALLEST_SHIFT);
    char *block = arena->base + arena->used;
    if (arena->free[size_class]) {
        block = arena->base + arena->free[size_class] - 1;
        memcpy(&arena->free[size_class], block, sizeof(uint32_t));
    } else if (size <= arena->bytes - arena->used) {
        arena->used += size;
    } else {
        return NULL;
    }
    arena->live++;
    return block;
}

void arena_give(struct arena *arena, char *block, size_t bytes)
{
    if (--arena->live == 0) {
        *arena = (struct arena){.base = arena->base, .bytes = arena->bytes};
        return;
    }
    uint32_t *list = &arena->free[class_of(bytes)];
    memcpy(block, list, sizeof(*list));
    *list = (uint32_t)(block - arena->base) + 1;
}
