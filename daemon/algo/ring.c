/* The ring. A piece starts at the host after its owner and gathers each host's inputs on its way
 * round; the owner finishes it, and it goes round again to be copied. All hosts' pieces travel at
 * once. With a single piece, as in a broadcast, this is a pipelined chain.
 *
 * In a reproducible group a piece visits the ranks in their own order instead, and is then handed
 * to its owner.
 *
 * Cost for H hosts: H-1 rounds to reduce and H-1 to spread. Each host sends (H-1)/H of the buffer
 * in each, on one link per channel. */
#include "daemon/algo/pieces.h"

static uint32_t host_at(const struct builder *b, int64_t hops)
{
    return ring_host(b->layout->hosts, b->channel, b->host, hops);
}

/* Reduces piece `index` of every host that has one. Returns this host's own. */
static struct operand reduce_pass(struct builder *b, uint32_t index)
{
    int64_t hosts = b->layout->hosts;
    struct operand value = {0};
    for (int64_t hop = 1; hop < hosts; hop++) {
        build_round(b);
        uint32_t owner = host_at(b, -hop);
        if (index < piece_count(b, owner)) {
            struct piece piece = piece_at(b, owner, index);
            if (hop == 1) {
                piece_sources(b, piece);
                value = piece_partial(b, piece);
            }
            build_send(b, host_at(b, 1), value, piece.span.count);
        }
        owner = host_at(b, -hop - 1);
        if (index < piece_count(b, owner)) {
            struct piece piece = piece_at(b, owner, index);
            uint32_t from = host_at(b, -1);
            bool wide = build_partial_is_wide(b, hop == 1 ? layout_count(b->layout, from) : 2);
            build_source(b, build_recv(b, from, piece.span.count, wide, 0));
            piece_sources(b, piece);
            value = owner == b->host ? piece_finish(b, piece) : piece_partial(b, piece);
        }
    }
    return value;
}

static void spread_pass(struct builder *b, uint32_t index, struct operand value)
{
    int64_t hosts = b->layout->hosts;
    for (int64_t hop = 0; hop < hosts - 1; hop++) {
        build_round(b);
        uint32_t owner = host_at(b, -hop);
        if (index < piece_count(b, owner))
            build_send(b, host_at(b, 1), value, piece_at(b, owner, index).span.count);
        owner = host_at(b, -hop - 1);
        if (index < piece_count(b, owner))
            value = piece_recv(b, piece_at(b, owner, index), host_at(b, -1));
    }
}

/* Takes one piece through the ranks in order. Returns it if this host owns it. */
static struct operand reduce_in_rank_order(struct builder *b, struct piece piece)
{
    const struct layout *layout = b->layout;
    struct operand value = {0};
    for (uint32_t slot = 0; slot < b->request->party_count; slot++) {
        uint32_t rank = layout_rank(layout, b->host, slot);
        if (rank > 0 && layout->host_of[rank - 1] != b->host) {
            build_round(b);
            build_source(b, build_recv(b, layout->host_of[rank - 1], piece.span.count,
                                       build_partial_is_wide(b, rank), 0));
        }
        build_source(b, build_in(b, slot, piece.span.offset));
        uint32_t next = rank + 1 < layout->size ? layout->host_of[rank + 1] : piece.owner;
        if (next != b->host) {
            build_round(b);
            build_send(b, next, piece_partial(b, piece), piece.span.count);
        }
    }
    if (piece.owner == b->host) {
        uint32_t last = layout->host_of[layout->size - 1];
        build_round(b);
        if (last != b->host)
            build_source(b, build_recv(b, last, piece.span.count, b->widens, 0));
        value = piece_finish(b, piece);
    }
    return value;
}

static struct operand reproducible_pass(struct builder *b, uint32_t index)
{
    struct operand own = {0};
    for (uint32_t owner = 0; owner < b->layout->hosts; owner++) {
        if (index >= piece_count(b, owner))
            continue;
        build_round(b);
        struct operand value = reduce_in_rank_order(b, piece_at(b, owner, index));
        if (owner == b->host)
            own = value;
    }
    return own;
}

void ring_build(struct builder *b)
{
    for (uint32_t index = 0, count = most_pieces(b); index < count; index++) {
        struct operand value = {0};
        pieces_begin(b, index);
        build_round(b);
        if (pieces_reduce(b))
            value =
                b->request->spec.reproducible ? reproducible_pass(b, index) : reduce_pass(b, index);
        else if (index < piece_count(b, b->host))
            value = piece_start(b, piece_at(b, b->host, index));
        if (pieces_spread(b))
            spread_pass(b, index, value);
        pieces_end(b, index);
    }
}
