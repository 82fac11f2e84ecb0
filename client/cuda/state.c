#include "client/cuda/state.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "proto/support/clock.h"
#include "proto/support/descriptor.h"

/* There is none for a daemon in another pid namespace, or before Linux 5.3. */
static int open_daemon(const colld_client *client)
{
    struct ucred daemon;
    if (getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof(daemon)}))
        return -1;
    return descriptor_lift((int)syscall(SYS_pidfd_open, daemon.pid, 0));
}

bool daemon_lingers(struct cuda_client *cuda)
{
    colld_client *client = cuda->client;
    pthread_mutex_lock(&client->reading);
    bool frozen = client->silence > client->silence_limit;
    if (!cuda->patience_ends)
        cuda->patience_ends = clock_now() + (frozen ? 0 : client->silence_limit);
    bool patient = clock_now() < cuda->patience_ends;
    pthread_mutex_unlock(&client->reading);
    struct pollfd exited = {.fd = cuda->daemon, .events = POLLIN};
    return patient && poll(&exited, 1, 1) <= 0;
}

static struct cuda_client *cuda_client_new(colld_client *client, const struct cuda_driver *driver)
{
    struct cuda_client *cuda = malloc(sizeof(*cuda));
    if (!cuda)
        return NULL;
    *cuda = (struct cuda_client){.client = client, .driver = driver, .daemon = open_daemon(client)};
    pthread_mutex_init(&cuda->copying, NULL);
    pthread_mutex_init(&cuda->growing, NULL);
    pthread_mutex_init(&cuda->lock, NULL);
    pthread_cond_init(&cuda->watch, NULL);
    TAILQ_INIT(&cuda->registrations);
    TAILQ_INIT(&cuda->spare);
    TAILQ_INIT(&cuda->lingering);
    TAILQ_INIT(&cuda->retired);
    TAILQ_INIT(&cuda->relays);
    return cuda;
}

colld_status cuda_client_of(colld_client *client, struct cuda_client **cuda, struct text *why)
{
    *cuda = client->cuda;
    if (*cuda)
        return COLLD_OK;
    const struct cuda_driver *driver = cuda_driver(why);
    if (!driver)
        return COLLD_ERR_UNSUPPORTED;
    pthread_mutex_lock(&client->lock);
    if (!client->cuda)
        client->cuda = cuda_client_new(client, driver);
    *cuda = client->cuda;
    pthread_mutex_unlock(&client->lock);
    return *cuda ? COLLD_OK : out_of_memory(why);
}

void cuda_client_free(struct cuda_client *cuda)
{
    if (!cuda)
        return;
    if (cuda->daemon >= 0)
        close(cuda->daemon);
    pthread_mutex_destroy(&cuda->copying);
    pthread_mutex_destroy(&cuda->growing);
    pthread_mutex_destroy(&cuda->lock);
    pthread_cond_destroy(&cuda->watch);
    free(cuda);
}

static struct context *find_context(struct cuda_client *cuda, CUcontext handle)
{
    pthread_mutex_lock(&cuda->lock);
    struct context *context = SLIST_FIRST(&cuda->contexts);
    while (context && context->handle != handle)
        context = SLIST_NEXT(context, node);
    pthread_mutex_unlock(&cuda->lock);
    return context;
}

/* Its stream is made now, before any call of ours can park another and stall that. */
static colld_status add_context(struct cuda_client *cuda, CUcontext handle, struct context **added,
                                struct text *why)
{
    const struct cuda_driver *driver = cuda->driver;
    struct context *context = calloc(1, sizeof(*context));
    if (!context)
        return out_of_memory(why);
    context->handle = handle;
    TAILQ_INIT(&context->spare_relays);
    if (!cuda_succeeded(driver->CtxGetDevice(&context->device), "cuCtxGetDevice", why) ||
        !cuda_succeeded(driver->StreamCreate(&context->stream, CU_STREAM_NON_BLOCKING),
                        "cuStreamCreate", why)) {
        free(context);
        return COLLD_ERR_DEVICE;
    }
    pthread_mutex_lock(&cuda->lock);
    SLIST_INSERT_HEAD(&cuda->contexts, context, node);
    pthread_mutex_unlock(&cuda->lock);
    *added = context;
    return COLLD_OK;
}

