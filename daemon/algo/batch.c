/* A chunk on the network is sized for a CPU's cache, and depends on the call alone, since the peer
 * may have no GPU. That is far too small a step for a GPU. So in such a plan the strands run on the
 * host, where each range of a GPU's buffer has a segment of pinned memory that stands in for it.
 *
 *   download  the GPUs reduce their inputs among themselves, into the segments
 *   strands   a batch of slices reads and writes those, chunk by chunk
 *   upload    a GPU copies a segment to one output, and from there to those of its peers
 *
 * A download waits for no other host, and no other host waits for an upload. So a peer that keeps
 * a single slice in flight is served like any other.
 *
 * Cost: the result of a reduction crosses PCIe once each way, in up to three steps per segment. */
#include "daemon/algo/batch.h"

#include <stdlib.h>

#include "daemon/base/util.h"

/* In GPU chunks: the size of a batch, unless one slice needs more, and of a merged step. */
#define BATCH_MAX 48
#define MERGED_MAX 2
#define SEGMENT_ALIGNMENT 256

enum direction { DOWNLOAD, UPLOAD, AMONG_GPUS };

struct segment {
    enum direction direction;
    struct operands buffers; /* the inputs or the outputs; AMONG_GPUS: an input, then outputs */
    uint64_t count;
    bool wide;
    uint64_t offset; /* in the batch */
};

static struct operand add_segment(struct builder *b, struct segment segment)
{
    b->segments =
        xreserve(b->segments, &b->segment_capacity, b->segment_count + 1, sizeof(segment));
    b->segments[b->segment_count] = segment;
    return (struct operand){SPACE_BATCH, PLACE_HOST, segment.wide, (uint32_t)b->segment_count++};
}

static bool reaches(const struct builder *b, struct operand from, struct operand to)
{
    return from.place != PLACE_HOST && to.place != PLACE_HOST &&
           (from.place == to.place || b->peer_access);
}

struct operand batch_download(struct builder *b, const struct operand *inputs, size_t input_count,
                              uint64_t count)
{
    struct segment segment = {DOWNLOAD, .count = count, .wide = b->widens && input_count > 1};
    for (size_t i = 0; i < input_count; i++)
        operands_push(&segment.buffers, inputs[i]);
    return add_segment(b, segment);
}

void batch_replace_sources(struct builder *b, uint64_t count)
{
    if (!b->batched)
        return;
    struct operand *sources = b->sources.items;
    size_t kept = 0;
    for (size_t start = 0, end; start < b->sources.count; start = end) {
        /* In rank order, only the first sources can be reduced ahead of the rest. */
        bool groups = !start || !b->request->spec.reproducible;
        end = start + 1;
        while (groups && end < b->sources.count && reaches(b, sources[start], sources[end]))
            end++;
        sources[kept++] = sources[start].place == PLACE_HOST
                              ? sources[start]
                              : batch_download(b, sources + start, end - start, count);
    }
    b->sources.count = kept;
}

/* Moves the operands that `from` reaches to the end of `taken`. */
static void take_reached(const struct builder *b, struct operands *list, struct operand from,
                         struct operands *taken)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (reaches(b, from, list->items[i]))
            operands_push(taken, list->items[i]);
        else
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

void batch_replace_targets(struct builder *b, uint64_t count)
{
    if (!b->batched)
        return;
    struct segment segment = {UPLOAD, .count = count};
    for (size_t i = 0; i < b->targets.count; i++)
        while (i < b->targets.count && b->targets.items[i].place != PLACE_HOST)
            take_reached(b, &b->targets, b->targets.items[i], &segment.buffers);
    if (segment.buffers.count)
        build_target(b, add_segment(b, segment));
}

