#include "daemon/exec/run.h"

#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/exec/cached_plan.h"
#include "daemon/exec/slice.h"

/* GPU memory is dear, and its registers are large. */
#define GPU_SLOTS_MAX 16
/* A collective's plan may be large. Past this many, only the first few in each lane are made: those
 * whose batches may be under way. */
#define PLANNED_MAX 16
#define PLANNED_AHEAD 3

static size_t register_bytes(const struct workspace *workspace, bool on_gpu)
{
    return on_gpu ? gpu_register_bytes(workspace->executor->limits.gpu_chunk_bytes)
                  : workspace->roster->tuning.chunk_bytes;
}

static uint32_t scratch_slots(const struct workspace *workspace, size_t place)
{
    uint32_t slots = workspace->executor->limits.scratch_slots;
    return place == PLACE_HOST ? slots : (uint32_t)min_u64(slots, GPU_SLOTS_MAX);
}

static size_t scratch_bytes(const struct workspace *workspace, size_t place)
{
    return scratch_slots(workspace, place) * register_bytes(workspace, place != PLACE_HOST);
}

static void batch_free_memory(struct batch *batch)
{
    if (batch->base)
        batch->device->scratch_free(batch->device, batch->base, batch->bytes);
    batch->base = NULL;
    batch->bytes = 0;
}

static struct lane *lane_of(const struct run *run)
{
    struct lane **lane = &run->workspace->lanes[run->lane];
    if (!*lane) {
        *lane = xcalloc(1, sizeof(**lane));
        list_init(&(*lane)->runs);
    }
    return *lane;
}

void workspace_clear(struct workspace *workspace)
{
    cached_plan_forget_all(workspace);
    for (size_t id = 0; id < LANES; id++) {
        struct lane *lane = workspace->lanes[id];
        for (size_t i = 0; lane && i < COUNT_OF(lane->batches); i++)
            batch_free_memory(&lane->batches[i]);
        for (size_t place = 0; lane && place < PLACES_MAX; place++) {
            struct device *device = workspace->executor->devices[place];
            if (lane->scratch[place].base)
                device->scratch_free(device, lane->scratch[place].base,
                                     scratch_bytes(workspace, place));
        }
        free(lane);
        workspace->lanes[id] = NULL;
    }
}

static struct pool *pool_of(const struct run *run, struct home home)
{
    if (home.window)
        return &run->parties[home.index].window->pools[run->lane];
    return &lane_of(run)->scratch[home.index];
}

/* The place of a register that the plan needs and the lane has no pool for, or PLACES_MAX. */
static size_t missing_scratch(const struct run *run)
{
    const struct plan *plan = run->cached->plan;
    for (uint32_t at = 0; plan->uses_registers && at < plan->strand_count; at++)
        for (uint32_t i = 0; i < plan->strands[at].register_count; i++)
            if (!pool_of(run, plan->strands[at].registers[i])->base)
                return plan->strands[at].registers[i].index;
    return PLACES_MAX;
}

static bool make_host_scratch(struct run *run)
{
    struct device *host = run->workspace->executor->devices[PLACE_HOST];
    struct text why;
    char *base = host->scratch_new(host, scratch_bytes(run->workspace, PLACE_HOST), &why);
    if (base)
        pool_init(&lane_of(run)->scratch[PLACE_HOST], base,
                  scratch_slots(run->workspace, PLACE_HOST));
    else
        run_fail(run, (struct run_error){why.chars, run->parties[0].call});
    return base;
}

static void give_registers(struct slice *slice, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        pool_give(pool_of(slice->run, slice->strand->registers[i]), slice->slots[i]);
}

/* All or none. */
static bool take_registers(struct slice *slice)
{
    size_t chunk_bytes = register_bytes(slice->run->workspace, slice->plan->on_gpus);
    for (uint32_t i = 0; i < slice->strand->register_count; i++) {
        struct pool *pool = pool_of(slice->run, slice->strand->registers[i]);
        if (!pool->free) {
            give_registers(slice, i);
            return false;
        }
        slice->slots[i] = pool_take(pool);
        slice->registers[i] = pool->base + slice->slots[i] * chunk_bytes;
    }
    return true;
}

