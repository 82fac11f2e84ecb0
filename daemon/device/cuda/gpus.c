#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/device/cuda/runner.h"

/* After one of these, every call in the process fails. */
static bool is_sticky(CUresult result)
{
    return result == CUDA_ERROR_ECC_UNCORRECTABLE || result == CUDA_ERROR_NVLINK_UNCORRECTABLE ||
           result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
           result == CUDA_ERROR_ASSERT || result == CUDA_ERROR_EXTERNAL_DEVICE ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

static void fail(struct fleet *fleet, const struct text *why)
{
    pthread_mutex_lock(&fleet->lock);
    bool first = !fleet->seam.failed;
    if (first) {
        text_set(&fleet->failure, "%s; no GPU can be used until the daemon restarts", why->chars);
        fleet->seam.failed = true;
    }
    pthread_mutex_unlock(&fleet->lock);
    if (first)
        log_error("%s", fleet->failure.chars);
}

bool gpu_check(struct gpu *gpu, CUresult result, const char *call, struct text *why)
{
    if (cuda_succeeded(result, call, why))
        return true;
    text_add(why, " on %s", gpu_uuid_format(gpu->uuid).chars);
    if (is_sticky(result))
        fail(gpu->fleet, why);
    return false;
}

static bool is_usable(const struct fleet *fleet, struct text *why)
{
    if (!fleet->seam.failed)
        return true;
    *why = fleet->failure;
    return false;
}

bool gpu_enter(struct gpu *gpu, struct text *why)
{
    return is_usable(gpu->fleet, why) &&
           gpu_check(gpu, gpu->fleet->cuda->CtxSetCurrent(gpu->context), "cuCtxSetCurrent", why);
}

bool gpu_enter_to_free(struct gpu *gpu)
{
    struct text why;
    return gpu_enter(gpu, &why);
}

static bool list_gpus(struct fleet *fleet, struct text *why)
{
    if (fleet->cuda)
        return true;
    const struct cuda_driver *cuda = cuda_driver(why);
    int count;
    if (!cuda || !cuda_succeeded(cuda->DeviceGetCount(&count), "cuDeviceGetCount", why))
        return false;
    count = count < GPUS_MAX ? count : GPUS_MAX;
    for (int i = 0; i < count; i++) {
        struct gpu *gpu = &fleet->gpus[i];
        CUuuid uuid;
        if (!cuda_succeeded(cuda->DeviceGet(&gpu->device, i), "cuDeviceGet", why) ||
            !cuda_succeeded(cuda->DeviceGetUuid(&uuid, gpu->device), "cuDeviceGetUuid", why))
            return false;
        memcpy(gpu->uuid.bytes, uuid.bytes, sizeof(gpu->uuid.bytes));
    }
    fleet->count = (uint32_t)count;
    fleet->cuda = cuda;
    return true;
}

struct gpu *fleet_find(struct fleet *fleet, struct gpu_uuid uuid, struct text *why)
{
    if (!is_usable(fleet, why) || !list_gpus(fleet, why))
        return NULL;
    for (struct gpu *gpu = fleet->gpus; gpu < fleet->gpus + fleet->count; gpu++)
        if (memcmp(&gpu->uuid, &uuid, sizeof(uuid)) == 0)
            return (gpu->open || gpu_open(gpu, why)) && gpu_enter(gpu, why) ? gpu : NULL;
    text_set(why, "it cannot see that GPU; `collctl devices` lists the %u that it can",
             fleet->count);
    return NULL;
}

static void report_gpu(const struct gpu *gpu, struct gpu_report *report)
{
    const struct cuda_driver *cuda = gpu->fleet->cuda;
    size_t total = 0;
    cuda->DeviceTotalMem(&total, gpu->device);
    *report = (struct gpu_report){.uuid = gpu->uuid,
                                  .open = gpu->open,
                                  .total_bytes = total,
                                  .allocated_bytes = gpu->allocated_bytes,
                                  .imported_bytes = gpu->imported_bytes,
                                  .scratch_bytes = gpu->scratch_bytes,
                                  .events_created = gpu->events_created,
                                  .allocations_made = gpu->allocations_made};
    cuda->DeviceGetName(report->name, sizeof(report->name) - 1, gpu->device);
    memcpy(report->peers, gpu->peers, sizeof(report->peers));
    for (size_t i = 0; i < GPU_STREAMS; i++) {
        report->streams[i].operations = gpu->traffic[i].operations;
        report->streams[i].bytes = gpu->traffic[i].bytes;
    }
}

static uint32_t report(struct gpus *gpus, struct gpu_report reports[GPUS_MAX], struct text *why)
{
    struct fleet *fleet = fleet_of(gpus);
    if (list_gpus(fleet, why))
        is_usable(fleet, why);
    for (uint32_t i = 0; i < fleet->count; i++)
        report_gpu(&fleet->gpus[i], &reports[i]);
    return fleet->count;
}

static void defer(struct gpus *gpus, struct task *task, void (*run)(struct task *))
{
    struct fleet *fleet = fleet_of(gpus);
    task->run = run;
    pthread_mutex_lock(&fleet->lock);
    task_queue_push(&fleet->tasks, task);
    pthread_cond_signal(&fleet->work);
    pthread_mutex_unlock(&fleet->lock);
}

/* NULL once it is stopping, and nothing is left. */
static struct task *next_task(struct fleet *fleet)
{
    pthread_mutex_lock(&fleet->lock);
    while (!fleet->tasks.first && !fleet->stopping)
        pthread_cond_wait(&fleet->work, &fleet->lock);
    struct task *task = task_queue_pop(&fleet->tasks);
    pthread_mutex_unlock(&fleet->lock);
    return task;
}

static void *run_tasks(void *argument)
{
    struct fleet *fleet = argument;
    for (struct task *task; (task = next_task(fleet));)
        task->run(task);
    for (uint32_t i = 0; i < fleet->count; i++)
        gpu_close(&fleet->gpus[i]);
    return NULL;
}

struct gpus *gpus_new(struct gpus_setup setup)
{
    struct fleet *fleet = xcalloc(1, sizeof(*fleet));
    fleet->seam = (struct gpus){defer, gpu_allocate, gpu_import, gpu_release, report};
    fleet->setup = setup;
    pthread_mutex_init(&fleet->lock, NULL);
    pthread_cond_init(&fleet->work, NULL);
    for (uint32_t i = 0; i < GPUS_MAX; i++) {
        fleet->gpus[i].fleet = fleet;
        fleet->gpus[i].index = i;
    }
    int error = pthread_create(&fleet->thread, NULL, run_tasks, fleet);
    if (error) {
        log_error("cannot start a thread for the GPUs: %s", strerror(error));
        free(fleet);
        return NULL;
    }
    pthread_setname_np(fleet->thread, "colld-gpus");
    runners_new(fleet);
    return &fleet->seam;
}

void gpus_free(struct gpus *gpus)
{
    if (!gpus)
        return;
    struct fleet *fleet = fleet_of(gpus);
    pthread_mutex_lock(&fleet->lock);
    fleet->stopping = true;
    pthread_cond_signal(&fleet->work);
    pthread_mutex_unlock(&fleet->lock);
    pthread_join(fleet->thread, NULL);
    pthread_cond_destroy(&fleet->work);
    pthread_mutex_destroy(&fleet->lock);
    free(fleet->runners);
    free(fleet);
}
