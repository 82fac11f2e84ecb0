#include "daemon/device/cuda/runner.h"

#include <stdlib.h>

#include "daemon/base/util.h"

static struct handle *handle_of(struct device *device)
{
    return container_of(device, struct handle, device);
}

static void drain(struct task *task)
{
    struct launch *launch = container_of(task, struct launch, drain);
    const struct gpu_set *set = launch->set;
    for (uint64_t gpus = launch->gpus; gpus; gpus &= gpus - 1) {
        const struct gpu *gpu = &set->gpus[__builtin_ctzll(gpus)];
        set->cuda->CtxSetCurrent(gpu->context);
        for (size_t i = 0; i < ALL_STREAMS; i++)
            if (gpu->streams[i])
                set->cuda->StreamSynchronize(gpu->streams[i]);
    }
    launch->draining = false;
}

/* A chain that has failed must touch nothing later, so it ends only once its streams are idle. */
static void fail(struct handle *handle, struct launch *launch, const struct text *why)
{
    handle->failing++;
    list_each (node, &handle->waiting.items)
        container_of(node, struct chain, share.node)->word_count = 0;
    launch->error = xstrdup(why->chars);
    launch->set = handle->gpu->set;
    launch->draining = true;
    launch->set->seam.defer(&launch->set->seam, &launch->drain, drain);
}

static void start(struct handle *handle, struct chain *chain)
{
    struct launch *launch = list_take(&handle->spare, struct launch, node);
    uint32_t stream;
    struct text why;
    launch->chain = chain;
    if (!chain_enqueue(handle, launch, &stream, &why))
        fail(handle, launch, &why);
    list_push(&handle->on_stream[stream], &launch->node);
    if (!handle->launched++) {
        list_push(&handle->runner->busy, &handle->node);
        handle->runner->worker->watching++;
    }
}

static uint64_t touched_bytes(const struct chain *chain)
{
    uint64_t bytes = 0;
    for (const struct pass *pass = chain->passes; pass < chain->passes + chain->strand->step_count;
         pass++)
        bytes += pass_bytes(pass, 0) * (pass->sources + pass->targets);
    return bytes;
}

static void enqueue(struct device *device, struct chain *chain)
{
    struct handle *handle = handle_of(device);
    if (handle->failing)
        chain->word_count = 0;
    if (list_empty(&handle->spare))
        fair_push(&handle->waiting, &chain->share, touched_bytes(chain));
    else
        start(handle, chain);
}

static bool has_ended(struct handle *handle, struct launch *launch)
{
    struct gpu *gpu = handle->gpu;
    if (launch->error)
        return !launch->draining;
    gpu->set->cuda->CtxSetCurrent(gpu->context);
    CUresult result = gpu->set->cuda->EventQuery(launch->event);
    struct text why;
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    if (!gpu_check(gpu, result, "cuEventQuery", &why))
        fail(handle, launch, &why);
    return !launch->error;
}

static void finish(struct handle *handle, struct launch *launch)
{
    struct chain *chain = launch->chain;
    char *error = launch->error;
    launch->error = NULL;
    list_remove(&launch->node);
    list_push(&handle->spare, &launch->node);
    struct fair_item *next = fair_pop(&handle->waiting);
    if (next)
        start(handle, container_of(next, struct chain, share));
    chain->done(chain, error);
    handle->failing -= error != NULL;
    free(error);
    if (!--handle->launched) {
        list_remove(&handle->node);
        handle->runner->worker->watching--;
    }
}

/* At most one chain a stream, so that a GPU that keeps up cannot keep the worker here. */
static bool poll_handle(struct handle *handle)
{
    bool busy = false;
    for (uint32_t stream = 0; stream < ALL_STREAMS; stream++) {
        if (list_empty(&handle->on_stream[stream]))
            continue;
        struct launch *launch = list_first(&handle->on_stream[stream], struct launch, node);
        if (has_ended(handle, launch)) {
            finish(handle, launch);
            busy = true;
        }
    }
    return busy;
}

static bool poll_runner(struct poller *poller)
{
    struct runner *runner = container_of(poller, struct runner, poller);
    bool busy = false;
    list_each (node, &runner->busy)
        busy |= poll_handle(container_of(node, struct handle, node));
    return busy;
}

