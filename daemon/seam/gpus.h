/* The seam between whatever serves clients and this host's GPUs: their memory, and their state.
 * Jobs reach a GPU through device.h. */
#pragma once

#include "daemon/algo/plan.h"
#include "daemon/base/task.h"
#include "proto/gpu.h"

#define GPUS_MAX (PLACES_MAX - 1)

/* A GPU's streams. The first `copy_streams` of them copy from device to device. */
enum { STREAM_UPLOAD = CHANNELS_MAX, STREAM_DOWNLOAD, STREAM_KERNELS, GPU_STREAMS };

/* GPU memory that a client has mapped too. */
struct gpu_memory {
    uint8_t place;
    bool imported;
    char *base;
    uint64_t bytes;
};

enum peer_path { PEER_UNTESTED, PEER_DIRECT, PEER_THROUGH_HOST };

struct gpu_report {
    struct gpu_uuid uuid;
    char name[128];
    bool mps;
    bool open; /* it has a context; what follows `total_bytes` is zero without one */
    uint64_t total_bytes, allocated_bytes, imported_bytes, scratch_bytes;
    uint64_t events_created, allocations_made;
    uint8_t peers[GPUS_MAX]; /* an enum peer_path for copies to each GPU */
    struct {
        uint64_t operations, bytes;
    } streams[GPU_STREAMS];
};

struct gpus {
    /* From any thread: runs the task on the GPUs' own thread, after those before it. */
    void (*defer)(struct gpus *gpus, struct task *task, void (*run)(struct task *));

    /* A worker's handle to the GPU at `place`, which need not be open yet. */
    struct device *(*device)(struct gpus *gpus, uint32_t worker, uint8_t place);

    /* The rest run on that thread only, since a context takes seconds to make. */
    /* Zeroed memory. The caller passes `fd` on and closes it. */
    colld_status (*allocate)(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                             struct gpu_memory *memory, int *fd, struct text *why);
    /* Maps what `allocate` made in the last binary. */
    colld_status (*adopt)(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                          struct gpu_memory *memory, int fd, struct text *why);
    /* The whole allocation behind an IPC handle. COLLD_ERR_UNSUPPORTED if it cannot be shared. */
    colld_status (*import)(struct gpus *gpus, struct gpu_uuid uuid, const void *handle,
                           struct gpu_memory *memory, struct text *why);
    void (*release)(struct gpus *gpus, const struct gpu_memory *memory);
    /* Lets the streams of every GPU write to host memory. `place` is any GPU in use. */
    bool (*pin)(struct gpus *gpus, uint8_t place, void *base, size_t bytes);
    void (*unpin)(struct gpus *gpus, uint8_t place, void *base);
    /* Returns how many there are. `why` stays empty unless they are absent or have failed. */
    uint32_t (*report)(struct gpus *gpus, struct gpu_report reports[GPUS_MAX], struct text *why);

    /* After an error that only a new process recovers from. Any thread may read it. */
    _Atomic bool failed;
    _Atomic uint64_t opening_ns; /* how long the driver and the GPUs in use took to open */
};
