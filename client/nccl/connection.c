#include "client/nccl/connection.h"

#include <pthread.h>
#include <stdlib.h>

static struct connection *current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static ncclResult_t connect_anew(void)
{
    struct connection *made = calloc(1, sizeof(*made));
    ncclResult_t result =
        made ? report_status(colld_connect(NULL, &made->client)) : report_no_memory();
    if (result)
        free(made);
    current = result ? NULL : made;
    return result;
}

ncclResult_t connection_open(struct connection **connection)
{
    pthread_mutex_lock(&lock);
    ncclResult_t result = current && !current->lost ? ncclSuccess : connect_anew();
    *connection = current;
    if (current)
        current->users++;
    pthread_mutex_unlock(&lock);
    return result;
}

struct connection *connection_hold(struct connection *connection)
{
    pthread_mutex_lock(&lock);
    connection->users++;
    pthread_mutex_unlock(&lock);
    return connection;
}

void connection_release(struct connection *connection)
{
    pthread_mutex_lock(&lock);
    bool last = !--connection->users;
    if (last && connection == current)
        current = NULL;
    pthread_mutex_unlock(&lock);
    if (!last)
        return;
    colld_disconnect(connection->client);
    struct text why;
    for (int device = 0; device < DEVICES_MAX; device++)
        if (connection->primaries[device])
            cuda_driver(&why)->DevicePrimaryCtxRelease(device);
    free(connection);
}

static ncclResult_t open_primary(struct connection *connection, struct gpu *gpu)
{
    struct text why;
    int count = 0;
    gpu->driver->DeviceGetCount(&count);
    if (gpu->device >= count || gpu->device >= DEVICES_MAX)
        return report(ncclInvalidArgument, "there is no CUDA device %d; this process sees %d",
                      gpu->device, count);
    CUcontext *primary = &connection->primaries[gpu->device];
    pthread_mutex_lock(&lock);
    if (!*primary && !cuda_succeeded(gpu->driver->DevicePrimaryCtxRetain(primary, gpu->device),
                                     "cuDevicePrimaryCtxRetain", &why))
        *primary = NULL;
    gpu->context = *primary;
    pthread_mutex_unlock(&lock);
    return gpu->context ? ncclSuccess : report(ncclUnhandledCudaError, "%s", why.chars);
}

ncclResult_t gpu_find(struct connection *connection, int device, struct gpu *gpu)
{
    struct text why;
    *gpu = (struct gpu){cuda_driver(&why), device == CURRENT_DEVICE ? 0 : device};
    if (!gpu->driver)
        return report(ncclUnhandledCudaError, "%s", why.chars);
    if (device != CURRENT_DEVICE || gpu->driver->CtxGetCurrent(&gpu->context) || !gpu->context)
        return open_primary(connection, gpu);
    if (!cuda_succeeded(gpu->driver->CtxGetDevice(&gpu->device), "cuCtxGetDevice", &why))
        return report(ncclUnhandledCudaError, "%s", why.chars);
    return ncclSuccess;
}

bool gpu_enter(const struct gpu *gpu)
{
    return gpu->driver->CtxPushCurrent(gpu->context) == CUDA_SUCCESS;
}

void gpu_leave(const struct gpu *gpu, bool entered)
{
    CUcontext popped;
    if (entered)
        gpu->driver->CtxPopCurrent(&popped);
}
