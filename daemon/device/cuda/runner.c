#include "daemon/device/cuda/runner.h"

#include <stdlib.h>

#include "daemon/base/util.h"

static struct handle *handle_of(struct device *device)
{
    return container_of(device, struct handle, device);
}

static void launch_start(struct handle *handle, struct job *job)
{
    struct gpu *gpu = handle->gpu;
    const struct cuda_driver *cuda = gpu->set->cuda;
    struct launch *launch = list_take(&handle->spare, struct launch, node);
    uint32_t stream = launch_stream(gpu, job);
    struct text why;
    launch->job = job;
    if (!gpu_enter(gpu, &why)) {
        launch->error = xstrdup(why.chars);
    } else if (!launch_job(gpu, job, stream, &why) ||
               !gpu_check(gpu, cuda->EventRecord(launch->event, gpu->streams[stream]),
                          "cuEventRecord", &why)) {
        cuda->StreamSynchronize(gpu->streams[stream]); /* a failed job touches nothing later */
        launch->error = xstrdup(why.chars);
    }
    list_push(&handle->on_stream[stream], &launch->node);
    if (!handle->launched++) {
        list_push(&handle->runner->busy, &handle->node);
        handle->runner->worker->watching++;
    }
}

void handle_submit(struct handle *handle, struct job *job)
{
    if (list_empty(&handle->spare))
        fair_push(&handle->waiting, &job->share,
                  pass_bytes(&job->pass, 0) * (job->pass.sources + job->pass.targets));
    else
        launch_start(handle, job);
}

static bool submit(struct device *device, struct job *job)
{
    struct handle *handle = handle_of(device);
    uint8_t from = job->pass.operands[0].place;
    uint8_t to = job->pass.operands[job->pass.sources].place;
    if (from != PLACE_HOST && to != PLACE_HOST && from != to &&
        handle->gpu->peers[to - 1] != PEER_DIRECT)
        bounce_submit(handle->runner, job);
    else
        handle_submit(handle, job);
    return false;
}

static bool has_finished(struct gpu *gpu, struct launch *launch, uint32_t stream)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    if (launch->error)
        return true;
    CUresult result = cuda->EventQuery(launch->event);
    struct text why;
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    if (!gpu_check(gpu, result, "cuEventQuery", &why)) {
        cuda->StreamSynchronize(gpu->streams[stream]);
        launch->error = xstrdup(why.chars);
    }
    return true;
}

static void launch_finish(struct handle *handle, struct launch *launch)
{
    struct job *job = launch->job;
    char *error = launch->error;
    launch->error = NULL;
    list_remove(&launch->node);
    list_push(&handle->spare, &launch->node);
    struct fair_item *next = fair_pop(&handle->waiting);
    if (next)
        launch_start(handle, container_of(next, struct job, share));
    job->done(job, error);
    free(error);
    if (!--handle->launched) {
        list_remove(&handle->node);
        handle->runner->worker->watching--;
    }
}

/* At most one job a stream, so that a GPU that keeps up cannot keep the worker here. */
static bool poll_handle(struct handle *handle)
{
    struct gpu *gpu = handle->gpu;
    bool busy = false;
    for (uint32_t stream = 0; stream < GPU_STREAMS; stream++) {
        if (list_empty(&handle->on_stream[stream]))
            continue;
        struct launch *launch = list_first(&handle->on_stream[stream], struct launch, node);
        gpu->set->cuda->CtxSetCurrent(gpu->context);
        if (has_finished(gpu, launch, stream)) {
            launch_finish(handle, launch);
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

static void *scratch_new(struct device *device, size_t bytes, struct text *why)
{
    struct gpu *gpu = handle_of(device)->gpu;
    CUdeviceptr scratch;
    if (!gpu_enter(gpu, why) ||
        !gpu_check(gpu, gpu->set->cuda->MemAlloc(&scratch, bytes), "cuMemAlloc", why))
        return NULL;
    gpu->scratch_bytes += bytes;
    gpu->allocations_made++;
    return (void *)(uintptr_t)scratch;
}

static void scratch_free(struct device *device, void *scratch, size_t bytes)
{
    struct gpu *gpu = handle_of(device)->gpu;
    if (gpu_enter_to_free(gpu))
        gpu->set->cuda->MemFree(device_address(scratch));
    gpu->scratch_bytes -= bytes;
}

static bool pin(struct device *device, void *scratch, size_t bytes, struct text *why)
{
    struct gpu *gpu = handle_of(device)->gpu;
    gpu->allocations_made++;
    return gpu_enter(gpu, why) &&
           gpu_check(gpu,
                     gpu->set->cuda->MemHostRegister(scratch, bytes, CU_MEMHOSTREGISTER_PORTABLE),
                     "cuMemHostRegister", why);
}

static void unpin(struct device *device, void *scratch)
{
    struct gpu *gpu = handle_of(device)->gpu;
    if (gpu_enter_to_free(gpu))
        gpu->set->cuda->MemHostUnregister(scratch);
}

void runners_new(struct gpu_set *set)
{
    static const struct device device = {.submit = submit,
                                         .scratch_new = scratch_new,
                                         .scratch_free = scratch_free,
                                         .pin = pin,
                                         .unpin = unpin};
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

static bool handle_init(struct handle *handle, struct text *why)
{
    struct gpu *gpu = handle->gpu;
    handle->launches = xcalloc(LAUNCHES, sizeof(struct launch));
    fair_init(&handle->waiting);
    list_init(&handle->spare);
    for (size_t i = 0; i < GPU_STREAMS; i++)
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
        free(handle->launches);
        handle->launches = NULL;
    }
}
