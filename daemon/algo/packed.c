/* Plans the packed part of an all-to-all. The blocks between two sets of ranks are halved until
 * they fit a register, in the same way on both hosts, which know the same counts for them.
 *
 * One step packs or unpacks a tile for all buffers that the daemon can reach. A buffer that is
 * staged or on a GPU takes a copy for each run of consecutive ranks instead. */
#include "daemon/algo/packed.h"

#include "daemon/base/util.h"

static bool is_reachable(const struct builder *b, uint32_t position, bool output)
{
    const struct party *party = &b->request->parties[blocks_party(&b->blocks, position)];
    return party->place == PLACE_HOST && !(output ? party->out_staged : party->in_staged);
}

/* The elements of the small blocks between `own` ranks and others. Stops once past a register's. */
static uint64_t packed_count(const struct builder *b, struct rank_range own, bool output,
                             struct rank_range others, uint64_t limit)
{
    if (!b->blocks.starts)
        return (uint64_t)own.count * others.count * b->blocks.count;
    uint64_t total = 0;
    for (uint32_t i = 0; i < own.count && total <= b->capacity; i++) {
        uint32_t party = blocks_party(&b->blocks, own.first + i);
        for (uint32_t at = others.first; at < others.first + others.count; at++) {
            uint64_t count = blocks_find(&b->blocks, party, output, b->layout->ranks[at]).count;
            total += count > limit ? 0 : count;
        }
    }
    return total;
}

static void copy_run(struct builder *b, uint32_t party, bool output, struct span run,
                     struct operand *packed)
{
    if (!run.count)
        return;
    build_round(b);
    if (output)
        build_copy(b, *packed, build_out(b, party, run.offset), run.count);
    else
        build_copy(b, build_in(b, party, run.offset), *packed, run.count);
    packed->offset += run.count;
}

/* Between `packed`, which holds the blocks of `own` rank by rank, and the unreachable buffers. */
static void copy_runs(struct builder *b, struct rank_range own, bool output,
                      struct rank_range others, uint64_t limit, struct operand packed)
{
    for (uint32_t position = own.first; position < own.first + own.count; position++) {
        if (is_reachable(b, position, output)) {
            packed.offset +=
                packed_count(b, (struct rank_range){position, 1}, output, others, limit);
            continue;
        }
        uint32_t party = blocks_party(&b->blocks, position);
        struct span run = {0};
        for (uint32_t at = others.first; at < others.first + others.count; at++) {
            struct span block = blocks_find(&b->blocks, party, output, b->layout->ranks[at]);
            if (block.count > limit)
                continue;
            if (block.offset != run.offset + run.count) {
                copy_run(b, party, output, run, &packed);
                run = (struct span){block.offset, 0};
            }
            run.count += block.count;
        }
        copy_run(b, party, output, run, &packed);
    }
}

static uint32_t reachable_count(const struct builder *b, struct rank_range own, bool output)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < own.count; i++)
        count += is_reachable(b, own.first + i, output);
    return count;
}

/* A tile in a register, or in the payload. */
struct packed {
    struct tile tile;
    struct operand value;
    uint64_t count;
};

static struct packed pack(struct builder *b, struct tile tile)
{
    struct packed packed = {tile, .count = packed_count(b, tile.from, false, tile.to, tile.limit)};
    if (!packed.count)
        return packed;
    build_round(b);
    packed.value = build_tile(b, STEP_PACK, tile, packed.count);
    if (reachable_count(b, tile.from, false) < tile.from.count)
        copy_runs(b, tile.from, false, tile.to, tile.limit, packed.value);
    return packed;
}

/* In place, the blocks land where those of the `opposite` tile were, so that must be packed first.
 */
static void unpack(struct builder *b, struct packed packed, const struct packed *opposite)
{
    struct tile tile = packed.tile;
    if (!packed.count)
        return;
    uint32_t reachable = reachable_count(b, tile.to, true);
    bool in_place = false;
    for (uint32_t i = 0; i < tile.to.count; i++)
        in_place |= b->request->parties[blocks_party(&b->blocks, tile.to.first + i)].in_place;
    build_round(b);
    if (reachable) {
        build_source(b, packed.value);
        if (in_place && opposite && opposite->count)
            build_source(b, opposite->value);
        build_tile(b, STEP_UNPACK, tile, packed.count);
    }
    if (reachable < tile.to.count) {
        build_source(b, packed.value);
        copy_runs(b, tile.to, true, tile.from, tile.limit,
                  build_tile(b, STEP_TRANSPOSE, tile, packed.count));
    }
}

void packed_swap(struct builder *b, uint32_t peer, struct rank_range own, struct rank_range others,
                 uint64_t limit)
{
    struct packed out = pack(b, (struct tile){own, others, limit});
    struct packed in = {{others, own, limit}};
    if (peer != b->host) {
        in.count = packed_count(b, own, true, others, limit);
        build_round(b);
        if (out.count)
            build_send(b, peer, out.value, out.count);
        if (in.count)
            in.value = build_recv(b, peer, in.count, false, 0);
        unpack(b, in, &out);
    } else if (own.first == others.first) {
        unpack(b, out, NULL);
    } else {
        in = pack(b, in.tile);
        unpack(b, out, &in);
        unpack(b, in, &out);
    }
}

bool packed_fits(const struct builder *b, struct rank_range own, struct rank_range others,
                 uint64_t limit)
{
    return own.count <= TILE_SIDE_MAX && others.count <= TILE_SIDE_MAX &&
           packed_count(b, own, false, others, limit) <= b->capacity &&
           packed_count(b, own, true, others, limit) <= b->capacity;
}

void packed_from_payload(struct builder *b, struct rank_range from, struct rank_range to)
{
    if (packed_fits(b, to, from, b->blocks.count)) {
        struct tile tile = {from, to, b->blocks.count, true};
        unpack(b,
               (struct packed){
                   tile, {.space = SPACE_PAYLOAD}, packed_count(b, to, true, from, tile.limit)},
               NULL);
        return;
    }
    for (uint32_t half = 0; half < 2; half++) {
        if (from.count > to.count)
            packed_from_payload(b, range_half(from, half), to);
        else
            packed_from_payload(b, from, range_half(to, half));
    }
}
