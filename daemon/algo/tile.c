#include "daemon/algo/tile.h"

#include <string.h>

/* As blocks_find(), by the other rank's position. A block that is left out is empty. */
static struct span small_block(const struct tile *tile, const struct blocks *blocks, uint32_t party,
                               bool output, uint32_t position)
{
    struct span block = blocks_find(blocks, party, output, blocks->layout->ranks[position]);
    return (struct span){block.offset, block.count > tile->limit ? 0 : block.count};
}

void tile_pack(const struct tile *tile, const struct blocks *blocks,
               const struct tile_memory *memory)
{
    size_t size = memory->element_size;
    char *target = memory->target;
    for (uint32_t from = 0; from < tile->from.count; from++) {
        uint32_t party = blocks_party(blocks, tile->from.first + from);
        const char *in = memory->buffer(memory, party, false);
        for (uint32_t to = 0; to < tile->to.count; to++) {
            struct span block = small_block(tile, blocks, party, false, tile->to.first + to);
            if (in && block.count)
                memcpy(target, in + block.offset * size, block.count * size);
            target += block.count * size;
        }
    }
}

/* Where each sender's blocks start in the source. */
static void find_rows(const struct tile *tile, const struct blocks *blocks, uint64_t *rows)
{
    memset(rows, 0, (tile->from.count + 1) * sizeof(*rows));
    for (uint32_t to = 0; to < tile->to.count; to++) {
        uint32_t party = blocks_party(blocks, tile->to.first + to);
        for (uint32_t from = 0; from < tile->from.count; from++)
            rows[from + 1] += small_block(tile, blocks, party, true, tile->from.first + from).count;
    }
    for (uint32_t from = 0; from < tile->from.count; from++)
        rows[from + 1] += rows[from];
}

void tile_unpack(const struct tile *tile, const struct blocks *blocks,
                 const struct tile_memory *memory)
{
    const struct layout *layout = blocks->layout;
    size_t size = memory->element_size;
    uint64_t rows[TILE_SIDE_MAX + 1];
    uint64_t done = 0;
    find_rows(tile, blocks, rows);
    for (uint32_t to = tile->to.first; to < tile->to.first + tile->to.count; to++) {
        uint32_t party = blocks_party(blocks, to);
        char *out = memory->target ? memory->target : memory->buffer(memory, party, true);
        for (uint32_t from = 0; from < tile->from.count; from++) {
            uint64_t sender = tile->from.first + from;
            struct span block = small_block(tile, blocks, party, true, (uint32_t)sender);
            uint64_t at = tile->in_payload
                              ? (sender * layout->size + layout->ranks[to]) * block.count
                              : rows[from];
            if (out && block.count)
                memcpy(out + (memory->target ? done : block.offset) * size,
                       memory->source + at * size, block.count * size);
            rows[from] += block.count;
            done += block.count;
        }
    }
}
