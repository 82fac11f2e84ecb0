#include "daemon/exec/run.h"

#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/exec/cached_plan.h"
#include "daemon/exec/slice.h"

static size_t scratch_bytes(const struct workspace *workspace)
{
    return (size_t)workspace->executor->limits.scratch_slots *
           workspace->roster->tuning.chunk_bytes;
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

void workspace_fini(struct workspace *workspace)
{
    for (size_t i = 0; i < PLAN_CACHE_SIZE; i++)
        cached_plan_release(workspace->plans[i]);
    for (size_t id = 0; id < LANES; id++) {
        struct lane *lane = workspace->lanes[id];
        if (lane && lane->pinned_by)
            lane->pinned_by->unpin(lane->pinned_by, lane->scratch[PLACE_HOST].base);
        for (size_t place = 0; lane && place < PLACES_MAX; place++) {
            struct device *device = workspace->executor->devices[place];
            if (lane->scratch[place].base)
                device->scratch_free(device, lane->scratch[place].base, scratch_bytes(workspace));
        }
        free(lane);
    }
}

static struct pool *pool_of(const struct run *run, struct home home)
{
    if (home.window)
        return &run->parties[home.index].window->pools[run->lane];
    return &lane_of(run)->scratch[home.index];
}

static bool pin_scratch(struct run *run)
{
    struct lane *lane = lane_of(run);
    char *base = lane->scratch[PLACE_HOST].base;
    for (uint32_t i = 0; base && !lane->pinned_by && i < run->party_count; i++) {
        struct device *device = run->workspace->executor->devices[run->parties[i].party.place];
        struct text why;
        if (!device->pin)
            continue;
        if (!device->pin(device, base, scratch_bytes(run->workspace), &why)) {
            run_fail(run, (struct run_error){why.chars, run->parties[i].call});
            return false;
        }
        lane->pinned_by = device;
    }
    return true;
}

static bool make_scratch(struct run *run)
{
    const struct plan *plan = run->cached->plan;
    struct executor *executor = run->workspace->executor;
    for (const struct strand *strand = plan->strands; strand < plan->strands + plan->strand_count;
         strand++) {
        for (uint32_t i = 0; i < strand->register_count; i++) {
            struct pool *pool = pool_of(run, strand->registers[i]);
            if (pool->base)
                continue;
            struct device *device = executor->devices[strand->registers[i].index];
            struct text why;
            char *base = device->scratch_new(device, scratch_bytes(run->workspace), &why);
            if (!base) {
                run_fail(run, (struct run_error){why.chars, run->parties[0].call});
                return false;
            }
            pool_init(pool, base, executor->limits.scratch_slots);
        }
    }
    return pin_scratch(run);
}

static void give_registers(struct slice *slice, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        pool_give(pool_of(slice->run, slice->strand->registers[i]), slice->slots[i]);
}

/* All or none. */
static bool take_registers(struct slice *slice)
{
    size_t chunk_bytes = slice->run->workspace->roster->tuning.chunk_bytes;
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

static void report(struct task *task)
{
    struct run *run = container_of(task, struct run, task);
    cached_plan_release(run->cached);
    run->cached = NULL;
    run->active = false;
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

static void slice_ended(struct slice *slice)
{
    struct run *run = slice->run;
    struct lane *lane = slice->lane;
    give_registers(slice, slice->strand->register_count);
    slice->next_spare = run->cached->spare_slices[slice->channel];
    run->cached->spare_slices[slice->channel] = slice;
    run->live--;
    if (run->failed)
        list_remove(&run->node);
    finish_if_drained(run);
    if (lane) {
        lane->live--;
        pump_lane(lane, run->workspace);
    }
}

static bool start_slice(struct run *run, struct lane *lane)
{
    const struct plan *plan = run->cached->plan;
    struct slice **spare = &run->cached->spare_slices[run->next_strand];
    if (!*spare) {
        *spare = slice_new(&plan->strands[run->next_strand]);
        (*spare)->next_spare = NULL;
    }
    struct slice *slice = *spare;
    slice->run = run;
    if (!take_registers(slice))
        return false;
    *spare = slice->next_spare;
    slice->lane = lane;
    slice->channel = run->next_strand++;
    slice->index = run->next_slice;
    /* Between hosts, a channel's passes run on the worker whose cache has its chunks. */
    slice->turn = plan->uses_links ? slice->channel : (uint32_t)run->begun;
    run->live++;
    if (lane)
        lane->live++;
    if (!seek_slice(run))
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

static void pump_lane(struct lane *lane, const struct workspace *workspace)
{
    if (lane->pumping)
        return;
    lane->pumping = true;
    while (!list_empty(&lane->runs) && lane->live < depth_of(lane, workspace))
        if (!start_slice(list_first(&lane->runs, struct run, node), lane))
            break;
    lane->pumping = false;
}

void run_start(struct run *run, const struct call_spec *spec, enum plan_part part,
               struct choice choice)
{
    run->cached = cached_plan_get(run, spec, part, choice);
    const struct plan *plan = run->cached->plan;
    run->active = true;
    run->next_slice = run->begun = run->footprint = 0;
    run->next_strand = run->live = 0;
    list_init(&run->node);
    for (uint32_t party = 0; party < run->party_count; party++)
        run->footprint += run->parties[party].bytes;
    if ((plan->uses_registers && !make_scratch(run)) || !seek_slice(run)) {
        finish_if_drained(run);
    } else if (!plan->uses_links && !plan->uses_registers && plan->slices == 1 &&
               plan->strand_count == 1) {
        start_slice(run, NULL); /* it holds nothing, so it need not queue */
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
    if (run->live && run->cached->plan->uses_links) {
        struct network *network = run->workspace->executor->network;
        network->cancel(network, run->workspace->roster->id, run->operation);
    }
    if (!list_empty(&run->node)) {
        list_remove(&run->node);
        finish_if_drained(run);
    }
}

void workspace_resume(struct workspace *workspace)
{
    for (size_t id = 0; id < LANES; id++)
        if (workspace->lanes[id])
            pump_lane(workspace->lanes[id], workspace);
}
