/* Which rank runs on which host, and the orders in which algorithms visit them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/shape.h"

struct layout {
    uint32_t size, hosts;
    uint32_t *host_of; /* by rank */
    uint32_t *slot_of; /* by rank: its place among its host's ranks */
    uint32_t *ranks;   /* host by host, ascending within each */
    uint32_t *first;   /* by host, and one more: where its ranks start in `ranks` */
};

/* What shapes plans. It is the same on every host of a group. */
struct tuning {
    uint32_t chunk_bytes;
    uint32_t channels; /* the most that the cost model picks */
    uint32_t latency_ns;
    uint64_t bytes_per_second;
    bool prefers_nccl;
    uint32_t ring_offset_count; /* zero: automatic */
    int32_t ring_offsets[CHANNELS_MAX];
    uint32_t protocol; /* the lowest PEER_PROTOCOL among the group's daemons */
};

/* Fails if an entry is not below `hosts`, or a host has no rank. */
bool layout_init(struct layout *layout, const uint32_t *host_of, uint32_t size, uint32_t hosts);
void layout_fini(struct layout *layout);

static inline uint32_t layout_count(const struct layout *layout, uint32_t host)
{
    return layout->first[host + 1] - layout->first[host];
}

static inline uint32_t layout_rank(const struct layout *layout, uint32_t host, uint32_t slot)
{
    return layout->ranks[layout->first[host] + slot];
}

/* The host `hops` after `host` on a channel's ring. Odd channels run the other way round, so that
 * every cable works in both directions. */
uint32_t ring_host(uint32_t hosts, uint32_t channel, uint32_t host, int64_t hops);
/* Which of a host's `devices` comes at `position` on a channel's ring. */
uint32_t ring_device(const struct tuning *tuning, uint32_t devices, uint32_t channel,
                     uint32_t channels, uint32_t position);
