#include "daemon/algo/plan.h"

#include <stdlib.h>

#include "daemon/algo/batch.h"
#include "daemon/algo/pieces.h"
#include "daemon/base/util.h"

/* Below this, a second worker costs more than it saves. */
#define SHARED_CHUNK_MIN_BYTES (64U << 10)
/* In GPU chunks, a step that needs no register. Only other groups gain from cutting it at all. */
#define GPU_STEP_MAX 16

static void p2p_build(struct builder *b)
{
    const struct plan_request *request = b->request;
    const struct operand payload = {.space = SPACE_PAYLOAD};
    uint64_t count = b->shape->count;
    if (request->part == PART_PACK) {
        build_copy(b, build_in(b, 0, 0), payload, count);
    } else if (request->part == PART_UNPACK) {
        build_copy(b, payload, build_out(b, 0, 0), count);
    } else if (request->party_count == 2) {
        build_copy(b, build_in(b, 0, 0), build_out(b, 1, 0), count);
    } else if (b->shape->kind == CALL_SEND) {
        build_send(b, b->layout->host_of[b->shape->root], build_in(b, 0, 0), count);
    } else {
        build_target(b, build_out(b, 0, 0));
        build_recv(b, b->layout->host_of[b->shape->root], count, false, 0);
    }
}

static void build_strand(struct builder *b)
{
    const struct plan_request *request = b->request;
    if (b->shape->kind == CALL_BARRIER)
        return;
    if (kind_is_p2p(b->shape->kind))
        p2p_build(b);
    else if (request->part == PART_PACK)
        doubling_pack(b);
    else if (request->part == PART_UNPACK)
        doubling_unpack(b);
    else if (kind_is_exchange(b->shape->kind))
        exchange_build(b);
    else if (b->layout->hosts == 1)
        local_build(b);
    else if (request->algorithm == ALGORITHM_RING)
        ring_build(b);
    else if (request->algorithm == ALGORITHM_TREE)
        tree_build(b);
    else
        direct_build(b);
}

static void order_places(struct builder *b)
{
    const struct plan_request *request = b->request;
    bool used[PLACES_MAX] = {false};
    uint8_t sorted[PLACES_MAX];
    for (uint32_t party = 0; party < request->party_count; party++)
        used[request->parties[party].place] = true;
    b->place_count = b->rotation = 0;
    for (uint8_t place = 0; place < PLACES_MAX; place++)
        if (used[place])
            sorted[b->place_count++] = place;
    for (uint32_t i = 0; i < b->place_count; i++)
        b->places[i] =
            sorted[ring_device(request->tuning, b->place_count, b->channel, request->channels, i)];
}

static uint32_t parties_on_gpus(const struct plan_request *request)
{
    uint32_t count = 0;
    for (uint32_t party = 0; party < request->party_count; party++)
        count += request->parties[party].place != PLACE_HOST;
    return count;
}

static bool stays_on_gpus(const struct plan_request *request)
{
    bool alone = kind_is_p2p(request->spec.shape.kind) ? request->party_count == 2
                                                       : request->layout->hosts == 1;
    return alone && request->part == PART_WHOLE && parties_on_gpus(request) == request->party_count;
}

static uint64_t *find_starts(const struct plan_request *request)
{
    size_t size = request->spec.size;
    uint64_t *starts = xrealloc(NULL, 2 * (size + 1) * request->party_count, sizeof(uint64_t));
    for (size_t row = 0; row < 2 * (size_t)request->party_count; row++) {
        const uint64_t *counts = request->party_counts[row / 2] + row % 2 * size;
        uint64_t *own = starts + row * (size + 1);
        own[0] = 0;
        for (size_t rank = 0; rank < size; rank++)
            own[rank + 1] = own[rank] + counts[rank];
    }
    return starts;
}