static bool is_collective(const struct run *run)
{
    return run->lane == LANE_ORDERED || run->lane == LANE_KEYED;
}

bool run_has_begun(const struct run *run)
{
    return run->active && (run->begun || run->next_batch || run->live || list_empty(&run->node));
}

bool run_can_restart(const struct run *run)
{
    return run->live && !run->working && !run->irreversible && !run->failed &&
           lane_of(run)->reserving != run;
}

static bool is_held(const struct run *run)
{
    enum hold hold = run->workspace->executor->hold;
    return hold && !run->begun && !run->next_batch &&
           (hold == HOLD_ALL || (is_collective(run) && !run->ends_calls));
}

static void deactivate(struct run *run)
{
    run->workspace->planned -= run->cached && is_collective(run);
    cached_plan_release(run->cached);
    run->cached = NULL;
    run->active = false;
}

static void report(struct task *task)
{
    struct run *run = container_of(task, struct run, task);
    deactivate(run);
    run->done(run);
}

static void finish_if_drained(struct run *run)
{
    if (!run->live && list_empty(&run->node))
        executor_defer(run->workspace->executor, &run->task, report);
}

/* Moves past strands that have run out. Returns false after the last slice. */
static bool seek_slice(struct run *run)
{
    const struct plan *plan = run->cached->plan;
    for (; run->next_slice < plan->slices; run->next_slice++, run->next_strand = 0)
        for (; run->next_strand < plan->strand_count; run->next_strand++)
            if (run->next_slice < plan->strands[run->next_strand].slices)
                return true;
    return false;
}

static void pump_lane(struct lane *lane, const struct workspace *workspace);
static void slice_ended(struct slice *slice);

static struct slice *spare_slice(struct run *run, const struct plan *plan, uint32_t channel)
{
    struct slice **spare = &run->cached->spare_slices[channel];
    if (!*spare)
        *spare =
            slice_new(plan, &plan->strands[channel < CHANNELS_MAX ? channel : 0], run->party_count);
    (*spare)->run = run;
    (*spare)->channel = channel;
    return *spare;
}

/* Takes the slice off the spares. */
static void count_slice(struct slice *slice, struct lane *lane, struct batch *batch, uint64_t index)
{
    slice->run->cached->spare_slices[slice->channel] = slice->next_spare;
    slice->lane = lane;
    slice->batch = batch;
    slice->index = index;
    slice->run->live++;
    if (lane)
        lane->live++;
    if (batch)
        batch->live++;
}

/* ---- Batches, and memory from the GPUs ---- */

static bool has_other_batch_to_upload(const struct batch *batch)
{
    const struct batch *batches = lane_of(batch->run)->batches;
    const struct batch *other = batches + (batch == batches);
    return other->run == batch->run && other->phase != BATCH_UPLOADING;
}

static void start_gpu_part(struct batch *batch, bool uploads)
{
    struct run *run = batch->run;
    const struct plan *plan = run->cached->plan;
    struct slice *slice = uploads ? spare_slice(run, plan->upload, STRAND_UPLOAD)
                                  : spare_slice(run, plan->download, STRAND_DOWNLOAD);
    batch->phase = uploads ? BATCH_UPLOADING : BATCH_DOWNLOADING;
    count_slice(slice, NULL, batch, batch->index);
    slice->last = uploads && list_empty(&run->node) && !has_other_batch_to_upload(batch);
    slice_start(slice, slice_ended);
}

static void advance_batch(struct batch *batch)
{
    struct run *run = batch->run;
    if (batch->live)
        return;
    if (run->failed || batch->phase == BATCH_UPLOADING) {
        batch->run = NULL;
        run->live--;
        return;
    }
    batch->phase = BATCH_RUNNING;
    if (list_empty(&run->node) || run->next_slice / run->cached->plan->batch_slices > batch->index)
        start_gpu_part(batch, true);
}

/* One of the things that keep the run live has ended. */
static void settle(struct run *run)
{
    if (run->failed)
        list_remove(&run->node);
    for (size_t i = 0; run->cached && run->cached->plan->batch_slices && i < 2; i++)
        if (lane_of(run)->batches[i].run == run)
            advance_batch(&lane_of(run)->batches[i]);
    run->live--;
    finish_if_drained(run);
}

