#include "daemon/exec/slice.h"

#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/exec/cached_plan.h"

/* What a burst leaves behind for reuse. */
#define SPARE_WORK_MAX 4096

/* A tile's block takes as long as this many more bytes would in a plain copy. */
#define TILE_BLOCK_BYTES 64

/* A step in flight. */
struct work {
    struct list node;
    struct slice *slice;
    uint32_t step;
    union {
        struct job job;
        struct transfer transfer;
        struct client_copy copy;
    };
};

struct slice *slice_new(const struct plan *plan, const struct strand *strand, uint32_t party_count)
{
    size_t passes = plan->on_gpus ? strand->step_count : 0;
    size_t words = plan->on_gpus ? party_count : 0;
    struct slice *slice =
        xmalloc(sizeof(*slice) + passes * sizeof(struct pass) + words * sizeof(struct stream_word) +
                strand->operand_count * sizeof(struct job_operand) +
                strand->register_count * (sizeof(char *) + 1) +
                strand->step_count * (2 * sizeof(uint32_t)));
    *slice = (struct slice){.plan = plan, .strand = strand};
    slice->passes = (struct pass *)(slice + 1);
    slice->words = (struct stream_word *)(slice->passes + passes);
    slice->operands = (struct job_operand *)(slice->words + words);
    slice->registers = (char **)(slice->operands + strand->operand_count);
    slice->ready = (uint32_t *)(slice->registers + strand->register_count);
    slice->waits = slice->ready + strand->step_count;
    slice->slots = (uint8_t *)(slice->waits + strand->step_count);
    return slice;
}

static struct work *work_take(struct slice *slice, uint32_t step)
{
    struct executor *executor = slice->run->workspace->executor;
    struct work *work = executor->spare_count ? list_take(&executor->spare_work, struct work, node)
                                              : xmalloc(sizeof(*work));
    executor->spare_count -= executor->spare_count > 0;
    work->slice = slice;
    work->step = step;
    return work;
}

static void work_give(struct work *work)
{
    struct executor *executor = work->slice->run->workspace->executor;
    if (executor->spare_count == SPARE_WORK_MAX) {
        free(work);
        return;
    }
    list_push(executor->spare_work.next, &work->node);
    executor->spare_count++;
}

void executor_fini(struct executor *executor)
{
    while (!list_empty(&executor->spare_work))
        free(list_take(&executor->spare_work, struct work, node));
}

static void step_finished(struct slice *slice, uint32_t index)
{
    const struct strand *strand = slice->strand;
    const struct step *step = &strand->steps[index];
    for (uint32_t i = 0; i < step->followers; i++) {
        uint32_t follower = strand->followers[step->first_follower + i];
        if (--slice->waits[follower] == 0)
            slice->ready[slice->ready_tail++] = follower;
    }
    slice->unfinished--;
}

static void pump(struct slice *slice);

static void work_finished(struct work *work)
{
    struct slice *slice = work->slice;
    step_finished(slice, work->step);
    work_give(work);
    pump(slice);
}

static void job_done(struct job *job, const char *error)
{
    struct work *work = container_of(job, struct work, job);
    struct run *run = work->slice->run;
    run->working--;
    if (error)
        run_fail(run, (struct run_error){error, run->parties[0].call});
    work_finished(work);
}

static void transfer_done(struct transfer *transfer)
{
    struct work *work = container_of(transfer, struct work, transfer);
    struct lane *lane = work->slice->lane;
    work->slice->run->irreversible = true;
    lane->round_trip = max_u64(lane->round_trip, transfer->round_trip);
    if (transfer->error)
        run_fail(work->slice->run,
                 (struct run_error){transfer->error,
                                    .host = work->slice->strand->steps[work->step].peer});
    free(transfer->error);
    work_finished(work);
}

static void copy_done(struct client_copy *copy)
{
    struct work *work = container_of(copy, struct work, copy);
    work->slice->run->working--;
    work_finished(work);
}

static uint64_t element_size(const struct slice *slice, const struct operand *operand)
{
    return operand->wide ? 4 : type_size(slice->run->cached->shape.type);
}

static uint64_t byte_offset(const struct slice *slice, const struct operand *operand)
{
    uint64_t element = operand->offset + slice->index * slice->plan->chunk;
    return element * element_size(slice, operand);
}

static char *address(const struct slice *slice, const struct operand *operand)
{
    const struct run *run = slice->run;
    switch (operand->space) {
    case SPACE_IN:
        return run->parties[operand->index].in + byte_offset(slice, operand);
    case SPACE_OUT:
        return run->parties[operand->index].out + byte_offset(slice, operand);
    case SPACE_PAYLOAD:
        return run->payload + byte_offset(slice, operand);
    case SPACE_BATCH:
        return slice->batch->base + operand->offset +
               (slice->plan->on_gpus ? 0 : slice->index % slice->plan->batch_slices) *
                   slice->plan->chunk * element_size(slice, operand);
    default:
        return slice->registers[operand->index] + operand->offset * element_size(slice, operand);
    }
}

