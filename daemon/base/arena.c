#include "daemon/base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/text.h"

struct arena_block {
    struct arena_block *older;
    alignas(max_align_t) char bytes[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    struct arena_block *block = xcalloc(1, sizeof(*block) + count * size);
    block->older = arena->newest;
    arena->newest = block;
    return block->bytes;
}

char *arena_text(struct arena *arena, const char *chars, size_t length)
{
    char *copy = memcpy(arena_alloc(arena, length + 1, 1), chars, length);
    text_clean(copy);
    return copy;
}

char *arena_string(struct arena *arena, const char *string)
{
    return arena_text(arena, string, strlen(string));
}

/* The capacity is the next power of two, so it need not be stored. */
void *arena_grow(struct arena *arena, void *array, size_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    void *larger = arena_alloc(arena, count ? 2 * count : 1, size);
    return count ? memcpy(larger, array, count * size) : larger;
}

void arena_fini(struct arena *arena)
{
    for (struct arena_block *block; (block = arena->newest);) {
        arena->newest = block->older;
        free(block);
    }
}
