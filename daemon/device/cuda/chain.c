/* Puts a whole slice on the streams at once. A step waits for its leaders through events, and one
 * stream at the end waits for all the others, releases the clients' streams, and tells the CPU. */
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/device/cuda/runner.h"

static bool is_same(struct position a, struct position b)
{
    return a.handle == b.handle && a.stream == b.stream;
}

static CUstream enter(struct position position, struct text *why)
{
    struct runner *runner = position.handle->runner;
    struct gpu *gpu = position.handle->gpu;
    if (runner->current != position.handle && !gpu_enter(gpu, why))
        return NULL;
    runner->current = position.handle;
    return gpu->streams[position.stream];
}

CUstream chain_enter(struct position position, struct text *why)
{
    position.handle->streams_used |= 1U << position.stream;
    position.handle->runner->gpus_used |= UINT64_C(1) << position.handle->gpu->index;
    return enter(position, why);
}

/* How many events a chain takes depends on its plan alone, so a repeated call creates none. */
static CUevent record(struct position position, struct text *why)
{
    struct handle *handle = position.handle;
    struct gpu *gpu = handle->gpu;
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUstream stream = enter(position, why);
    if (!stream)
        return NULL;
    if (handle->events_used == handle->event_count) {
        handle->events = xreserve(handle->events, &handle->event_capacity, handle->event_count + 1,
                                  sizeof(CUevent));
        if (!gpu_check(
                gpu,
                cuda->EventCreate(&handle->events[handle->event_count], CU_EVENT_DISABLE_TIMING),
                "cuEventCreate", why))
            return NULL;
        handle->event_count++;
        gpu->events_created++;
    }
    CUevent event = handle->events[handle->events_used];
    return gpu_check(gpu, cuda->EventRecord(event, stream), "cuEventRecord", why) ? event : NULL;
}

static bool await(struct position position, CUevent event, struct text *why)
{
    struct gpu *gpu = position.handle->gpu;
    CUstream stream = event ? enter(position, why) : NULL;
    return stream && gpu_check(gpu, gpu->set->cuda->StreamWaitEvent(stream, event, 0),
                               "cuStreamWaitEvent", why);
}

bool chain_order(struct position earlier, struct position later, struct text *why)
{
    return await(later, record(earlier, why), why);
}

static bool is_kernel(const struct chain *chain, uint32_t index)
{
    return chain->passes[index].op || chain->strand->steps[index].by_kernel;
}

static bool bounces(const struct runner *runner, const struct chain *chain, uint32_t index)
{
    const struct job_operand *ends = chain->passes[index].operands;
    return chain->strand->steps[index].kind == STEP_MOVE && ends[0].place != PLACE_HOST &&
           ends[1].place != PLACE_HOST &&
           !gpus_are_peers(runner->handles[ends[0].place - 1].gpu,
                           runner->handles[ends[1].place - 1].gpu);
}

static struct position start_of(struct runner *runner, const struct chain *chain, uint32_t index)
{
    const struct step *step = &chain->strand->steps[index];
    const struct job_operand *operands = chain->passes[index].operands;
    struct handle *handle = &runner->handles[step->place - 1];
    if (is_kernel(chain, index))
        return (struct position){handle, STREAM_KERNELS};
    if (operands[0].place == PLACE_HOST)
        return (struct position){handle, STREAM_UPLOAD};
    if (operands[1].place == PLACE_HOST || bounces(runner, chain, index))
        return (struct position){handle, STREAM_DOWNLOAD};
    return (struct position){handle, (chain->channel + step->stream) %
                                         handle->gpu->set->setup.copy_streams};
}

static bool stands_alone(const struct step *step)
{
    return !step->waits && !step->followers;
}

/* Steps that are alike and depend on nothing share a launch, as those of ranks that share a GPU do
 * in a reduce-scatter. */
static bool enqueue_kernel(struct position position, const struct chain *chain, uint32_t index,
                           struct text *why)
{
    struct gpu *gpu = position.handle->gpu;
    struct step_end *ends = position.handle->runner->ends;
    const struct step *steps = chain->strand->steps;
    const struct pass *pass = &chain->passes[index];
    struct kernel_launch launch;
    struct kernel_launch other;
    if (!launch_prepare(gpu, pass, &launch, why))
        return false;
    for (uint32_t i = index + 1; stands_alone(&steps[index]) && i < chain->strand->step_count; i++)
        if (steps[i].place == steps[index].place && stands_alone(&steps[i]) &&
            !ends[i].position.handle && is_kernel(chain, i) &&
            chain->passes[i].count == pass->count &&
            launch_prepare(gpu, &chain->passes[i], &other, why) &&
            kernel_launch_join(&launch, &other))
            ends[i].position = position;
    CUstream stream = chain_enter(position, why);
    launch_count(position,
                 (uint64_t)launch.args.passes * pass->targets * pass_bytes(pass, pass->sources));
    return stream && launch_kernel(gpu, &launch, stream, why);
}

