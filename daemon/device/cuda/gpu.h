/* What the parts of the CUDA device share.
 *
 * One thread loads the driver, opens GPUs, and makes and frees all memory, since each of those may
 * wait for a GPU. Workers put chains of steps on streams that they all share. A stream waits only
 * for events that were recorded before, and never for a client. */
#pragma once

#include "daemon/base/task_thread.h"
#include "daemon/device/cuda/gpus.h"
#include "daemon/device/cuda/kernel_args.h"
#include "proto/cuda/driver.h"

/* After the streams that do work: the one that waits for all the streams of a chain. */
enum { STREAM_JOINS = GPU_STREAMS, ALL_STREAMS };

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
    CUstream streams[ALL_STREAMS];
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

    /* The thread runs a task only while no NCCL job holds this for reading. A free may wait for
     * NCCL's kernels, which wait for launches that the free would hold up. */
    pthread_rwlock_t no_nccl;

    struct list mappings; /* the thread's */
    pthread_mutex_t imports_lock;
    void *imports; /* a tree of the mappings that are imported */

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
bool gpu_uses_mps(const struct gpu *gpu);
bool gpu_open(struct gpu *gpu, struct text *why);
/* Also undoes an open that failed midway. */
void gpu_close(struct gpu *gpu);

/* peers.c */
/* Finds out whether two GPUs can use each other's memory. */
bool peers_test(struct gpu *a, struct gpu *b, struct text *why);
static inline bool gpus_are_peers(const struct gpu *a, const struct gpu *b)
{
    return a->peers[b->index] == PEER_DIRECT;
}

/* memory.c */
colld_status gpu_allocate(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                          struct gpu_memory *memory, int *fd, struct text *why);
colld_status gpu_adopt(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                       struct gpu_memory *memory, int fd, struct text *why);
colld_status gpu_import(struct gpus *gpus, struct gpu_uuid uuid, const void *handle,
                        struct gpu_memory *memory, struct text *why);
void gpu_release(struct gpus *gpus, const struct gpu_memory *memory);
bool gpu_pin(struct gpus *gpus, uint8_t place, void *base, size_t bytes);
void gpu_unpin(struct gpus *gpus, uint8_t place, void *base);
/* On the GPUs' thread: memory for the daemon alone, on the GPU or pinned. NULL if there is none. */
void *gpu_scratch_new(struct gpu *gpu, size_t bytes, bool pinned, struct text *why);
void gpu_scratch_free(struct gpu *gpu, void *base);
/* Lets `peer` use all the memory that `owner` has now. */
bool memory_share(struct gpu *owner, struct gpu *peer, struct text *why);
/* Before a GPU closes, with its context current. */
void memory_unshare(struct gpu *peer);
/* From any thread: where `gpu` finds the operand. */
CUdeviceptr memory_address(struct gpu *gpu, struct job_operand operand);
