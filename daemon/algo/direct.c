/* Direct exchange. Every host sends its part of each piece straight to the owner, which reduces the
 * parts and sends the result straight to every host. In round d a host sends to the d-th host after
 * it and receives from the d-th before it; rounds overlap as far as registers allow.
 *
 * In a reproducible group the owner gets every rank's input as it is, and reduces in rank order.
 *
 * Cost for H hosts: one hop to reduce and one to spread, of H-1 messages each. Each host sends
 * (H-1)/H of the buffer in each (once per rank, to reduce reproducibly), on H-1 links per channel.
 */
#include <stdlib.h>

#include "daemon/algo/pieces.h"

static uint32_t host_at(const struct builder *b, int64_t hops)
{
    return ring_host(b->layout->hosts, 0, b->host, hops);
}

/* The sources gathered so far for this host's own piece stay aside while another one is built. */
static void send_partial(struct builder *b, struct piece piece, struct operands *aside)
{
    struct operands gathered = b->sources;
    b->sources = *aside;
    piece_sources(b, piece);
    build_send(b, piece.owner, piece_partial(b, piece), piece.span.count);
    *aside = b->sources;
    b->sources = gathered;
}

static void gather_partials(struct builder *b, uint32_t index, struct operands *aside)
{
    for (int64_t hop = 1; hop < b->layout->hosts; hop++) {
        uint32_t to = host_at(b, hop);
        uint32_t from = host_at(b, -hop);
        build_round(b);
        if (index < piece_count(b, to))
            send_partial(b, piece_at(b, to, index), aside);
        if (index < piece_count(b, b->host)) {
            struct piece piece = piece_at(b, b->host, index);
            bool wide = build_partial_is_wide(b, layout_count(b->layout, from));
            build_source(b, build_recv(b, from, piece.span.count, wide, 0));
            piece_fold(b, piece);
        }
    }
    if (index < piece_count(b, b->host))
        piece_sources(b, piece_at(b, b->host, index));
}

static void gather_inputs(struct builder *b, uint32_t index)
{
    bool owns = index < piece_count(b, b->host);
    struct piece own = owns ? piece_at(b, b->host, index) : (struct piece){0};
    for (uint32_t rank = 0; rank < b->layout->size; rank++) {
        uint32_t host = b->layout->host_of[rank];
        uint32_t slot = b->layout->slot_of[rank];
        for (int64_t hop = 1; host == b->host && hop < b->layout->hosts; hop++) {
            if (index >= piece_count(b, host_at(b, hop)))
                continue;
            struct piece piece = piece_at(b, host_at(b, hop), index);
            build_round(b);
            build_send(b, piece.owner, build_in(b, slot, piece.span.offset), piece.span.count);
        }
        if (!owns)
            continue;
        build_round(b);
        build_source(b, host == b->host ? build_in(b, slot, own.span.offset)
                                        : build_recv(b, host, own.span.count, false, 0));
        piece_fold(b, own);
    }
}

static void spread(struct builder *b, uint32_t index, struct operand value)
{
    for (int64_t hop = 1; hop < b->layout->hosts; hop++) {
        uint32_t from = host_at(b, -hop);
        build_round(b);
        if (index < piece_count(b, b->host))
            build_send(b, host_at(b, hop), value, piece_at(b, b->host, index).span.count);
        if (index < piece_count(b, from))
            piece_recv(b, piece_at(b, from, index), from);
    }
}

void direct_build(struct builder *b)
{
    struct operands aside = {0};
    for (uint32_t index = 0, count = most_pieces(b); index < count; index++) {
        pieces_begin(b, index);
        if (pieces_reduce(b) && b->request->spec.reproducible)
            gather_inputs(b, index);
        else if (pieces_reduce(b))
            gather_partials(b, index, &aside);
        struct operand value = {0};
        build_round(b);
        if (index < piece_count(b, b->host)) {
            struct piece piece = piece_at(b, b->host, index);
            value = pieces_reduce(b) ? piece_finish(b, piece) : piece_start(b, piece);
        }
        if (pieces_spread(b))
            spread(b, index, value);
        pieces_end(b, index);
    }
    free(aside.items);
}