void batch_copy_among_gpus(struct builder *b, struct operand value, uint64_t count)
{
    if (!b->batched || value.space != SPACE_IN)
        return;
    /* The upload overwrites what an all-to-all in place has not downloaded. */
    if (b->request->parties[value.index].in_place && kind_is_exchange(b->shape->kind) &&
        !kind_has_root(b->shape->kind))
        return;
    struct segment segment = {AMONG_GPUS, .count = count};
    operands_push(&segment.buffers, value);
    take_reached(b, &b->targets, value, &segment.buffers);
    if (segment.buffers.count > 1)
        add_segment(b, segment);
    else
        free(segment.buffers.items);
}

static uint64_t element_bytes(const struct builder *b, const struct segment *segment)
{
    return segment->wide ? sizeof(float) : type_size(b->shape->type);
}

/* Brings together the segments that may continue each other. */
static int compare_segments(const void *left, const void *right)
{
    const struct segment *pair[] = {*(struct segment *const *)left,
                                    *(struct segment *const *)right};
    uint64_t keys[2][4];
    for (size_t i = 0; i < 2; i++) {
        keys[i][0] = pair[i]->direction;
        keys[i][1] = pair[i]->buffers.count;
        keys[i][2] = pair[i]->buffers.items[0].index;
        keys[i][3] = pair[i]->buffers.items[0].offset;
    }
    for (size_t i = 0; i < COUNT_OF(keys[0]); i++)
        if (keys[0][i] != keys[1][i])
            return keys[0][i] < keys[1][i] ? -1 : 1;
    return 0;
}

static bool continues(const struct segment *first, const struct segment *next)
{
    if (next->direction != first->direction || next->buffers.count != first->buffers.count)
        return false;
    for (size_t i = 0; i < first->buffers.count; i++)
        if (next->buffers.items[i].index != first->buffers.items[i].index ||
            next->buffers.items[i].offset != first->buffers.items[i].offset + first->count)
            return false;
    return true;
}

static uint64_t bytes_in_batch(const struct builder *b, const struct segment *segment,
                               uint64_t elements)
{
    return segment->direction == AMONG_GPUS
               ? 0
               : min_u64(segment->count, elements) * element_bytes(b, segment);
}

static uint64_t choose_batch_slices(const struct builder *b, const struct plan *plan)
{
    uint64_t gpu_chunk = b->request->gpu_chunk_bytes;
    uint64_t slices = max_u64(1, gpu_chunk / type_size(b->shape->type) / plan->chunk);
    for (; slices > 1; slices /= 2) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < b->segment_count; i++)
            bytes += bytes_in_batch(b, &b->segments[i], slices * plan->chunk);
        if (bytes <= BATCH_MAX * gpu_chunk)
            break;
    }
    return slices;
}

/* Gives each segment its place in a batch, aligned as its buffers are. If one batch holds the whole
 * call, a segment takes over the elements of those that continue it, which keeps the steps few
 * however many hosts there are. */
static void lay_out(struct builder *b, struct plan *plan, struct segment **sorted)
{
    uint64_t elements = plan->batch_slices * plan->chunk;
    uint64_t most = plan->slices <= plan->batch_slices ? MERGED_MAX * elements : 0;
    struct segment *open = NULL;
    for (size_t i = 0; i < b->segment_count; i++) {
        struct segment *segment = sorted[i];
        uint64_t bytes = bytes_in_batch(b, segment, elements);
        if (!segment->count)
            continue;
        if (open && open->count + segment->count <= most && continues(open, segment)) {
            segment->offset = plan->batch_bytes;
            open->count += segment->count;
            segment->count = 0;
        } else {
            uint64_t start = segment->buffers.items[0].offset * element_bytes(b, segment);
            segment->offset =
                round_up(plan->batch_bytes, SEGMENT_ALIGNMENT) + start % SEGMENT_ALIGNMENT;
            open = segment;
        }
        plan->batch_bytes = segment->offset + bytes;
    }
}

static struct operand in_batch(const struct segment *segment)
{
    return (struct operand){SPACE_BATCH, PLACE_HOST, segment->wide, 0, segment->offset};
}

