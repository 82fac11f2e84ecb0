/* What the subsystems share when they hand their state to a new binary. Each has a handover.c that
 * says what stands in the way, saves its part of proto/handover.proto, and restores it. Saving
 * changes nothing, and restoring does nothing that another process could see, so the old binary can
 * go on if either is given up. No worker runs meanwhile. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "daemon/base/arena.h"
#include "proto/handover.pb-c.h"
#include "proto/support/text.h"

/* From the least to the worst. */
enum obstacle_kind {
    OBSTACLE_NONE,
    OBSTACLE_RUNNING, /* ends by itself, even if nothing new starts */
    OBSTACLE_WAITING, /* for a rank or a host, which may need new work to start */
    OBSTACLE_LASTING, /* there is no use in waiting */
};

/* The worst that has been found. Zero is none. */
struct obstacle {
    enum obstacle_kind kind;
    struct text what;
};

/* Returns whether this is the worst so far, and then the caller sets `what`. */
static inline bool obstacle_raise(struct obstacle *obstacle, enum obstacle_kind kind)
{
    if (kind <= obstacle->kind)
        return false;
    obstacle->kind = kind;
    return true;
}

/* A state that is being written. Its messages may borrow from what they describe. */
struct saving {
    struct arena arena;
    Handover__State *state;
};

static inline void *saving_message(struct saving *saving, const ProtobufCMessageDescriptor *type)
{
    void *message = arena_alloc(&saving->arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* A new message, by its name in lower case. */
#define SAVING_NEW(saving, type) saving_message(saving, &handover__##type##__descriptor)
/* One more element of a repeated field, to assign to. */
#define SAVING_ADD(saving, message, field)                                                         \
    (*((message)->field = arena_grow(&(saving)->arena, (message)->field, (message)->n_##field,     \
                                     sizeof(__typeof__(*(message)->field))),                       \
       &(message)->field[(message)->n_##field++]))

/* Keeps a descriptor open for the new binary, and returns it. Harmless on -1. */
static inline int saving_descriptor(struct saving *saving, int fd)
{
    if (fd >= 0)
        SAVING_ADD(saving, saving->state, descriptors) = fd;
    return fd;
}

static inline ProtobufCBinaryData bytes_at(const void *data, size_t length)
{
    return (ProtobufCBinaryData){length, (uint8_t *)data};
}

/* For what will not last as long as the state. */
static inline void *saving_copy(struct saving *saving, const void *data, size_t bytes)
{
    return memcpy(arena_alloc(&saving->arena, 1, bytes), data, bytes);
}
