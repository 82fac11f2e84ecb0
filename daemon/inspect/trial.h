/* One daemon's half of a trial of bandwidth: it sends or receives chunks of zeros on a data link,
 * as a group would. The first worker does it, and the callback runs on the control thread. */
#pragma once

#include "daemon/context/context.h"

#define TRIAL_CHUNK_BYTES (256U << 10)
#define TRIAL_CHUNKS_MAX 4096
#define TRIAL_DEPTH 16

struct trial {
    struct context *context;
    struct host peer;
    uint64_t id; /* the same on both daemons; it stands in for a group's */
    uint32_t chunks;
    bool sends;
    void (*done)(struct trial *trial); /* runs once, later, and may free it */

    struct text failure; /* empty if every chunk has crossed */
    struct task task;
    uv_timer_t timer;
    void *chunk;
    uint32_t started, in_flight;
    struct trial_slot {
        struct transfer transfer;
        struct trial *trial;
    } slots[TRIAL_DEPTH];
};

/* The caller fills in the fields above `failure`. There is at least one chunk. */
void trial_start(struct trial *trial);
