/* A group on one host. Ranks that share a place combine in a single pass, from N inputs to M
 * outputs. Between D places an all-reduce is cut into D parts. Where the places are GPUs with peer
 * access, each takes one part in one pass. Otherwise each part enters the channel's ring of places
 * one further on, which makes it the ring algorithm.
 *
 * Cost: every input is read once and every output written once. Each place sends 2(D-1)/D of an
 * all-reduce. */
#include "daemon/algo/pieces.h"

static void reduce_piece(struct builder *b, struct piece piece)
{
    if (b->request->spec.reproducible || build_among_peers(b))
        for (uint32_t party = 0; party < b->request->party_count; party++)
            build_source(b, build_in(b, party, piece.span.offset));
    else
        build_all_sources(b, piece.span.offset);
    piece_finish(b, piece);
}

/* Each rank gets a part from the root and passes it on, so that the root sends each byte once. */
static void relay_broadcast(struct builder *b)
{
    uint32_t ranks = b->request->party_count;
    uint32_t root = (uint32_t)b->shape->root;
    for (uint32_t hop = 1; hop < ranks; hop++) {
        struct span part = span_part(build_share(b, b->shape->count), hop - 1, ranks - 1);
        struct operand relay = build_out(b, (root + hop) % ranks, part.offset);
        build_copy(b, build_in(b, root, part.offset), relay, part.count);
        for (uint32_t party = 0; party < ranks; party++)
            if (party != root && party != relay.index)
                build_target(b, build_out(b, party, part.offset));
        build_source(b, relay);
        build_combine(b, part.count, 0);
    }
}

void local_build(struct builder *b)
{
    unsigned kind = b->shape->kind;
    bool among_peers = build_among_peers(b);
    if (among_peers && kind == CALL_BROADCAST && b->place_count > 2 &&
        b->shape->count > b->request->gpu_chunk_bytes / type_size(b->shape->type)) {
        relay_broadcast(b);
        return;
    }
    bool cuts = kind == CALL_ALL_REDUCE || (kind == CALL_REDUCE && among_peers);
    uint32_t parts = cuts ? b->place_count : 1;
    for (uint32_t index = 0; index < piece_count(b, 0); index++) {
        for (uint32_t part = 0; part < parts; part++) {
            struct piece piece = piece_at(b, 0, index);
            struct span whole = piece.span;
            piece.span = span_part(whole, part, parts);
            piece.offset += piece.span.offset - whole.offset;
            b->reduces_on = cuts ? b->places[part] : b->request->parties[index].place;
            build_round(b);
            if (pieces_reduce(b))
                reduce_piece(b, piece);
            else
                piece_start(b, piece);
        }
    }
}