/* The GPUs take turns, so that each one's link to the host carries a share. */
static void download(struct builder *b, struct segment *segment)
{
    struct operands *list = &segment->buffers;
    uint32_t inputs = (uint32_t)list->count;
    struct step step = {.kind = inputs > 1 ? STEP_COMBINE : STEP_MOVE,
                        .reduces = inputs > 1,
                        .place = list->items[b->rotation++ % inputs].place,
                        .count = segment->count,
                        .sources = inputs,
                        .targets = 1};
    operands_push(list, in_batch(segment));
    build_step(b, step, list->items);
}

/* From the first of `list` to the rest. */
static void fan_out(struct builder *b, const struct operands *list, uint64_t count)
{
    if (kind_reduces(b->shape->kind) && list->count > 2) {
        struct step step = {.kind = STEP_COMBINE,
                            .by_kernel = true,
                            .count = count,
                            .sources = 1,
                            .targets = (uint32_t)list->count - 1};
        build_step(b, step, list->items);
        return;
    }
    for (size_t i = 1; i < list->count; i++)
        build_gpu_copy(b, list->items[0], list->items[i], count);
}

static void upload(struct builder *b, struct segment *segment)
{
    struct operands peers = {0};
    for (struct operands *left = &segment->buffers; left->count; peers.count = 0) {
        struct operand *entry = &left->items[b->rotation++ % left->count];
        operands_push(&peers, *entry);
        *entry = left->items[--left->count];
        take_reached(b, left, peers.items[0], &peers);
        build_gpu_copy(b, in_batch(segment), peers.items[0], segment->count);
        fan_out(b, &peers, segment->count);
    }
    free(peers.items);
}

static struct plan *gpu_plan_new(struct builder *b, const struct plan *whole, bool downloads)
{
    for (struct segment *segment = b->segments; segment < b->segments + b->segment_count;
         segment++) {
        if (!segment->count || (segment->direction == DOWNLOAD) != downloads)
            continue;
        if (segment->direction == DOWNLOAD)
            download(b, segment);
        else if (segment->direction == UPLOAD)
            upload(b, segment);
        else
            fan_out(b, &segment->buffers, segment->count);
    }
    struct plan *plan = xcalloc(1, sizeof(*plan) + sizeof(struct strand));
    uint64_t batches = div_up(whole->slices, whole->batch_slices);
    *plan =
        (struct plan){.chunk = whole->batch_slices * whole->chunk * (batches > 1 ? 1 : MERGED_MAX),
                      .slices = batches,
                      .on_gpus = true,
                      .strand_count = 1};
    strand_init(plan->strands, b);
    return plan;
}

void batch_finish(struct builder *b, struct plan *plan)
{
    if (!b->segment_count)
        return;
    struct segment **sorted = xcalloc(b->segment_count, sizeof(struct segment *));
    for (size_t i = 0; i < b->segment_count; i++) {
        sorted[i] = &b->segments[i];
        /* A copy among GPUs may outlast the strands. Empty slices then make up its batches. */
        uint64_t slices = div_up(sorted[i]->count, plan->chunk);
        if (slices > plan->slices)
            plan->slices = plan->strands[0].slices = slices;
    }
    qsort(sorted, b->segment_count, sizeof(struct segment *), compare_segments);
    plan->batch_slices = choose_batch_slices(b, plan);
    lay_out(b, plan, sorted);
    free(sorted);
    for (struct strand *strand = plan->strands; strand < plan->strands + plan->strand_count;
         strand++)
        for (uint32_t i = 0; i < strand->operand_count; i++)
            if (strand->operands[i].space == SPACE_BATCH)
                strand->operands[i].offset = b->segments[strand->operands[i].index].offset;
    plan->download = gpu_plan_new(b, plan, true);
    plan->upload = gpu_plan_new(b, plan, false);
    for (size_t i = 0; i < b->segment_count; i++)
        free(b->segments[i].buffers.items);
    free(b->segments);
}
