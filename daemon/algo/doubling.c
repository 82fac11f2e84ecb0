/* Small calls ride in the agreement (overlay.h), so they cost no message of their own. Each host
 * packs its ranks' inputs into a payload, the agreement merges the payloads, and each host unpacks
 * its outputs from the result.
 *
 * A reduction's payload is one partial result, and merging reduces. Otherwise, and in a
 * reproducible group, it is every rank's input, host by host, and merging concatenates.
 *
 * Cost for H hosts: about log2 H messages, each of at most the whole payload. */
#include <stdlib.h>

#include "daemon/algo/packed.h"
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
    const struct call_spec *spec = &b->request->spec;
    uint64_t whole = pieces_reduce(b) ? spec_in_count(spec, 0) : 0; /* which may sum every count */
    uint64_t offset = 0;
    for (uint32_t at = 0; at < b->layout->size; at++) {
        inputs[b->layout->ranks[at]] = offset;
        offset += pieces_reduce(b) ? whole : spec_in_count(spec, b->layout->ranks[at]);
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

/* An all-gather's blocks are put in rank order once, and not once for each output. */
static void unpack_gathered(struct builder *b, const uint64_t *inputs)
{
    for (uint32_t first = 0, end; first < b->layout->size; first = end) {
        uint64_t start = block_start(b, first);
        end = section_end(b, first);
        struct operand value =
            end > first + 1 ? build_register(b) : payload_at(inputs[first], false);
        build_round(b);
        for (uint32_t rank = first; rank < end && value.space == SPACE_REGISTER; rank++) {
            struct operand part = value;
            part.offset = block_start(b, rank) - start;
            build_copy(b, payload_at(inputs[rank], false), part,
                       block_start(b, rank + 1) - block_start(b, rank));
        }
        build_source(b, value);
        piece_targets(b, (struct piece){.span.offset = start});
        build_combine(b, block_start(b, end) - start, 0);
    }
}

static void unpack_exchange(struct builder *b, const uint64_t *inputs)
{
    unsigned kind = b->shape->kind;
    uint32_t root = (uint32_t)b->shape->root;
    uint64_t count = b->shape->count;
    uint32_t parties = b->request->party_count;
    if (kind == CALL_ALL_TO_ALL && build_packs(b, false) && count <= b->capacity) {
        packed_from_payload(b, (struct rank_range){0, b->layout->size},
                            (struct rank_range){b->layout->first[b->host], parties});
        return;
    }
    struct span senders = {kind == CALL_SCATTER ? root : 0,
                           kind == CALL_SCATTER ? 1 : b->layout->size};
    for (uint32_t party = 0; party < parties; party++) {
        uint32_t to = layout_rank(b->layout, b->host, party);
        if (kind == CALL_GATHER && to != root)
            continue;
        for (uint32_t from = (uint32_t)senders.offset; from < senders.offset + senders.count;
             from++) {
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
    else if (b->piece_starts)
        unpack_gathered(b, inputs);
    else
        unpack_spread(b, inputs);
    free(inputs);
}