static void builder_init(struct builder *b, const struct plan_request *request)
{
    const struct call_spec *spec = &request->spec;
    *b = (struct builder){
        .request = request,
        .layout = request->layout,
        .shape = &spec->shape,
        .host = request->host,
        .widens = shape_widens(&spec->shape),
        .blocks = {request->layout, request->host, spec->shape.count},
        .sends = xcalloc(request->layout->hosts, sizeof(uint32_t)),
        .receives = xcalloc(request->layout->hosts, sizeof(uint32_t)),
    };
    bool asks_for_ring = request->algorithm == ALGORITHM_RING || request->channels > 1;
    b->on_gpus = stays_on_gpus(request);
    b->batched = parties_on_gpus(request) && !b->on_gpus;
    b->peer_access = request->peer_access && (b->batched || (b->on_gpus && !asks_for_ring));
    b->capacity =
        request->tuning->chunk_bytes / (b->widens ? 4 : max_u64(1, type_size(spec->shape.type)));
    if (spec->shape.kind == CALL_ALL_TO_ALL_V)
        b->blocks.starts = find_starts(request);
    if (kind_count_arrays(spec->shape.kind) == 1) {
        b->block_starts = xcalloc(spec->size + 1, sizeof(uint64_t));
        for (uint32_t rank = 0; rank < spec->size; rank++)
            b->block_starts[rank + 1] = b->block_starts[rank] + spec->counts[rank];
    }
    pieces_merge(b);
}

static void builder_fini(struct builder *b)
{
    free(b->block_starts);
    free(b->piece_starts);
    free(b->first_piece);
    free(b->section_starts);
    if (!b->tiles)
        free(b->blocks.starts);
    free(b->sources.items);
    free(b->targets.items);
    free(b->steps);
    free(b->step_rounds);
    free(b->operands.items);
    free(b->temporaries);
    free(b->sends);
    free(b->receives);
}

static uint64_t longest_step(const struct strand *strand)
{
    uint64_t longest = 0;
    for (uint32_t i = 0; i < strand->step_count; i++)
        longest = max_u64(longest, strand->steps[i].count);
    return longest;
}

static bool has_wide_register(const struct strand *strand)
{
    for (uint32_t i = 0; i < strand->operand_count; i++)
        if (strand->operands[i].wide && strand->operands[i].space == SPACE_REGISTER)
            return true;
    return false;
}

/* Between hosts the chunk depends on the call alone, since both ends must cut alike. */
static uint64_t choose_chunk(const struct plan *plan, const struct builder *b)
{
    const struct plan_request *request = b->request;
    const struct shape *shape = &request->spec.shape;
    bool wide = plan->uses_links && shape_widens(shape);
    uint64_t longest = 0;
    for (uint32_t i = 0; i < plan->strand_count; i++) {
        wide |= has_wide_register(&plan->strands[i]);
        longest = max_u64(longest, longest_step(&plan->strands[i]));
    }
    uint64_t size = wide ? 4 : max_u64(1, type_size(shape->type));
    if (plan->on_gpus && plan->uses_registers)
        return gpu_register_bytes(request->gpu_chunk_bytes) / size;
    if (plan->on_gpus)
        return GPU_STEP_MAX * (uint64_t)request->gpu_chunk_bytes / size;
    uint64_t chunk = request->tuning->chunk_bytes / size;
    if (plan->uses_links || request->part != PART_WHOLE || b->packed)
        return chunk;
    uint64_t share = round_up(div_up(longest, request->workers), 64);
    return min_u64(chunk, max_u64(share, SHARED_CHUNK_MIN_BYTES / size));
}

struct plan *plan_new(const struct plan_request *request)
{
    struct plan *plan = xcalloc(1, sizeof(*plan) + request->channels * sizeof(struct strand));
    struct builder b;
    builder_init(&b, request);
    plan->strand_count = request->channels;
    for (b.channel = 0; b.channel < request->channels; b.channel++) {
        order_places(&b);
        build_round(&b);
        build_strand(&b);
        plan->rounds = (uint32_t)max_u64(plan->rounds, b.message_rounds);
        strand_init(&plan->strands[b.channel], &b);
        plan->uses_registers |= plan->strands[b.channel].register_count > 0;
    }
    plan->tiles = b.tiles;
    plan->blocks = b.tiles ? b.blocks : (struct blocks){0};
    plan->uses_links = plan->rounds > 0;
    plan->on_gpus = b.on_gpus;
    plan->chunk = choose_chunk(plan, &b);
    for (uint32_t i = 0; i < plan->strand_count; i++) {
        plan->strands[i].slices = div_up(longest_step(&plan->strands[i]), plan->chunk);
        plan->slices = max_u64(plan->slices, plan->strands[i].slices);
    }
    batch_finish(&b, plan);
    builder_fini(&b);
    return plan;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    plan_free(plan->download);
    plan_free(plan->upload);
    for (uint32_t i = 0; i < plan->strand_count; i++)
        strand_fini(&plan->strands[i]);
    free(plan->tiles);
    free(plan->blocks.starts);
    free(plan);
}
