#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/device/cuda/runner.h"
#include "proto/support/clock.h"

/* After one of these, every call in the process fails. */
static bool is_sticky(CUresult result)
{
    enum { CONTAINED = 226, TENSOR_MEMORY_LEAK = 721 }; /* older toolkits lack these names */
    return (int)result == CONTAINED || (int)result == TENSOR_MEMORY_LEAK ||
           result == CUDA_ERROR_MPS_CLIENT_TERMINATED || result == CUDA_ERROR_ECC_UNCORRECTABLE ||
           result == CUDA_ERROR_NVLINK_UNCORRECTABLE || result == CUDA_ERROR_ILLEGAL_ADDRESS ||
           result == CUDA_ERROR_LAUNCH_TIMEOUT || result == CUDA_ERROR_ASSERT ||
           result == CUDA_ERROR_EXTERNAL_DEVICE ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

static void fail(struct gpu_set *set, const struct text *why)
{
    pthread_mutex_lock(&set->lock);
    bool first = !set->seam.failed;
    if (first) {
        text_set(&set->failure, "%s; no GPU can be used until the daemon restarts", why->chars);
        set->seam.failed = true;
    }
    pthread_mutex_unlock(&set->lock);
    if (first)
        log_error("%s", set->failure.chars);
}

bool gpu_check(struct gpu *gpu, CUresult result, const char *call, struct text *why)
{
    if (cuda_succeeded(result, call, why))
        return true;
    text_add(why, " on %s", gpu_uuid_format(gpu->uuid).chars);
    if (is_sticky(result))
        fail(gpu->set, why);
    return false;
}

static bool is_usable(const struct gpu_set *set, struct text *why)
{
    if (!set->seam.failed)
        return true;
    *why = set->failure;
    return false;
}

bool gpu_enter(struct gpu *gpu, struct text *why)
{
    return is_usable(gpu->set, why) &&
           gpu_check(gpu, gpu->set->cuda->CtxSetCurrent(gpu->context), "cuCtxSetCurrent", why);
}

bool gpu_enter_to_free(struct gpu *gpu)
{
    struct text why;
    return gpu_enter(gpu, &why);
}

static bool list_gpus(struct gpu_set *set, struct text *why)
{
    if (set->cuda)
        return true;
    const struct cuda_driver *cuda = cuda_driver(why);
    int count;
    if (!cuda || !cuda_succeeded(cuda->DeviceGetCount(&count), "cuDeviceGetCount", why))
        return false;
    count = count < GPUS_MAX ? count : GPUS_MAX;
    for (int i = 0; i < count; i++) {
        struct gpu *gpu = &set->gpus[i];
        CUuuid uuid;
        if (!cuda_succeeded(cuda->DeviceGet(&gpu->device, i), "cuDeviceGet", why) ||
            !cuda_succeeded(cuda->DeviceGetUuid(&uuid, gpu->device), "cuDeviceGetUuid", why))
            return false;
        memcpy(gpu->uuid.bytes, uuid.bytes, sizeof(gpu->uuid.bytes));
    }
    set->count = (uint32_t)count;
    set->cuda = cuda;
    return true;
}

static bool open_timed(struct gpu *gpu, uint64_t since, struct text *why)
{
    if (gpu_open(gpu, why))
        gpu->set->seam.opening_ns += clock_now() - since;
    return gpu->open;
}

struct gpu *gpu_find(struct gpu_set *set, struct gpu_uuid uuid, struct text *why)
{
    uint64_t start = clock_now();
    if (!is_usable(set, why) || !list_gpus(set, why))
        return NULL;
    for (struct gpu *gpu = set->gpus; gpu < set->gpus + set->count; gpu++)
        if (memcmp(&gpu->uuid, &uuid, sizeof(uuid)) == 0)
            return (gpu->open || open_timed(gpu, start, why)) && gpu_enter(gpu, why) ? gpu : NULL;
    text_set(why, "it cannot see that GPU; `collctl devices` lists the %u that it can", set->count);
    return NULL;
}

static void report_gpu(const struct gpu *gpu, struct gpu_report *report)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    size_t total = 0;
    cuda->DeviceTotalMem(&total, gpu->device);
    *report = (struct gpu_report){.uuid = gpu->uuid,
                                  .mps = gpu_uses_mps(gpu),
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
    struct gpu_set *set = gpu_set_of(gpus);
    if (list_gpus(set, why))
        is_usable(set, why);
    for (uint32_t i = 0; i < set->count; i++)
        report_gpu(&set->gpus[i], &reports[i]);
    return set->count;
}

static void defer(struct gpus *gpus, struct task *task, void (*run)(struct task *))
{
    task_thread_post(&gpu_set_of(gpus)->thread, task, run);
}

static struct device *device_of(struct gpus *gpus, uint32_t worker, uint8_t place)
{
    return &gpu_set_of(gpus)->runners[worker].handles[place - 1].device;
}

static void close_all(struct task *task)
{
    struct gpu_set *set = container_of(task, struct gpu_set, close);
    for (uint32_t i = 0; i < set->count; i++)
        gpu_close(&set->gpus[i]);
}

struct gpus *gpus_new(struct gpus_setup setup)
{
    struct gpu_set *set = xcalloc(1, sizeof(*set));
    set->seam = (struct gpus){defer,       device_of, gpu_allocate, gpu_adopt, gpu_import,
                              gpu_release, gpu_pin,   gpu_unpin,    report};
    set->setup = setup;
    pthread_mutex_init(&set->lock, NULL);
    pthread_rwlock_init(&set->no_nccl, NULL);
    pthread_mutex_init(&set->imports_lock, NULL);
    list_init(&set->mappings);
    for (uint32_t i = 0; i < GPUS_MAX; i++) {
        set->gpus[i].set = set;
        set->gpus[i].index = i;
    }
    int error = task_thread_start(&set->thread, "colld-gpus");
    if (error) {
        log_error("cannot start a thread for the GPUs: %s", strerror(error));
        free(set);
        return NULL;
    }
    set->thread.guard = &set->no_nccl;
    runners_new(set);
    return &set->seam;
}

void gpus_free(struct gpus *gpus)
{
    if (!gpus)
        return;
    struct gpu_set *set = gpu_set_of(gpus);
    task_thread_post(&set->thread, &set->close, close_all);
    task_thread_stop(&set->thread);
    runners_free(set);
    free(set);
}
