/* Small calls ride in the agreement (overlay.h), so they cost no message of their own. Each host
 * packs its ranks' inputs into a payload, the agreement merges the payloads, and each host unpacks
 * its outputs from the result.
 *
 * A reduction's payload is one partial result, and merging reduces. Otherwise, and in a
 * reproducible group, it is every rank's input, host by host, and merging concatenates.
 *
 * Cost for H hosts: about log2 H messages, each of at most the whole payload. */
#include <stdlib.h>

#include "daemon/algo/pieces.h"
#include "daemon/base/util.h"

static struct operand payload_at(uint64_t offset, bool wide)
{
    return (struct operand){SPACE_PAYLOAD, PLACE_HOST, wide, 0, offset};
}

void plan_payload_range(const struct call_spec *spec, const struct layout *layout, uint32_t host,
                        uint64_t *start, uint64_t *end)
{
    *start = 0;
    *end = spec_doubling_bytes(spec);
    if (spec_doubling_reduces(spec) || !*end)
        return;
    *end = 0;
    for (uint32_t at = 0; at < layout->first[host + 1]; at++) {
        if (at == layout->first[host])
            *start = *end;
        *end += spec_in_count(spec, layout->ranks[at]) * type_size(spec->shape.type);
    }
}

/* By rank, the element of the payload where its input starts. */
static uint64_t *find_inputs(const struct builder *b)
{
    uint64_t *inputs = xcalloc(b->layout->size, sizeof(uint64_t));
    uint64_t offset = 0;
    for (uint32_t at = 0; at < b->layout->size; at++) {
        inputs[b->layout->ranks[at]] = offset;
        offset += spec_in_count(&b->request->spec, b->layout->ranks[at]);
    }
    return inputs;
}

void doubling_pack(struct builder *b)
{
    const struct call_spec *spec = &b->request->spec;
    if (spec_doubling_reduces(spec)) {
        uint64_t count = spec_in_count(spec, 0);
        build_all_sources(b, 0);
        if (b->places[0] != PLACE_HOST || b->place_count > 1) {
            struct operand partial = build_combine(b, count, BUILD_REDUCE | BUILD_KEEP);
            build_source(b, build_on_host(b, partial, count));
        }
        build_target(b, payload_at(0, b->widens));
        build_combine(b, count, BUILD_REDUCE);
        return;
    }
    uint64_t *inputs = find_inputs(b);
    for (uint32_t party = 0; party < b->request->party_count; party++) {
        uint32_t rank = layout_rank(b->layout, b->host, party);
        build_round(b);
        if (spec_in_count(spec, rank))
            build_copy(b, build_in(b, party, 0), payload_at(inputs[rank], false),
                       spec_in_count(spec, rank));
    }
    free(inputs);
}

static void unpack_reduction(struct builder *b, const uint64_t *inputs)
{
    bool whole = b->shape->kind == CALL_ALL_REDUCE;
    for (uint32_t index = 0; index < piece_count(b, b->host); index++) {
        struct piece piece =
            whole ? (struct piece){.span = {0, b->shape->count}} : piece_at(b, b->host, index);
        build_round(b);
        if (spec_doubling_reduces(&b->request->spec))
            build_source(b, payload_at(piece.span.offset, b->widens));
        else
            for (uint32_t rank = 0; rank < b->layout->size; rank++)
                build_source(b, payload_at(inputs[rank] + piece.span.offset, false));
        piece_finish(b, piece);
    }
}

static void unpack_spread(struct builder *b, const uint64_t *inputs)
{
    for (uint32_t owner = 0; owner < b->layout->hosts; owner++) {
        for (uint32_t index = 0; index < piece_count(b, owner); index++) {
            struct piece piece = piece_at(b, owner, index);
            build_round(b);
            build_source(b, payload_at(inputs[piece.rank], false));
            piece_targets(b, piece);
            build_combine(b, piece.span.count, 0);
        }
    }
}

static void unpack_exchange(struct builder *b, const uint64_t *inputs)
{
    unsigned kind = b->shape->kind;
    uint32_t root = (uint32_t)b->shape->root;
    uint64_t count = b->shape->count;
    for (uint32_t party = 0; party < b->request->party_count; party++) {
        uint32_t to = layout_rank(b->layout, b->host, party);
        for (uint32_t from = 0; from < b->layout->size; from++) {
            if ((kind == CALL_GATHER && to != root) || (kind == CALL_SCATTER && from != root))
                continue;
            build_round(b);
            build_copy(b, payload_at(inputs[from] + (kind == CALL_GATHER ? 0 : to * count), false),
                       build_out(b, party, kind == CALL_SCATTER ? 0 : from * count), count);
        }
    }
}

void doubling_unpack(struct builder *b)
{
    uint64_t *inputs = find_inputs(b);
    if (pieces_reduce(b))
        unpack_reduction(b, inputs);
    else if (kind_is_exchange(b->shape->kind))
        unpack_exchange(b, inputs);
    else
        unpack_spread(b, inputs);
    free(inputs);
}
