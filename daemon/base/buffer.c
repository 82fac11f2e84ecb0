#include "daemon/base/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

/* A buffer that a burst has grown past this gives its memory back when it empties. */
#define KEPT_CAPACITY (1U << 20)

void buffer_fini(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

char *buffer_reserve(struct buffer *buffer, size_t bytes)
{
    size_t size = buffer_size(buffer);
    if (buffer->end + bytes > buffer->capacity && buffer->start && buffer->start >= size) {
        memmove(buffer->bytes, buffer->bytes + buffer->start, size);
        buffer->start = 0;
        buffer->end = size;
    }
    buffer->bytes = xreserve(buffer->bytes, &buffer->capacity, buffer->end + bytes, 1);
    return buffer->bytes + buffer->end;
}

void buffer_append(struct buffer *buffer, const void *data, size_t bytes)
{
    if (!bytes)
        return;
    memcpy(buffer_reserve(buffer, bytes), data, bytes);
    buffer->end += bytes;
}

void buffer_consume(struct buffer *buffer, size_t bytes)
{
    buffer->start += bytes;
    if (buffer->start < buffer->end)
        return;
    buffer->start = buffer->end = 0;
    if (buffer->capacity > KEPT_CAPACITY)
        buffer_fini(buffer);
}
