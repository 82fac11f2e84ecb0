#include "daemon/algo/pieces.h"

#include "daemon/base/util.h"

static bool has_blocks(const struct builder *b)
{
    return b->shape->kind != CALL_ALL_REDUCE && !kind_has_root(b->shape->kind);
}

uint64_t block_start(const struct builder *b, uint32_t rank)
{
    return b->block_starts ? b->block_starts[rank] : rank * b->shape->count;
}

struct piece block_piece(const struct builder *b, uint32_t rank)
{
    uint64_t start = block_start(b, rank);
    struct span share = build_share(b, block_start(b, rank + 1) - start);
    return (struct piece){
        b->layout->host_of[rank], rank, {start + share.offset, share.count}, share.offset};
}

bool pieces_reduce(const struct builder *b)
{
    return kind_reduces(b->shape->kind);
}

bool pieces_spread(const struct builder *b)
{
    return b->shape->kind == CALL_ALL_REDUCE || !pieces_reduce(b);
}

uint32_t piece_count(const struct builder *b, uint32_t owner)
{
    if (has_blocks(b))
        return layout_count(b->layout, owner);
    return b->shape->kind == CALL_ALL_REDUCE || b->layout->host_of[b->shape->root] == owner;
}

uint32_t most_pieces(const struct builder *b)
{
    uint32_t most = 0;
    for (uint32_t host = 0; host < b->layout->hosts; host++)
        most = (uint32_t)max_u64(most, piece_count(b, host));
    return most;
}

struct piece piece_at(const struct builder *b, uint32_t owner, uint32_t index)
{
    if (has_blocks(b))
        return block_piece(b, layout_rank(b->layout, owner, index));
    struct span span = build_share(b, b->shape->count);
    if (b->shape->kind == CALL_ALL_REDUCE && b->request->algorithm != ALGORITHM_TREE)
        span = span_part(span, owner, b->layout->hosts);
    return (struct piece){owner, (uint32_t)b->shape->root, span, span.offset};
}

void piece_targets(struct builder *b, struct piece piece)
{
    bool here = b->layout->host_of[piece.rank] == b->host;
    uint32_t own = b->layout->slot_of[piece.rank];
    if (!pieces_spread(b)) {
        if (here)
            build_target(b, build_out(b, own, piece.offset));
        return;
    }
    for (uint32_t party = 0; party < b->request->party_count; party++)
        if (b->shape->kind != CALL_BROADCAST || !here || party != own)
            build_target(b, build_out(b, party, piece.span.offset));
}

struct operand piece_partial(struct builder *b, struct piece piece)
{
    return build_combine(b, piece.span.count, BUILD_REDUCE | BUILD_KEEP);
}

static struct operand combine_into_outputs(struct builder *b, struct piece piece, unsigned flags)
{
    bool travels = pieces_spread(b) && b->layout->hosts > 1 && b->request->part == PART_WHOLE;
    piece_targets(b, piece);
    struct operand value = build_combine(b, piece.span.count, flags | (travels ? BUILD_KEEP : 0));
    return travels ? build_on_host(b, value, piece.span.count) : value;
}

struct operand piece_finish(struct builder *b, struct piece piece)
{
    return combine_into_outputs(b, piece, BUILD_REDUCE | BUILD_FINISH);
}

struct operand piece_start(struct builder *b, struct piece piece)
{
    build_source(b, build_in(b, b->layout->slot_of[piece.rank], piece.offset));
    return combine_into_outputs(b, piece, 0);
}

struct operand piece_recv(struct builder *b, struct piece piece, uint32_t from)
{
    piece_targets(b, piece);
    return build_recv(b, from, piece.span.count, false, 0);
}

void piece_fold(struct builder *b, struct piece piece)
{
    uint32_t registers = 0;
    for (size_t i = 0; i < b->sources.count; i++)
        registers += b->sources.items[i].space == SPACE_REGISTER;
    if (registers < 3)
        return;
    build_source(b, piece_partial(b, piece));
    build_round(b);
}
