#include "daemon/algo/pieces.h"

#include <stdlib.h>

#include "daemon/base/util.h"

bool pieces_are_blocks(const struct builder *b)
{
    return b->shape->kind >= CALL_REDUCE_SCATTER && b->shape->kind <= CALL_ALL_GATHER_V;
}

uint64_t block_start(const struct builder *b, uint32_t rank)
{
    return b->block_starts ? b->block_starts[rank] : rank * b->shape->count;
}

/* This channel's share of the blocks of ranks `first` to `end`. */
static struct span blocks_share(const struct builder *b, uint32_t first, uint32_t end)
{
    uint64_t start = block_start(b, first);
    struct span share = build_share(b, block_start(b, end) - start);
    return (struct span){start + share.offset, share.count};
}

static struct span section_window(const struct builder *b, uint32_t index)
{
    return blocks_share(b, b->section_starts[index], b->section_starts[index + 1]);
}

/* The part of a rank's block that lies in the window. */
static struct span block_within(const struct builder *b, uint32_t rank, struct span window)
{
    uint64_t window_end = window.offset + window.count;
    uint64_t start = min_u64(max_u64(block_start(b, rank), window.offset), window_end);
    return (struct span){start,
                         max_u64(min_u64(block_start(b, rank + 1), window_end), start) - start};
}

static struct piece blocks_piece(const struct builder *b, uint32_t owner, uint32_t index)
{
    const uint32_t *ranks = b->layout->ranks;
    struct piece piece = {owner, .ranks = {b->layout->first[owner] + index, 1}};
    if (b->piece_starts) {
        const uint32_t *start = &b->piece_starts[b->first_piece[owner] + index];
        piece.ranks = (struct rank_range){start[0], start[1] - start[0]};
    }
    piece.shared = b->section_starts || piece.ranks.count > 1;
    if (b->section_starts) {
        piece.window = section_window(b, index);
        for (uint32_t i = 0; i < piece.ranks.count; i++)
            piece.span.count += block_within(b, ranks[piece.ranks.first + i], piece.window).count;
        return piece;
    }
    piece.rank = ranks[piece.ranks.first];
    piece.span = piece.window = blocks_share(b, piece.rank, piece.rank + piece.ranks.count);
    piece.offset = piece.span.offset - block_start(b, piece.rank);
    return piece;
}

enum block_copy { FROM_INPUTS, TO_OUTPUTS, FROM_SECTION, TO_SECTION };

/* Copies each block of a shared piece between `value` and somewhere else. */
static void copy_blocks(struct builder *b, struct piece piece, struct operand value,
                        enum block_copy how)
{
    b->packed = true;
    for (uint32_t i = 0; i < piece.ranks.count; i++) {
        uint32_t rank = b->layout->ranks[piece.ranks.first + i];
        struct span block = block_within(b, rank, piece.window);
        struct operand other = b->section;
        other.offset += block.offset - piece.window.offset;
        if (how <= TO_OUTPUTS) {
            uint64_t offset = block.count ? block.offset - block_start(b, rank) : 0;
            other = (how == TO_OUTPUTS ? build_out : build_in)(b, b->layout->slot_of[rank], offset);
            build_round(b);
        }
        if (how == FROM_INPUTS || how == FROM_SECTION)
            build_copy(b, other, value, block.count);
        else
            build_copy(b, value, other, block.count);
        value.offset += block.count;
    }
    if (how <= TO_OUTPUTS)
        build_round(b);
}

void pieces_begin(struct builder *b, uint32_t index)
{
    if (!b->section_starts)
        return;
    build_round(b);
    if (pieces_reduce(b)) {
        struct span window = section_window(b, index);
        build_all_sources(b, window.offset);
        struct operand partial = build_combine(b, window.count, BUILD_REDUCE | BUILD_KEEP);
        b->section = partial;
        if (partial.space == SPACE_REGISTER)
            return;
        b->section = build_register(b);
        b->section.wide = partial.wide;
        build_copy(b, partial, b->section, window.count);
    } else {
        b->section = build_register(b);
    }
}

void pieces_end(struct builder *b, uint32_t index)
{
    if (!b->section_starts || pieces_reduce(b))
        return;
    struct span window = section_window(b, index);
    build_round(b);
    build_source(b, b->section);
    piece_targets(b, (struct piece){.span = window});
    build_combine(b, window.count, 0);
}

void piece_sources(struct builder *b, struct piece piece)
{
    if (!b->section_starts) {
        build_all_sources(b, piece.span.offset);
        return;
    }
    struct operands pending = b->sources;
    struct operand value = build_register(b);
    value.wide = b->section.wide;
    b->sources = (struct operands){0};
    copy_blocks(b, piece, value, FROM_SECTION);
    free(b->sources.items);
    b->sources = pending;
    build_source(b, value);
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
    if (pieces_are_blocks(b))
        return b->first_piece ? b->first_piece[owner + 1] - b->first_piece[owner]
                              : layout_count(b->layout, owner);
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
    if (pieces_are_blocks(b))
        return blocks_piece(b, owner, index);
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
    if (!piece.shared)
        return combine_into_outputs(b, piece, BUILD_REDUCE | BUILD_FINISH);
    struct operand value =
        build_combine(b, piece.span.count, BUILD_REDUCE | BUILD_FINISH | BUILD_KEEP);
    copy_blocks(b, piece, value, TO_OUTPUTS);
    return value;
}

struct operand piece_start(struct builder *b, struct piece piece)
{
    struct operand value = build_in(b, b->layout->slot_of[piece.rank], piece.offset);
    if (piece.shared) {
        value = build_register(b);
        copy_blocks(b, piece, value, FROM_INPUTS);
    }
    if (b->section_starts) {
        copy_blocks(b, piece, value, TO_SECTION);
        return value;
    }
    build_source(b, value);
    return combine_into_outputs(b, piece, 0);
}

struct operand piece_recv(struct builder *b, struct piece piece, uint32_t from)
{
    if (!b->section_starts)
        piece_targets(b, piece);
    struct operand value = build_recv(b, from, piece.span.count, false, 0);
    if (b->section_starts)
        copy_blocks(b, piece, value, TO_SECTION);
    return value;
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