static struct fair_item share_of(const struct workspace *workspace)
{
    return (struct fair_item){.flow = workspace->roster->id,
                              .weight = workspace->roster->weight,
                              .uid = workspace->roster->uid};
}

static struct pass pass_of(struct slice *slice, const struct step *step, uint64_t count)
{
    const struct run *run = slice->run;
    const struct shape *shape = &run->cached->shape;
    const struct operand *operands = &slice->strand->operands[step->first_operand];
    struct job_operand *resolved = &slice->operands[step->first_operand];
    for (uint32_t i = 0; i < step->sources + step->targets; i++)
        resolved[i] =
            (struct job_operand){address(slice, &operands[i]), operands[i].place, operands[i].wide};
    bool averages = step->finishes && shape->op == COLLD_AVG;
    return (struct pass){.type = shape->type,
                         .op = step->reduces ? shape->op : 0,
                         .divisor = averages ? run->workspace->roster->layout.size : 0,
                         .sources = step->sources,
                         .targets = step->targets,
                         .count = count,
                         .operands = resolved,
                         .footprint = step->followers ? 0 : run->footprint};
}

/* On one host, workers take slices in rotation. */
static bool is_among_last(const struct slice *slice)
{
    uint32_t workers =
        slice->plan->uses_links ? 1 : slice->run->workspace->executor->limits.workers;
    return slice->index + workers >= slice->strand->slices;
}

static bool start_job(struct work *work, const struct step *step, uint64_t count)
{
    const struct workspace *workspace = work->slice->run->workspace;
    struct device *host = workspace->executor->devices[PLACE_HOST];
    work->job = (struct job){.pass = pass_of(work->slice, step, count),
                             .turn = work->slice->turn,
                             .last = !step->followers && is_among_last(work->slice),
                             .share = share_of(workspace),
                             .done = job_done};
    return host->submit(host, &work->job);
}

struct tile_work {
    struct tile_memory memory;
    const struct run *run;
};

static char *tile_buffer(const struct tile_memory *memory, uint32_t index, bool output)
{
    const struct run_party *party =
        &container_of(memory, struct tile_work, memory)->run->parties[index];
    return party->party.place != PLACE_HOST ? NULL : output ? party->out : party->in;
}

static void copy_tile(struct job *job)
{
    const struct work *work = container_of(job, struct work, job);
    const struct slice *slice = work->slice;
    const struct plan *plan = slice->plan;
    const struct step *step = &slice->strand->steps[work->step];
    const struct operand *operands = &slice->strand->operands[step->first_operand];
    struct tile_work tile = {
        {.element_size = type_size(job->pass.type),
         .source = step->sources ? address(slice, operands) : NULL,
         .target = step->targets ? address(slice, operands + step->sources) : NULL,
         .buffer = tile_buffer},
        slice->run};
    (step->kind == STEP_PACK ? tile_pack : tile_unpack)(&plan->tiles[step->tile], &plan->blocks,
                                                        &tile.memory);
}

static bool start_tile(struct work *work, const struct step *step)
{
    const struct run *run = work->slice->run;
    const struct tile *tile = &run->cached->plan->tiles[step->tile];
    uint8_t type = run->cached->shape.type;
    uint64_t overhead =
        (uint64_t)tile->from.count * tile->to.count * TILE_BLOCK_BYTES / type_size(type);
    work->job = (struct job){
        .pass = {.type = type, .sources = 1, .targets = 1, .count = step->count + overhead},
        .copy = copy_tile,
        .turn = work->slice->turn,
        .share = share_of(run->workspace),
        .done = job_done};
    struct device *host = run->workspace->executor->devices[PLACE_HOST];
    return host->submit(host, &work->job);
}

static void start_transfer(struct work *work, const struct step *step, uint64_t count)
{
    struct slice *slice = work->slice;
    struct run *run = slice->run;
    const struct operand *operand = &slice->strand->operands[step->first_operand];
    uint32_t bytes = (uint32_t)(count * element_size(slice, operand));
    work->transfer = (struct transfer){
        .route = route_to(run->workspace->roster, step->peer, 1 + slice->channel),
        .tag = {run->workspace->roster->id, run->operation, slice->index, step->ordinal, bytes},
        .data = address(slice, operand),
        .sends = step->kind == STEP_SEND,
        .share = share_of(run->workspace),
        .done = transfer_done,
    };
    *(step->kind == STEP_SEND ? &run->bytes_sent : &run->bytes_received) += bytes;
    struct network *network = run->workspace->executor->network;
    network->transfer(network, &work->transfer);
}

