/* Loads that the tests run small and `make scale` runs large. Each fails on a wrong result. */
#pragma once

#include "proto/shape.h"
#include "tests/support/cluster.h"

/* Each figure is the highest of any daemon. */
struct daemon_load {
    uint64_t links, fds, private_bytes, resident_bytes;
};

struct wide_group {
    uint64_t join_ns, report_ns; /* until the last rank has joined; has heard of a killed one */
    struct daemon_load idle, after_small, after_large;
};

/* Forms one group of 4 ranks a daemon, all-reduces 8 bytes and then 4 MiB, and kills a rank. */
struct wide_group scale_wide_group(int daemons);

/* Runs groups of two processes on one daemon, all at once. Returns the time for their calls. */
uint64_t scale_busy_groups(int groups, int calls);

/* A call with a block for each rank or pair of ranks, and what it cost the daemons. */
struct block_call {
    enum call_kind kind;
    size_t count;          /* of u32 in a block; all_to_all_v has one more, as many, or one fewer */
    uint64_t cpu_ns;       /* of both together */
    uint64_t growth_bytes; /* of the peak resident memory of either */
};

/* Makes each call once, on ranks that are split evenly over two daemons. */
void scale_many_ranks(int ranks, bool alternating, struct block_call *calls, size_t count);

/* Joins so many groups of all the job's ranks, and makes one call in each. */
void scale_hold_groups(const struct rank *rank, colld_client *client, int groups);

/* Makes keyed all-reduces, in a different order on each of up to 5 ranks. The last rank begins when
 * the others have all of theirs in flight. */
void scale_shuffled_keys(const struct rank *rank, int keys);
