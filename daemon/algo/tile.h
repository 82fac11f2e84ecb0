/* A tile is a rectangle of an all-to-all: the small blocks from some senders to some receivers. It
 * is packed into one register, so one step and one message move thousands of blocks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/algo/layout.h"

/* Bounds the time that one step takes, however small the blocks are. */
#define TILE_SIDE_MAX 128

/* Ranks that follow each other in `layout->ranks`. */
struct rank_range {
    uint32_t first, count;
};

struct tile {
    struct rank_range from, to;
    uint64_t limit;  /* larger blocks are left out */
    bool in_payload; /* it lies among every rank's whole input, and not in a register */
};

/* Where an all-to-all's blocks lie in the buffers of one host's ranks. */
struct blocks {
    const struct layout *layout;
    uint32_t host;
    uint64_t count;
    /* In its place for all_to_all_v: by party, for its input and then its output, where each rank's
     * block starts and where the last one ends. */
    uint64_t *starts;
};

struct span {
    uint64_t offset, count;
};

/* The block that a party sends to `rank`, or receives from it. */
static inline struct span blocks_find(const struct blocks *blocks, uint32_t party, bool output,
                                      uint32_t rank)
{
    if (!blocks->starts)
        return (struct span){rank * blocks->count, blocks->count};
    const uint64_t *at =
        blocks->starts + (2 * (size_t)party + output) * (blocks->layout->size + 1) + rank;
    return (struct span){at[0], at[1] - at[0]};
}

/* The party at a position in `layout->ranks`. */
static inline uint32_t blocks_party(const struct blocks *blocks, uint32_t position)
{
    return position - blocks->layout->first[blocks->host];
}

/* What a tile's step reads and writes. */
struct tile_memory {
    size_t element_size;
    const char *source;
    char *target;
    /* NULL for a buffer that is staged or on a GPU. Other steps copy its blocks. */
    char *(*buffer)(const struct tile_memory *memory, uint32_t party, bool output);
};

/* From the senders' inputs to the target, sender by sender. */
void tile_pack(const struct tile *tile, const struct blocks *blocks,
               const struct tile_memory *memory);
/* From the source to the receivers' outputs; or, given a target, to that, receiver by receiver. */
void tile_unpack(const struct tile *tile, const struct blocks *blocks,
                 const struct tile_memory *memory);
