/* Takes a peer's message apart. Messages lie at any alignment, so structs are copied out. */
#pragma once

#include <stdbool.h>
#include <string.h>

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