static colld_status get_context(struct cuda_client *cuda, CUcontext handle,
                                struct context **context, struct text *why)
{
    *context = find_context(cuda, handle);
    if (*context)
        return COLLD_OK;
    pthread_mutex_lock(&cuda->growing);
    *context = find_context(cuda, handle);
    colld_status status = *context ? COLLD_OK : add_context(cuda, handle, context, why);
    pthread_mutex_unlock(&cuda->growing);
    return status;
}

/* NULL unless the application has it open. */
static CUcontext primary_context(const struct cuda_driver *driver, int device)
{
    CUcontext handle = NULL;
    unsigned flags;
    int active = 0;
    if (device >= 0 && !driver->DevicePrimaryCtxGetState(device, &flags, &active) && active &&
        !driver->DevicePrimaryCtxRetain(&handle, device))
        driver->DevicePrimaryCtxRelease(device);
    return handle;
}

static bool context_of(const struct cuda_driver *driver, CUstream stream, int device,
                       CUcontext *handle, struct text *why)
{
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
        return cuda_succeeded(driver->StreamGetCtx(stream, handle),
                              "the stream is not valid: cuStreamGetCtx", why);
    if (driver->CtxGetCurrent(handle) || !*handle)
        *handle = primary_context(driver, device);
    if (!*handle)
        text_set(why, "a default stream needs a current CUDA context, and this thread has none");
    return *handle;
}

static colld_status refuse_capture(const struct cuda_driver *driver, CUstream stream,
                                   struct text *why)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver->StreamIsCapturing(stream, &capture);
    if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT && capture == CU_STREAM_CAPTURE_STATUS_NONE)
        return cuda_succeeded(result, "cuStreamIsCapturing", why) ? COLLD_OK : COLLD_ERR_DEVICE;
    text_set(why, "the stream is under graph capture, and a replay would not repeat the call");
    return COLLD_ERR_INVALID;
}

colld_status stream_enter(struct cuda_client *cuda, CUstream stream, int device,
                          struct context **context, struct text *why)
{
    CUcontext handle;
    if (!context_of(cuda->driver, stream, device, &handle, why))
        return COLLD_ERR_INVALID;
    if (!cuda_succeeded(cuda->driver->CtxPushCurrent(handle), "cuCtxPushCurrent", why))
        return COLLD_ERR_DEVICE;
    colld_status status = refuse_capture(cuda->driver, stream, why);
    if (!status)
        status = get_context(cuda, handle, context, why);
    if (status)
        stream_leave(cuda);
    return status;
}

void stream_leave(const struct cuda_client *cuda)
{
    CUcontext popped;
    cuda->driver->CtxPopCurrent(&popped);
}

/* Its streams may still have waits and copies that name the slots and the staging memory. */
static void context_free(struct cuda_client *cuda, struct context *context)
{
    const struct cuda_driver *driver = cuda->driver;
    bool alive = driver->CtxPushCurrent(context->handle) == CUDA_SUCCESS;
    if (alive) {
        driver->CtxSynchronize();
        driver->StreamDestroy(context->stream);
        if (context->module)
            driver->ModuleUnload(context->module);
    }
    for (struct relay *relay; (relay = TAILQ_FIRST(&context->spare_relays)); free(relay)) {
        TAILQ_REMOVE(&context->spare_relays, relay, node);
        if (alive)
            driver->EventDestroy(relay->event);
    }
    if (alive)
        stream_leave(cuda);
    free(context);
}

void cuda_disconnect(colld_client *client)
{
    struct cuda_client *cuda = client->cuda;
    if (!cuda)
        return;
    watcher_stop(cuda);
    for (struct relay *relay; (relay = TAILQ_FIRST(&cuda->relays));) {
        TAILQ_REMOVE(&cuda->relays, relay, node);
        TAILQ_INSERT_TAIL(&relay->context->spare_relays, relay, node);
    }
    for (struct context *context; (context = SLIST_FIRST(&cuda->contexts));) {
        SLIST_REMOVE_HEAD(&cuda->contexts, node);
        context_free(cuda, context);
    }
    registrations_free(cuda);
    slots_free(cuda);
    staging_free(cuda);
    unmaps_await(cuda);
}
