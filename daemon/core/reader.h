/* Takes a peer's message apart. Messages lie at any alignment, so structs are copied out. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "proto/labels.h"

struct reader {
    const char *at;
    size_t left;
};

/* The next `bytes`, or NULL if the message is shorter. */
static inline const char *reader_skip(struct reader *reader, size_t bytes)
{
    if (bytes > reader->left)
        return NULL;
    reader->at += bytes;
    reader->left -= bytes;
    return reader->at - bytes;
}

static inline bool reader_take(struct reader *reader, void *out, size_t bytes)
{
    const char *data = reader_skip(reader, bytes);
    if (data)
        memcpy(out, data, bytes);
    return data;
}

static inline bool reader_take_site(struct reader *reader, size_t bytes, struct site *site)
{
    const char *chars = bytes <= LABEL_MAX_BYTES ? reader_skip(reader, bytes) : NULL;
    if (chars)
        site_set(site, chars, bytes);
    return chars;
}

/* Adds `count` ranks of a group of `size`. */
static inline bool reader_take_culprits(struct reader *reader, uint32_t count, uint32_t size,
                                        struct culprits *culprits)
{
    if (count > CULPRITS_MAX)
        return false;
    for (uint16_t rank; count--; culprits_add(culprits, rank))
        if (!reader_take(reader, &rank, sizeof(rank)) || rank >= size)
            return false;
    return true;
}
