/* Collectives in which each block goes from one rank to one rank: gather, scatter and all-to-all.
 * Hosts meet in pairs, host h with host (t - h) mod H in turn t, and swap one pair of blocks in
 * each round. Meeting in pairs is what lets an all-to-all run in place. Its small blocks are
 * swapped a tile at a time; see packed.c.
 *
 * Cost: every block crosses the network once, or not at all. */
#include "daemon/algo/packed.h"
#include "daemon/algo/pieces.h"
#include "daemon/base/util.h"

/* Of two hosts, or of one with itself. Both hosts name the lower one's ranks first. */
struct meeting {
    struct builder *b;
    uint32_t peer;
    bool packs;
    uint64_t limit; /* of a packed block */
    uint32_t tiles; /* so far; they are dealt out to the channels */
};

static struct span whole_block(const struct builder *b, uint32_t rank, uint32_t other, bool output)
{
    struct span block = blocks_find(&b->blocks, b->layout->slot_of[rank], output, other);
    if (b->shape->kind == (output ? CALL_SCATTER : CALL_GATHER))
        block.offset = 0;
    return block;
}

/* This channel's share of the block that local `rank` sends to `other`, or receives from it. */
static struct span block(const struct builder *b, uint32_t rank, uint32_t other, bool output)
{
    struct span whole = whole_block(b, rank, other, output);
    struct span share = build_share(b, whole.count);
    return (struct span){whole.offset + share.offset, share.count};
}

/* Whether there is a block between the two that travels by itself. */
static bool flows(const struct meeting *meeting, uint32_t from, uint32_t to)
{
    const struct builder *b = meeting->b;
    if (b->shape->kind == CALL_GATHER)
        return to == (uint32_t)b->shape->root;
    if (b->shape->kind == CALL_SCATTER)
        return from == (uint32_t)b->shape->root;
    bool sends = b->layout->host_of[from] == b->host;
    return !meeting->packs ||
           (sends ? whole_block(b, from, to, false) : whole_block(b, to, from, true)).count >
               meeting->limit;
}

static bool swaps_in_place(const struct builder *b, uint32_t rank)
{
    return !kind_has_root(b->shape->kind) && b->request->parties[b->layout->slot_of[rank]].in_place;
}

static struct operand input(const struct builder *b, uint32_t from, uint32_t to)
{
    return build_in(b, b->layout->slot_of[from], block(b, from, to, false).offset);
}

static void deliver(struct builder *b, struct operand value, uint32_t from, uint32_t to)
{
    struct span out = block(b, to, from, true);
    build_copy(b, value, build_out(b, b->layout->slot_of[to], out.offset), out.count);
}

static void swap_here(const struct meeting *meeting, uint32_t low, uint32_t high)
{
    struct builder *b = meeting->b;
    bool back = low != high && flows(meeting, high, low);
    struct operand returning = back ? input(b, high, low) : (struct operand){0};
    if (back && swaps_in_place(b, high))
        returning = build_saved(b, returning, block(b, high, low, false).count);
    if (flows(meeting, low, high))
        deliver(b, input(b, low, high), low, high);
    if (back)
        deliver(b, returning, high, low);
}

static void swap_across(const struct meeting *meeting, uint32_t mine, uint32_t theirs)
{
    struct builder *b = meeting->b;
    if (flows(meeting, mine, theirs))
        build_send(b, meeting->peer, input(b, mine, theirs), block(b, mine, theirs, false).count);
    if (flows(meeting, theirs, mine)) {
        struct span out = block(b, mine, theirs, true);
        build_target(b, build_out(b, b->layout->slot_of[mine], out.offset));
        build_recv(b, meeting->peer, out.count, false, swaps_in_place(b, mine) ? BUILD_BUFFER : 0);
    }
}

static void swap_pairs(const struct meeting *meeting, struct rank_range low, struct rank_range high)
{
    struct builder *b = meeting->b;
    const uint32_t *ranks = b->layout->ranks;
    for (uint32_t i = low.first; i < low.first + low.count; i++) {
        for (uint32_t j = low.first == high.first && low.count == high.count ? i : high.first;
             j < high.first + high.count; j++) {
            build_round(b);
            if (meeting->peer == b->host)
                swap_here(meeting, ranks[i], ranks[j]);
            else if (b->host < meeting->peer)
                swap_across(meeting, ranks[i], ranks[j]);
            else
                swap_across(meeting, ranks[j], ranks[i]);
        }
    }
}

static void swap_tiles(struct meeting *meeting, struct rank_range low, struct rank_range high)
{
    struct builder *b = meeting->b;
    struct rank_range own = b->host <= meeting->peer ? low : high;
    struct rank_range others = b->host <= meeting->peer ? high : low;
    if (packed_fits(b, own, others, meeting->limit)) {
        if (meeting->tiles++ % b->request->channels == b->channel)
            packed_swap(b, meeting->peer, own, others, meeting->limit);
        if (b->blocks.starts)
            swap_pairs(meeting, low, high);
    } else if (low.first == high.first) {
        swap_tiles(meeting, range_half(low, 0), range_half(low, 0));
        swap_tiles(meeting, range_half(low, 0), range_half(low, 1));
        swap_tiles(meeting, range_half(low, 1), range_half(low, 1));
    } else if (low.count > high.count) {
        swap_tiles(meeting, range_half(low, 0), high);
        swap_tiles(meeting, range_half(low, 1), high);
    } else {
        swap_tiles(meeting, low, range_half(high, 0));
        swap_tiles(meeting, low, range_half(high, 1));
    }
}

static struct rank_range ranks_of(const struct layout *layout, uint32_t host)
{
    return (struct rank_range){layout->first[host], layout_count(layout, host)};
}

static void meet(struct builder *b, uint32_t peer)
{
    const struct layout *layout = b->layout;
    uint32_t low_host = (uint32_t)min_u64(b->host, peer);
    uint32_t high_host = (uint32_t)max_u64(b->host, peer);
    struct rank_range low = ranks_of(layout, low_host);
    struct rank_range high = ranks_of(layout, high_host);
    uint64_t pairs = (uint64_t)low.count * high.count;
    struct meeting meeting = {b, peer, .limit = build_pack_limit(b, pairs)};
    if (kind_has_root(b->shape->kind)) {
        uint32_t host = layout->host_of[b->shape->root];
        struct rank_range root = {layout->first[host] + layout->slot_of[b->shape->root], 1};
        if (host == low_host || host == high_host)
            swap_pairs(&meeting, host == low_host ? root : low, host == low_host ? high : root);
        return;
    }
    meeting.packs =
        build_packs(b, peer != b->host) && pairs > 1 && b->blocks.count <= meeting.limit;
    if (meeting.packs)
        swap_tiles(&meeting, low, high);
    else
        swap_pairs(&meeting, low, high);
}

void exchange_build(struct builder *b)
{
    for (uint32_t turn = 0; turn < b->layout->hosts; turn++)
        meet(b, (turn + b->layout->hosts - b->host) % b->layout->hosts);
}
