/* The process's connection to its daemon. It lasts as long as any communicator or memory needs it.
 */
#pragma once

#include <stdatomic.h>

#include "client/nccl/error.h"
#include "proto/cuda/driver.h"

#define DEVICES_MAX 64
#define CURRENT_DEVICE (-1)

struct connection {
    colld_client *client;
    unsigned users;
    _Atomic bool lost; /* so later users connect anew */
    CUcontext primaries[DEVICES_MAX];
};

/* Where a communicator or an allocation lives. */
struct gpu {
    const struct cuda_driver *driver;
    CUdevice device;
    CUcontext context;
};

ncclResult_t connection_open(struct connection **connection);
struct connection *connection_hold(struct connection *connection);
/* The last user waits for the GPUs that the connection has used. */
void connection_release(struct connection *connection);

/* As the CUDA runtime chooses: for CURRENT_DEVICE the thread's context, or else device 0. A primary
 * context that this opens stays open as long as the connection. */
ncclResult_t gpu_find(struct connection *connection, int device, struct gpu *gpu);
/* Makes its context current, until gpu_leave(). If that fails, so do the calls that need it. */
bool gpu_enter(const struct gpu *gpu);
void gpu_leave(const struct gpu *gpu, bool entered);
