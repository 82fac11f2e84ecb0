/* The steps that move an all-to-all's tiles (tile.h). Blocks over `limit` are left out. */
#pragma once

#include "daemon/algo/build.h"

static inline struct rank_range range_half(struct rank_range range, uint32_t half)
{
    uint32_t lower = range.count / 2;
    return half ? (struct rank_range){range.first + lower, range.count - lower}
                : (struct rank_range){range.first, lower};
}

/* Whether the blocks between this host's `own` ranks and the others make one tile each way. */
bool packed_fits(const struct builder *b, struct rank_range own, struct rank_range others,
                 uint64_t limit);
/* Swaps those two tiles with `peer`. If that is this host, the sides are equal or disjoint. */
void packed_swap(struct builder *b, uint32_t peer, struct rank_range own, struct rank_range others,
                 uint64_t limit);
/* Copies blocks of the doubling algorithm's payload to the outputs of `to`. */
void packed_from_payload(struct builder *b, struct rank_range from, struct rank_range to);
