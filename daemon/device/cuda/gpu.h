/* What the parts of the CUDA device share.
 *
 * One thread loads the driver, opens GPUs and maps clients' memory. Workers launch and poll jobs on
 * streams that they all share. No stream ever waits for another, or for a client: the executor
 * starts a job once those before it have finished. */
#pragma once

#include "daemon/base/task_thread.h"
#include "daemon/device/cuda/gpus.h"
#include "daemon/device/cuda/kernel_args.h"
#include "proto/cuda/driver.h"

struct gpu {
    struct gpu_set *set;
    uint32_t index;
    CUdevice device;
    struct gpu_uuid uuid;

    /* Set before any client has memory on it, and constant afterwards. */
    bool open;
    CUcontext context;
    CUmodule module;
    CUfunction kernels[KERNEL_COUNT];
    unsigned multiprocessors;
    CUstream streams[GPU_STREAMS];
    CUstream setup_stream;   /* for the GPUs' thread */
    uint8_t peers[GPUS_MAX]; /* an enum peer_path */

    _Atomic uint64_t allocated_bytes, imported_bytes, scratch_bytes;
    _Atomic uint64_t events_created, allocations_made;
    struct {
        _Atomic uint64_t operations, bytes;
    } traffic[GPU_STREAMS];
};

struct gpu_set {
    struct gpus seam;
    struct gpus_setup setup;
    struct runner *runners; /* by worker */

    struct task_thread thread;
    struct task close;

    pthread_mutex_t lock;
    struct text failure; /* stored before the seam's `failed` */

    const struct cuda_driver *cuda; /* NULL until the GPUs are listed */
    uint32_t count;
    struct gpu gpus[GPUS_MAX];
};

static inline struct gpu_set *gpu_set_of(struct gpus *gpus)
{
    return container_of(gpus, struct gpu_set, seam);
}

static inline CUdeviceptr device_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

/* gpus.c */
/* Opens the GPU if need be, and makes its context current. NULL and the reason otherwise. */
struct gpu *gpu_find(struct gpu_set *set, struct gpu_uuid uuid, struct text *why);
/* Whether `result` is success. If not, sets `why`, and fails all GPUs if the error is sticky. */
bool gpu_check(struct gpu *gpu, CUresult result, const char *call, struct text *why);
/* Makes its context current, unless the GPUs have failed. */
bool gpu_enter(struct gpu *gpu, struct text *why);
/* The same, for freeing. After a failure, memory stays until the process exits: a kernel that never
 * ends may still use it, and freeing it could block. */
bool gpu_enter_to_free(struct gpu *gpu);

/* context.c */
bool gpu_open(struct gpu *gpu, struct text *why);
/* Also undoes an open that failed midway. */
void gpu_close(struct gpu *gpu);

/* peers.c */
/* Finds out how copies go between two GPUs, in both directions. */
bool peers_test(struct gpu *a, struct gpu *b, struct text *why);

/* memory.c */
colld_status gpu_allocate(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                          struct gpu_memory *memory, int *fd, struct text *why);
colld_status gpu_import(struct gpus *gpus, struct gpu_uuid uuid, const void *handle,
                        struct gpu_memory *memory, struct text *why);
void gpu_release(struct gpus *gpus, const struct gpu_memory *memory);

/* launch.c */
/* The stream for a job that is not a move between GPUs without peer access. */
uint32_t launch_stream(const struct gpu *gpu, const struct job *job);
/* Even if this fails, some of the job may be on the stream. */
bool launch_job(struct gpu *gpu, const struct job *job, uint32_t stream, struct text *why);
uint64_t pass_bytes(const struct pass *pass, uint32_t operand);
