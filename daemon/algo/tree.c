/* A pipelined binary tree. Partial results climb to the root, and the finished chunks come back
 * down. Hosts sit in heap order from the root. Odd channels count the other way round, so that the
 * inner hosts of one channel are leaves in the next, and all hosts send about as much.
 *
 * In a reproducible group every rank's input climbs as it is, and the root reduces in rank order.
 *
 * Cost for H hosts: floor(log2 H) hops up and as many down. An inner host sends a channel's share
 * once up and twice down, a leaf once up, on at most three links per channel. */
#include "daemon/algo/pieces.h"

struct tree {
    uint32_t root;
    uint32_t position; /* of this host; the children of p are 2p + 1 and 2p + 2 */
};

static uint32_t position_of(const struct builder *b, uint32_t root, uint32_t host)
{
    uint32_t hosts = b->layout->hosts;
    return (b->channel % 2 ? root + hosts - host : host + hosts - root) % hosts;
}

static uint32_t host_at(const struct builder *b, struct tree tree, uint32_t position)
{
    return ring_host(b->layout->hosts, b->channel, tree.root, position);
}

static uint32_t parent(const struct builder *b, struct tree tree)
{
    return host_at(b, tree, (tree.position - 1) / 2);
}

static void climb_partials(struct builder *b, struct tree tree, struct piece piece)
{
    uint32_t hosts = b->layout->hosts;
    for (uint32_t child = 2 * tree.position + 1; child <= 2 * tree.position + 2; child++) {
        if (child >= hosts)
            break;
        uint32_t from = host_at(b, tree, child);
        uint32_t ranks = 2 * child + 1 < hosts ? 2 : layout_count(b->layout, from);
        build_source(b, build_recv(b, from, piece.span.count, build_partial_is_wide(b, ranks), 0));
    }
    build_all_sources(b, piece.span.offset);
    build_round(b);
    if (tree.position)
        build_send(b, parent(b, tree), piece_partial(b, piece), piece.span.count);
}

static void climb_inputs(struct builder *b, struct tree tree, struct piece piece)
{
    for (uint32_t rank = 0; rank < b->layout->size; rank++) {
        uint32_t at = position_of(b, tree.root, b->layout->host_of[rank]);
        uint32_t child = at;
        for (; at > tree.position; at = (at - 1) / 2)
            child = at;
        if (at != tree.position)
            continue;
        build_round(b);
        struct operand value =
            child == at ? build_in(b, b->layout->slot_of[rank], piece.span.offset)
                        : build_recv(b, host_at(b, tree, child), piece.span.count, false, 0);
        if (tree.position) {
            build_send(b, parent(b, tree), value, piece.span.count);
        } else {
            build_source(b, value);
            piece_fold(b, piece);
        }
    }
}

void tree_build(struct builder *b)
{
    uint32_t hosts = b->layout->hosts;
    uint32_t root = b->channel % 2 ? hosts - 1 : 0;
    if (kind_has_root(b->shape->kind))
        root = b->layout->host_of[b->shape->root];
    struct tree tree = {root, position_of(b, root, b->host)};
    struct piece piece = piece_at(b, root, 0);

    if (pieces_reduce(b))
        (b->request->spec.reproducible ? climb_inputs : climb_partials)(b, tree, piece);
    build_round(b);
    struct operand value = {0};
    if (!tree.position)
        value = pieces_reduce(b) ? piece_finish(b, piece) : piece_start(b, piece);
    if (!pieces_spread(b))
        return;
    if (tree.position)
        value = piece_recv(b, piece, parent(b, tree));
    build_round(b);
    for (uint32_t child = 2 * tree.position + 1; child <= 2 * tree.position + 2; child++)
        if (child < hosts)
            build_send(b, host_at(b, tree, child), value, piece.span.count);
}