/* Moves `position` to where the step ends. */
static bool enqueue_work(struct position *position, const struct chain *chain, uint32_t index,
                         struct text *why)
{
    struct runner *runner = position->handle->runner;
    const struct pass *pass = &chain->passes[index];
    if (!pass->count)
        return true;
    if (is_kernel(chain, index))
        return enqueue_kernel(*position, chain, index, why);
    if (bounces(runner, chain, index)) {
        *position = (struct position){&runner->handles[pass->operands[1].place - 1], STREAM_UPLOAD};
        return bounce_enqueue(runner, pass, why);
    }
    for (uint32_t i = 1; i <= pass->targets; i++)
        if (!launch_copy(*position, pass->operands[0], pass->operands[i], pass_bytes(pass, 0), why))
            return false;
    return true;
}

/* An empty step still passes on the order between its leaders and its followers. */
static bool enqueue_step(struct runner *runner, const struct chain *chain, uint32_t index,
                         struct text *why)
{
    const struct strand *strand = chain->strand;
    const struct step *step = &strand->steps[index];
    struct step_end *end = &runner->ends[index];
    if (end->position.handle)
        return true;
    end->position = start_of(runner, chain, index);
    for (uint32_t i = 0; i < step->waits; i++) {
        const struct step_end *leader = &runner->ends[strand->leaders[step->first_leader + i]];
        if (!is_same(leader->position, end->position) && !await(end->position, leader->event, why))
            return false;
    }
    if (!enqueue_work(&end->position, chain, index, why))
        return false;
    for (uint32_t i = 0; i < step->followers; i++) {
        if (!is_same(start_of(runner, chain, strand->followers[step->first_follower + i]),
                     end->position)) {
            end->event = record(end->position, why);
            end->position.handle->events_used += end->event != NULL;
            return end->event;
        }
    }
    return true;
}

/* Finds a stream of `home` that is behind all of the chain's work. */
static bool join(struct handle *home, const struct chain *chain, struct position *last,
                 struct text *why)
{
    struct runner *runner = home->runner;
    if (chain->alone && runner->gpus_used == UINT64_C(1) << home->gpu->index &&
        __builtin_popcount(home->streams_used) == 1) {
        last->stream = (uint32_t)__builtin_ctz(home->streams_used);
        return true;
    }
    for (uint64_t gpus = runner->gpus_used; gpus; gpus &= gpus - 1) {
        struct handle *handle = &runner->handles[__builtin_ctzll(gpus)];
        for (uint32_t streams = handle->streams_used; streams; streams &= streams - 1)
            if (!chain_order((struct position){handle, (uint32_t)__builtin_ctz(streams)}, *last,
                             why))
                return false;
    }
    return true;
}

/* If the driver refuses, the CPU stores them when it sees the chain end. */
static void store_words(struct gpu *gpu, const struct chain *chain, CUstream stream)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    for (uint32_t i = 0; i < chain->word_count; i++) {
        CUdeviceptr address;
        if (!cuda->MemHostGetDevicePointer(&address, (void *)chain->words[i].address, 0))
            cuda->StreamWriteValue32(stream, address, chain->words[i].value, 0);
    }
}

bool chain_enqueue(struct handle *home, struct launch *launch, uint32_t *stream, struct text *why)
{
    struct runner *runner = home->runner;
    const struct chain *chain = launch->chain;
    uint32_t count = chain->strand->step_count;
    struct position last = {home, STREAM_JOINS};
    runner->ends = xreserve(runner->ends, &runner->end_capacity, count, sizeof(struct step_end));
    memset(runner->ends, 0, count * sizeof(struct step_end));
    runner->current = NULL;
    runner->gpus_used = 0;
    bool good = true;
    for (uint32_t i = 0; good && i < count; i++)
        good = enqueue_step(runner, chain, chain->order[i], why);
    CUstream joined = good && join(home, chain, &last, why) ? enter(last, why) : NULL;
    for (uint32_t i = 0; i < home->gpu->set->count; i++)
        runner->handles[i].events_used = runner->handles[i].streams_used = 0;
    launch->gpus = runner->gpus_used | UINT64_C(1) << home->gpu->index;
    *stream = last.stream;
    if (!joined)
        return false;
    store_words(home->gpu, chain, joined);
    return gpu_check(home->gpu, home->gpu->set->cuda->EventRecord(launch->event, joined),
                     "cuEventRecord", why);
}