static void obtain(struct task *task)
{
    struct reservation *reservation = container_of(task, struct reservation, task);
    struct handle *handle = reservation->owner;
    reservation->base =
        gpu_scratch_new(handle->gpu, reservation->bytes, reservation->pinned, &reservation->why);
    mailbox_post(&handle->runner->worker->mailbox, task, reservation->done);
}

static void reserve(struct device *device, struct reservation *reservation)
{
    struct gpus *gpus = &handle_of(device)->gpu->set->seam;
    reservation->owner = handle_of(device);
    gpus->defer(gpus, &reservation->task, obtain);
}

struct free_request {
    struct task task;
    struct gpu *gpu;
    void *base;
};

static void free_now(struct task *task)
{
    struct free_request *request = container_of(task, struct free_request, task);
    gpu_scratch_free(request->gpu, request->base);
    free(request);
}

static void scratch_free(struct device *device, void *scratch, size_t bytes)
{
    (void)bytes;
    struct free_request *request = xmalloc(sizeof(*request));
    *request = (struct free_request){.gpu = handle_of(device)->gpu, .base = scratch};
    struct gpus *gpus = &request->gpu->set->seam;
    gpus->defer(gpus, &request->task, free_now);
}

static bool is_peer(struct device *device, uint8_t place)
{
    const struct gpu *gpu = handle_of(device)->gpu;
    return gpus_are_peers(gpu, &gpu->set->gpus[place - 1]);
}

void runners_new(struct gpu_set *set)
{
    static const struct device device = {
        .scratch_free = scratch_free, .enqueue = enqueue, .reserve = reserve, .is_peer = is_peer};
    set->runners = xcalloc_aligned(set->setup.worker_count * sizeof(struct runner));
    for (uint32_t worker = 0; worker < set->setup.worker_count; worker++) {
        struct runner *runner = &set->runners[worker];
        runner->worker = &set->setup.workers[worker];
        runner->poller.poll = poll_runner;
        list_init(&runner->busy);
        list_push(&runner->worker->outputs, &runner->poller.node);
        for (uint32_t i = 0; i < GPUS_MAX; i++)
            runner->handles[i] = (struct handle){device, runner, &set->gpus[i]};
    }
}

void runners_free(struct gpu_set *set)
{
    for (uint32_t worker = 0; worker < set->setup.worker_count; worker++)
        free(set->runners[worker].ends);
    free(set->runners);
}

static bool handle_init(struct handle *handle, struct text *why)
{
    struct gpu *gpu = handle->gpu;
    handle->launches = xcalloc(LAUNCHES, sizeof(struct launch));
    fair_init(&handle->waiting);
    list_init(&handle->spare);
    for (size_t i = 0; i < ALL_STREAMS; i++)
        list_init(&handle->on_stream[i]);
    for (struct launch *launch = handle->launches; launch < handle->launches + LAUNCHES; launch++) {
        if (!gpu_check(gpu, gpu->set->cuda->EventCreate(&launch->event, CU_EVENT_DISABLE_TIMING),
                       "cuEventCreate", why))
            return false;
        gpu->events_created++;
        list_push(&handle->spare, &launch->node);
    }
    return true;
}

bool runners_init(struct gpu *gpu, struct text *why)
{
    for (uint32_t worker = 0; worker < gpu->set->setup.worker_count; worker++)
        if (!handle_init(&gpu->set->runners[worker].handles[gpu->index], why))
            return false;
    return true;
}

void runners_fini(struct gpu *gpu)
{
    for (uint32_t worker = 0; worker < gpu->set->setup.worker_count; worker++) {
        struct handle *handle = &gpu->set->runners[worker].handles[gpu->index];
        for (size_t i = 0; handle->launches && i < LAUNCHES && handle->launches[i].event; i++)
            gpu->set->cuda->EventDestroy(handle->launches[i].event);
        while (handle->event_count)
            gpu->set->cuda->EventDestroy(handle->events[--handle->event_count]);
        free(handle->launches);
        free(handle->events);
        handle->launches = NULL;
        handle->events = NULL;
        handle->event_capacity = 0;
    }
}
