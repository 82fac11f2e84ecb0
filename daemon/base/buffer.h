/* Bytes that are appended at one end and consumed at the other. Zero is the empty buffer. */
#pragma once

#include <stddef.h>

struct buffer {
    char *bytes;
    size_t start, end, capacity;
};

void buffer_fini(struct buffer *buffer);
/* Room for at least `bytes` more. The caller adds what it wrote to `end`. */
char *buffer_reserve(struct buffer *buffer, size_t bytes);
void buffer_append(struct buffer *buffer, const void *data, size_t bytes);
void buffer_consume(struct buffer *buffer, size_t bytes);

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline char *buffer_data(const struct buffer *buffer)
{
    return buffer->bytes ? buffer->bytes + buffer->start : NULL;
}