static void reserved(struct task *task)
{
    struct lane *lane = container_of(task, struct lane, reservation.task);
    const struct reservation *reservation = &lane->reservation;
    struct run *run = lane->reserving;
    struct executor *executor = run->workspace->executor;
    uint8_t place = lane->reserved_place;
    if (!reservation->base)
        run_fail(run, (struct run_error){reservation->why.chars, run_gpu_party(run)->call});
    else if (lane->reserved_batch)
        *lane->reserved_batch = (struct batch){.base = reservation->base,
                                               .bytes = reservation->bytes,
                                               .device = executor->devices[place]};
    else
        pool_init(&lane->scratch[place], reservation->base, scratch_slots(run->workspace, place));
    lane->reserving = NULL;
    settle(run);
    pump_lane(lane, run->workspace);
}

/* For a batch, or else for the place's registers. The run waits in its lane meanwhile. */
static void reserve(struct run *run, uint8_t place, struct batch *batch, size_t bytes)
{
    struct lane *lane = lane_of(run);
    struct device *gpu = run->workspace->executor->devices[place];
    if (lane->reserving)
        return;
    lane->reserving = run;
    lane->reserved_place = place;
    lane->reserved_batch = batch;
    lane->reservation = (struct reservation){bytes, batch != NULL, .done = reserved};
    run->live++;
    gpu->reserve(gpu, &lane->reservation);
}

/* The next that the lane will need, unless a run without batches comes first. */
static struct run *run_to_download(struct lane *lane)
{
    list_each (node, &lane->runs) {
        struct run *run = container_of(node, struct run, node);
        if (!run->cached || !run->cached->plan->batch_slices || run->failed || is_held(run))
            break;
        if (run->next_batch < run->cached->plan->download->slices)
            return run;
    }
    return NULL;
}

static bool start_batch(struct lane *lane)
{
    struct run *run = run_to_download(lane);
    struct batch *batch = lane->batches + (lane->batches[0].run != NULL);
    if (!run || batch->run || lane->reserving)
        return false;
    size_t needed = max_u64(1, run->cached->plan->batch_bytes);
    if (batch->bytes < needed) {
        /* In large strides, since pinning is slow, and freeing waits for the GPUs. */
        size_t stride = run->workspace->executor->limits.gpu_chunk_bytes;
        batch_free_memory(batch);
        reserve(run, run_gpu_party(run)->party.place, batch, round_up(needed, stride));
        return false;
    }
    batch->run = run;
    batch->index = run->next_batch++;
    run->live++;
    start_gpu_part(batch, false);
    return true;
}

/* The one that the run's next slice belongs to, once it has been downloaded. */
static struct batch *running_batch(const struct run *run, struct lane *lane)
{
    for (struct batch *batch = lane->batches; batch < lane->batches + 2; batch++)
        if (batch->run == run && batch->phase == BATCH_RUNNING &&
            batch->index == run->next_slice / run->cached->plan->batch_slices)
            return batch;
    return NULL;
}

/* ---- Slices ---- */

static void slice_ended(struct slice *slice)
{
    struct run *run = slice->run;
    struct lane *lane = slice->batch ? lane_of(run) : slice->lane;
    give_registers(slice, slice->strand->register_count);
    slice->next_spare = run->cached->spare_slices[slice->channel];
    run->cached->spare_slices[slice->channel] = slice;
    if (slice->batch)
        slice->batch->live--;
    if (slice->lane)
        lane->live--;
    settle(run);
    if (lane)
        pump_lane(lane, run->workspace);
}

