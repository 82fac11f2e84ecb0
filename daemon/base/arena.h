/* Many allocations that end together, such as the parts of a message. Not for the path of a call.
 */
#pragma once

#include <stddef.h>

/* Zero is the empty arena. */
struct arena {
    struct arena_block *newest;
};

/* Zeroed. */
void *arena_alloc(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
/* A copy that is fit to print and to send: see text_clean(). */
char *arena_text(struct arena *arena, const char *chars, size_t length);
char *arena_string(struct arena *arena, const char *string);
/* For an array that only this has grown: returns it with room for one element after `count`. */
void *arena_grow(struct arena *arena, void *array, size_t count, size_t size);
void arena_fini(struct arena *arena);
