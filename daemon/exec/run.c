#include "daemon/exec/run.h"

#include <stdlib.h>

#include "daemon/core/fault.h"
#include "daemon/core/group.h"
#include "daemon/exec/slice.h"

static size_t scratch_bytes(const struct group *group)
{
    return (size_t)group->engine->limits.scratch_slots * group->roster->tuning.chunk_bytes;
}

static struct lane *lane_of(const struct run *run)
{
    struct lane **lane = &run->group->lanes[run->lane];
    if (!*lane) {
        *lane = xcalloc(1, sizeof(**lane));
        list_init(&(*lane)->runs);
    }
    return *lane;
}

void run_free_lanes(struct group *group)
{
    for (size_t id = 0; id < LANES; id++) {
        struct lane *lane = group->lanes[id];
        if (lane && lane->pinned_by)
            lane->pinned_by->unpin(lane->pinned_by, lane->scratch[PLACE_HOST].base);
        for (size_t place = 0; lane && place < PLACES_MAX; place++) {
            struct device *device = group->engine->devices[place];
            if (lane->scratch[place].base)
                device->scratch_free(device, lane->scratch[place].base, scratch_bytes(group));
        }
        free(lane);
    }
}

void run_free_slices(struct program *program)
{
    for (size_t strand = 0; strand < CHANNELS_MAX; strand++) {
        while (program->spare_slices[strand]) {
            struct slice *slice = program->spare_slices[strand];
            program->spare_slices[strand] = slice->next_spare;
            free(slice);
        }
    }
}

static struct pool *pool_of(const struct run *run, struct home home)
{
    if (home.window)
        return &run->calls[home.index]->member->windows[run->lane];
    return &lane_of(run)->scratch[home.index];
}

static bool pin_scratch(struct run *run)
{
    struct lane *lane = lane_of(run);
    char *base = lane->scratch[PLACE_HOST].base;
    for (uint32_t i = 0; base && !lane->pinned_by && i < run->program->party_count; i++) {
        struct device *device = run->group->engine->devices[run->calls[i]->party.place];
        struct text why;
        if (!device->pin)
            continue;
        if (!device->pin(device, base, scratch_bytes(run->group), &why)) {
            fault_device(run->calls[i], why.chars);
            return false;
        }
        lane->pinned_by = device;
    }
    return true;
}

static bool make_scratch(struct run *run)
{
    const struct plan *plan = run->program->plan;
    struct engine *engine = run->group->engine;
    for (const struct strand *strand = plan->strands; strand < plan->strands + plan->strand_count;
         strand++) {
        for (uint32_t i = 0; i < strand->register_count; i++) {
            struct pool *pool = pool_of(run, strand->registers[i]);
            if (pool->base)
                continue;
            struct device *device = engine->devices[strand->registers[i].index];
            struct text why;
            char *base = device->scratch_new(device, scratch_bytes(run->group), &why);
            if (!base) {
                fault_device(run->calls[0], why.chars);
                return false;
            }
            pool_init(pool, base, engine->limits.scratch_slots);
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
    size_t chunk_bytes = slice->run->group->roster->tuning.chunk_bytes;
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
    program_release(run->program);
    run->program = NULL;
    run->active = false;
    run->done(run);
}

static void finish_if_drained(struct run *run)
{
    if (!run->live && list_empty(&run->node))
        engine_defer(run->group->engine, &run->task, report);
}

/* Moves past strands that have run out. Returns false after the last slice. */
static bool seek_slice(struct run *run)
{
    const struct plan *plan = run->program->plan;
    for (; run->next_slice < plan->slices; run->next_slice++, run->next_strand = 0)
        for (; run->next_strand < plan->strand_count; run->next_strand++)
            if (run->next_slice < plan->strands[run->next_strand].slices)
                return true;
    return false;
}

static bool start_slice(struct run *run, struct lane *lane)
{
    const struct plan *plan = run->program->plan;
    struct slice **spare = &run->program->spare_slices[run->next_strand];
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
    slice_start(slice);
    return true;
}

static void pump_lane(struct lane *lane, uint32_t depth)
{
    if (lane->pumping)
        return;
    lane->pumping = true;
    while (!list_empty(&lane->runs) && lane->live < depth)
        if (!start_slice(list_first(&lane->runs, struct run, node), lane))
            break;
    lane->pumping = false;
}

void run_slice_ended(struct slice *slice)
{
    struct run *run = slice->run;
    struct lane *lane = slice->lane;
    give_registers(slice, slice->strand->register_count);
    slice->next_spare = run->program->spare_slices[slice->channel];
    run->program->spare_slices[slice->channel] = slice;
    run->live--;
    if (run->failed)
        list_remove(&run->node);
    finish_if_drained(run);
    if (lane) {
        lane->live--;
        pump_lane(lane, run->group->engine->limits.depth);
    }
}

void run_start(struct run *run)
{
    const struct plan *plan = run->program->plan;
    run->active = true;
    run->next_slice = run->begun = run->footprint = 0;
    run->next_strand = run->live = 0;
    list_init(&run->node);
    for (uint32_t party = 0; party < run->program->party_count; party++)
        run->footprint += run->calls[party]->bytes;
    run->failed = plan->uses_registers && !make_scratch(run);
    if (run->failed || !seek_slice(run)) {
        finish_if_drained(run);
    } else if (!plan->uses_links && !plan->uses_registers && plan->slices == 1 &&
               plan->strand_count == 1) {
        start_slice(run, NULL); /* it holds nothing, so it need not queue */
    } else {
        list_push(&lane_of(run)->runs, &run->node);
        pump_lane(lane_of(run), run->group->engine->limits.depth);
    }
}

void run_cancel(struct run *run)
{
    if (!run->active)
        return;
    run->failed = true;
    if (run->live && run->program->plan->uses_links) {
        struct network *network = run->group->engine->network;
        network->cancel(network, run->group->roster->id, run->operation);
    }
    if (!list_empty(&run->node)) {
        list_remove(&run->node);
        finish_if_drained(run);
    }
}

void run_resume_lanes(struct group *group)
{
    for (size_t id = 0; id < LANES; id++)
        if (group->lanes[id])
            pump_lane(group->lanes[id], group->engine->limits.depth);
}