static bool start_slice(struct run *run, struct lane *lane)
{
    if (is_held(run))
        return false;
    const struct plan *plan = run->cached->plan;
    size_t missing = plan->on_gpus && !run->begun ? missing_scratch(run) : PLACES_MAX;
    if (missing < PLACES_MAX) {
        reserve(run, (uint8_t)missing, NULL, scratch_bytes(run->workspace, missing));
        return false;
    }
    struct batch *batch = plan->batch_slices ? running_batch(run, lane) : NULL;
    struct slice *slice = spare_slice(run, plan, run->next_strand);
    if ((plan->batch_slices && !batch) || !take_registers(slice))
        return false;
    count_slice(slice, lane, batch, run->next_slice);
    /* Between hosts, a channel's passes run on the worker whose cache has its chunks. */
    slice->turn = plan->uses_links ? slice->channel : (uint32_t)run->begun;
    run->next_strand++;
    slice->last = !seek_slice(run);
    if (slice->last)
        list_remove(&run->node);
    if (!run->begun++ && run->started)
        run->started(run);
    slice_start(slice, slice_ended);
    return true;
}

/* Few slices keep the work in cache. A long path needs as many more as it holds in a round trip, so
 * there the registers are the limit. */
static uint64_t depth_of(const struct lane *lane, const struct workspace *workspace)
{
    const struct tuning *tuning = &workspace->roster->tuning;
    double on_the_path = (double)lane->round_trip / SECOND * (double)tuning->bytes_per_second;
    return workspace->executor->limits.depth + (uint64_t)(on_the_path / tuning->chunk_bytes);
}

/* Returns false if that ends the run: its plan is empty, or it cannot have its scratch. */
static bool make_plan(struct run *run)
{
    run->cached = cached_plan_get(run);
    run->workspace->planned += is_collective(run);
    if ((missing_scratch(run) != PLACE_HOST || make_host_scratch(run)) && seek_slice(run))
        return true;
    list_remove(&run->node);
    finish_if_drained(run);
    return false;
}

/* Returns false if the lane has no run. */
static bool plan_ahead(struct lane *lane)
{
    uint32_t planned = 0;
    list_each (node, &lane->runs) {
        struct run *run = container_of(node, struct run, node);
        if ((run->cached || make_plan(run)) && ++planned == PLANNED_AHEAD)
            break;
    }
    return planned;
}

static bool holds_nothing(const struct plan *plan)
{
    return !plan->uses_links && !plan->uses_registers && !plan->batch_slices && plan->slices == 1 &&
           plan->strand_count == 1;
}

static void pump_lane(struct lane *lane, const struct workspace *workspace)
{
    if (lane->pumping)
        return;
    lane->pumping = true;
    while (plan_ahead(lane))
        if (!start_batch(lane) && (lane->live >= depth_of(lane, workspace) ||
                                   !start_slice(list_first(&lane->runs, struct run, node), lane)))
            break;
    lane->pumping = false;
}

void run_start(struct run *run, const struct call_spec *spec, enum plan_part part,
               struct choice choice)
{
    run->spec = *spec;
    run->part = part;
    run->choice = choice;
    run->active = true;
    run->place_in_lane = ++run->workspace->executor->runs_started;
    run->next_slice = run->next_batch = run->begun = run->footprint = 0;
    run->next_strand = run->live = 0;
    run->irreversible = false;
    list_init(&run->node);
    for (uint32_t party = 0; party < run->party_count; party++)
        run->footprint += run->parties[party].bytes;
    if ((!is_collective(run) || run->workspace->planned < PLANNED_MAX) && !make_plan(run))
        return;
    if (run->cached && holds_nothing(run->cached->plan) && !is_held(run)) {
        start_slice(run, NULL); /* it need not queue */
    } else {
        list_push(&lane_of(run)->runs, &run->node);
        pump_lane(lane_of(run), run->workspace);
    }
}

void run_cancel(struct run *run)
{
    if (!run->active)
        return;
    run->failed = true;
    if (run->restarts || (run->live && run->cached->plan->uses_links)) {
        struct network *network = run->workspace->executor->network;
        network->cancel(network, run->workspace->roster->id, run->operation);
    }
    if (run->live || !list_empty(&run->node)) {
        run->live++;
        settle(run);
    }
}

bool run_withdraw(struct run *run)
{
    if (!run->active || run->live || run->restarts || list_empty(&run->node))
        return false;
    run->failed = true;
    list_remove(&run->node);
    deactivate(run);
    return true;
}

void workspace_resume(struct workspace *workspace)
{
    for (size_t id = 0; id < LANES; id++)
        if (workspace->lanes[id])
            pump_lane(workspace->lanes[id], workspace);
}
