/* Lanes ration a group's registers. Each has its own scratch and its own part of every window, so
 * what waits in one lane holds nothing that another lane, or another group, needs.
 *
 * A lane starts slices strictly in order, each with all its registers at once. Every host orders a
 * collective lane alike, so the oldest unfinished slice always has its registers everywhere. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/algo/plan.h"
#include "daemon/base/list.h"
#include "daemon/seam/device.h"

enum lane_id {
    LANE_ORDERED,
    LANE_KEYED,
    /* A transfer enters its sender's lane only once it holds registers in its receiver's. */
    LANE_SEND,
    LANE_RECV,
    LANE_LOCAL, /* needs no other host: packing, unpacking, and sends within the host */
    LANES
};

/* Up to 64 slots of one chunk each. */
struct pool {
    char *base;
    uint64_t free; /* a bit for each slot */
};

/* Pinned memory for a batch of a run's slices. A lane hands these out in order too. */
struct batch {
    struct run *run; /* NULL while it is free */
    uint64_t index;
    enum { BATCH_DOWNLOADING, BATCH_RUNNING, BATCH_UPLOADING } phase;
    uint32_t live; /* slices in flight, its download and upload among them */

    char *base; /* grows to the most that a batch has needed */
    size_t bytes;
    struct device *device;
};

struct lane {
    struct list runs;    /* those with slices yet to start */
    uint32_t live;       /* slices in flight */
    uint64_t round_trip; /* the longest of the links that it has used */
    bool pumping;
    struct pool scratch[PLACES_MAX]; /* made on first use */
    struct batch batches[2];         /* the GPUs serve one while the slices of the other run */

    /* The lane asks the GPUs for one piece of memory at a time. */
    struct run *reserving;
    struct reservation reservation;
    uint8_t reserved_place;
    struct batch *reserved_batch;
};

static inline void pool_init(struct pool *pool, char *base, uint32_t slots)
{
    pool->base = base;
    pool->free = slots < 64 ? (UINT64_C(1) << slots) - 1 : UINT64_MAX;
}

/* The lowest free slot, so that few pages are ever touched. There must be one. */
static inline uint8_t pool_take(struct pool *pool)
{
    uint8_t slot = (uint8_t)__builtin_ctzll(pool->free);
    pool->free &= pool->free - 1;
    return slot;
}

static inline void pool_give(struct pool *pool, uint8_t slot)
{
    pool->free |= UINT64_C(1) << slot;
}
