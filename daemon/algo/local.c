/* A group on one host. Ranks that share a place combine in a single pass, from N inputs to M
 * outputs. Between D places an all-reduce is cut into D parts, and each enters the channel's ring
 * of places one further on, which makes it the ring algorithm.
 *
 * Cost: every input is read once and every output written once. Each place sends 2(D-1)/D of an
 * all-reduce to the next. */
#include "daemon/algo/pieces.h"

static void reduce_piece(struct builder *b, struct piece piece)
{
    if (b->request->spec.reproducible)
        for (uint32_t party = 0; party < b->request->party_count; party++)
            build_source(b, build_in(b, party, piece.span.offset));
    else
        build_all_sources(b, piece.span.offset);
    piece_finish(b, piece);
}

void local_build(struct builder *b)
{
    uint32_t parts = b->shape->kind == CALL_ALL_REDUCE ? b->place_count : 1;
    for (uint32_t index = 0; index < piece_count(b, 0); index++) {
        for (uint32_t part = 0; part < parts; part++) {
            struct piece piece = piece_at(b, 0, index);
            piece.span = span_part(piece.span, part, parts);
            build_round(b);
            if (pieces_reduce(b))
                reduce_piece(b, piece);
            else
                piece_start(b, piece);
        }
    }
}
