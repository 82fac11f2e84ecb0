/* Collectives in which each block goes from one rank to one rank: gather, scatter and all-to-all.
 * Hosts meet in pairs, host h with host (t - h) mod H in turn t, and swap one pair of blocks in
 * each round. Meeting in pairs is what lets an all-to-all run in place.
 *
 * Cost: every block crosses the network once, or not at all. */
#include <stdlib.h>

#include "daemon/algo/pieces.h"
#include "daemon/base/util.h"

struct exchange {
    struct builder *b;
    uint64_t
        *starts; /* all_to_all_v: by party, the starts of its input blocks, then its outputs' */
};

static bool flows(const struct builder *b, uint32_t from, uint32_t to)
{
    if (b->shape->kind == CALL_GATHER)
        return to == (uint32_t)b->shape->root;
    return b->shape->kind != CALL_SCATTER || from == (uint32_t)b->shape->root;
}

/* This channel's share of the block that local `rank` sends to `other`, or receives from it. */
static struct span block(const struct exchange *exchange, uint32_t rank, uint32_t other,
                         bool output)
{
    const struct builder *b = exchange->b;
    struct span whole = {other * b->shape->count, b->shape->count};
    if (exchange->starts) {
        uint32_t party = b->layout->slot_of[rank];
        size_t at = (output ? b->layout->size : 0) + other;
        whole.offset = exchange->starts[(size_t)party * 2 * b->layout->size + at];
        whole.count = b->request->party_counts[party][at];
    } else if (b->shape->kind == (output ? CALL_SCATTER : CALL_GATHER)) {
        whole.offset = 0;
    }
    struct span share = build_share(b, whole.count);
    return (struct span){whole.offset + share.offset, share.count};
}

static bool swaps_in_place(const struct builder *b, uint32_t rank)
{
    return !kind_has_root(b->shape->kind) && b->request->parties[b->layout->slot_of[rank]].in_place;
}

static struct operand input(const struct exchange *exchange, uint32_t from, uint32_t to)
{
    const struct builder *b = exchange->b;
    return build_in(b, b->layout->slot_of[from], block(exchange, from, to, false).offset);
}

static void deliver(const struct exchange *exchange, struct operand value, uint32_t from,
                    uint32_t to)
{
    struct builder *b = exchange->b;
    struct span out = block(exchange, to, from, true);
    build_copy(b, value, build_out(b, b->layout->slot_of[to], out.offset), out.count);
}

static void swap_here(const struct exchange *exchange, uint32_t low, uint32_t high)
{
    struct builder *b = exchange->b;
    bool back = low != high && flows(b, high, low);
    struct operand returning = back ? input(exchange, high, low) : (struct operand){0};
    if (back && swaps_in_place(b, high))
        returning = build_saved(b, returning, block(exchange, high, low, false).count);
    if (flows(b, low, high))
        deliver(exchange, input(exchange, low, high), low, high);
    if (back)
        deliver(exchange, returning, high, low);
}

static void swap_across(const struct exchange *exchange, uint32_t mine, uint32_t theirs)
{
    struct builder *b = exchange->b;
    uint32_t peer = b->layout->host_of[theirs];
    if (flows(b, mine, theirs))
        build_send(b, peer, input(exchange, mine, theirs),
                   block(exchange, mine, theirs, false).count);
    if (flows(b, theirs, mine)) {
        struct span out = block(exchange, mine, theirs, true);
        build_target(b, build_out(b, b->layout->slot_of[mine], out.offset));
        build_recv(b, peer, out.count, false, swaps_in_place(b, mine) ? BUILD_BUFFER : 0);
    }
}

static void meet(const struct exchange *exchange, uint32_t peer)
{
    struct builder *b = exchange->b;
    uint32_t low_host = (uint32_t)min_u64(b->host, peer);
    uint32_t high_host = (uint32_t)max_u64(b->host, peer);
    for (uint32_t i = 0; i < layout_count(b->layout, low_host); i++) {
        for (uint32_t j = peer == b->host ? i : 0; j < layout_count(b->layout, high_host); j++) {
            uint32_t low = layout_rank(b->layout, low_host, i);
            uint32_t high = layout_rank(b->layout, high_host, j);
            build_round(b);
            if (peer == b->host)
                swap_here(exchange, low, high);
            else if (b->host == low_host)
                swap_across(exchange, low, high);
            else
                swap_across(exchange, high, low);
        }
    }
}

static uint64_t *find_starts(const struct builder *b)
{
    size_t size = b->layout->size;
    uint64_t *starts = xcalloc(2 * size * b->request->party_count, sizeof(uint64_t));
    for (size_t party = 0; party < b->request->party_count; party++) {
        const uint64_t *counts = b->request->party_counts[party];
        uint64_t *own = starts + party * 2 * size;
        for (size_t at = 1; at < 2 * size; at++)
            own[at] = at == size ? 0 : own[at - 1] + counts[at - 1];
    }
    return starts;
}

void exchange_build(struct builder *b)
{
    struct exchange exchange = {b, b->shape->kind == CALL_ALL_TO_ALL_V ? find_starts(b) : NULL};
    for (uint32_t turn = 0; turn < b->layout->hosts; turn++)
        meet(&exchange, (turn + b->layout->hosts - b->host) % b->layout->hosts);
    free(exchange.starts);
}