static void start_copy(struct work *work, const struct step *step, uint64_t count)
{
    struct slice *slice = work->slice;
    bool fetches = step->kind == STEP_FETCH;
    const struct operand *buffer = &slice->strand->operands[step->first_operand + !fetches];
    const struct operand *window = &slice->strand->operands[step->first_operand + fetches];
    const struct run_party *party = &slice->run->parties[buffer->index];
    work->copy = (struct client_copy){.call = party->call,
                                      .fetches = fetches,
                                      .offset = byte_offset(slice, buffer),
                                      .bytes = count * element_size(slice, buffer),
                                      .window = address(slice, window),
                                      .done = copy_done};
    party->window->ask(party->window, &work->copy);
    list_push(&party->window->copies, &work->copy.node);
}

/* Other kinds of call put nothing in an input's place but that same input. */
static void note_overwriting(const struct slice *slice, const struct step *step)
{
    struct run *run = slice->run;
    unsigned kind = run->spec.shape.kind;
    if (run->ends_calls || run->irreversible ||
        !(kind_reduces(kind) || kind == CALL_ALL_TO_ALL || kind == CALL_ALL_TO_ALL_V))
        return;
    const struct operand *targets = &slice->strand->operands[step->first_operand + step->sources];
    for (uint32_t i = 0; i < step->targets; i++)
        if (targets[i].space == SPACE_OUT)
            run->irreversible |= run->parties[targets[i].index].party.in_place;
    for (uint32_t i = 0; step->kind == STEP_UNPACK && i < run->party_count; i++)
        run->irreversible |= run->parties[i].party.in_place;
}

/* Returns true if the step has finished already. A failed run drains by skipping its steps. */
static bool start_step(struct slice *slice, uint32_t index)
{
    const struct step *step = &slice->strand->steps[index];
    uint64_t count = plan_slice_count(slice->plan, step, slice->index);
    if (!count || slice->run->failed)
        return true;
    struct work *work = work_take(slice, index);
    if (step->kind == STEP_SEND || step->kind == STEP_RECV) {
        start_transfer(work, step, count);
        return false;
    }
    note_overwriting(slice, step);
    if (step->kind == STEP_FETCH || step->kind == STEP_PUT) {
        start_copy(work, step, count);
    } else if (step->kind >= STEP_PACK ? start_tile(work, step) : start_job(work, step, count)) {
        work_give(work);
        return true;
    }
    slice->run->working++;
    return false;
}

static void pump(struct slice *slice)
{
    while (slice->ready_head < slice->ready_tail) {
        uint32_t index = slice->ready[slice->ready_head++];
        if (start_step(slice, index))
            step_finished(slice, index);
    }
    if (!slice->unfinished)
        slice->ended(slice);
}

static void chain_done(struct chain *chain, const char *error)
{
    struct slice *slice = container_of(chain, struct slice, chain);
    slice->run->working--;
    if (error)
        run_fail(slice->run, (struct run_error){error, run_gpu_party(slice->run)->call});
    slice->ended(slice);
}

/* Breadth first, since a step on a stream holds up those behind it. */
static void start_chain(struct slice *slice)
{
    struct run *run = slice->run;
    const struct strand *strand = slice->strand;
    run->working++;
    while (slice->ready_head < slice->ready_tail) {
        uint32_t index = slice->ready[slice->ready_head++];
        const struct step *step = &strand->steps[index];
        note_overwriting(slice, step);
        slice->passes[index] =
            pass_of(slice, step, plan_slice_count(slice->plan, step, slice->index));
        step_finished(slice, index);
    }
    slice->chain = (struct chain){.strand = strand,
                                  .passes = slice->passes,
                                  .order = slice->ready,
                                  .channel = slice->channel,
                                  .words = slice->words,
                                  .alone = slice->plan->slices * slice->plan->strand_count == 1,
                                  .share = share_of(run->workspace),
                                  .done = chain_done};
    for (uint32_t i = 0; slice->last && run->ends_calls && i < run->party_count; i++)
        if (run->parties[i].done.address)
            slice->words[slice->chain.word_count++] = run->parties[i].done;
    struct device *gpu = run->workspace->executor->devices[run_gpu_party(run)->party.place];
    gpu->enqueue(gpu, &slice->chain);
}

void slice_start(struct slice *slice, void (*ended)(struct slice *slice))
{
    const struct strand *strand = slice->strand;
    slice->ended = ended;
    slice->unfinished = strand->step_count;
    slice->ready_head = slice->ready_tail = 0;
    for (uint32_t i = 0; i < strand->step_count; i++) {
        slice->waits[i] = strand->steps[i].waits;
        if (!slice->waits[i])
            slice->ready[slice->ready_tail++] = i;
    }
    if (slice->plan->on_gpus && strand->step_count)
        start_chain(slice);
    else
        pump(slice);
}
