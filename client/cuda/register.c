/* The caller's own GPU memory, which the daemon opens through CUDA's IPC. Memory of a kind that
 * has no IPC is registered all the same, and calls stage it. */
#include <stdio.h>
#include <stdlib.h>

#include "client/cuda/state.h"
#include "client/error.h"

struct registration {
    TAILQ_ENTRY(registration) node;
    const char *start;
    size_t bytes;
    unsigned long long allocation; /* addresses get reused, and this does not */
    struct region *region;         /* the whole allocation; its id is zero if it is not shared */
};

struct region *registration_find(struct cuda_client *cuda, const void *pointer, size_t bytes,
                                 const struct allocation *allocation)
{
    struct region *region = NULL;
    struct registration *each;
    pthread_mutex_lock(&cuda->lock);
    TAILQ_FOREACH (each, &cuda->registrations, node) {
        size_t offset = (uintptr_t)pointer - (uintptr_t)each->start;
        if (each->allocation == allocation->id && each->region->id && offset < each->bytes &&
            bytes <= each->bytes - offset) {
            region = each->region;
            atomic_fetch_add(&region->references, 1);
            break;
        }
    }
    pthread_mutex_unlock(&cuda->lock);
    return region;
}

static struct registration *starting_at(struct cuda_client *cuda, const void *pointer)
{
    struct registration *registration = TAILQ_FIRST(&cuda->registrations);
    while (registration && registration->start != pointer)
        registration = TAILQ_NEXT(registration, node);
    return registration;
}

/* Waits until the daemon has closed the memory, since freeing it before that is undefined. */
static void registration_free(struct registration *registration)
{
    struct region *region = registration->region;
    Colld__Client__Free message = COLLD__CLIENT__FREE__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    struct text why;
    message.region = region->id;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_UNMAP_GPU;
    request.unmap_gpu = &message;
    if (region->id && region_ask(region, &request, NULL, &why))
        while (daemon_lingers(region->client->cuda))
            continue;
    region->id = 0;
    region_release(region);
    free(registration);
}

/* COLLD_ERR_UNSUPPORTED if it has to be staged. */
static colld_status share(struct cuda_client *cuda, const struct allocation *allocation,
                          struct region *region, struct text *why)
{
    CUipcMemHandle handle;
    text_set(why, "only memory from cudaMalloc can be");
    if (!allocation->has_ipc || cuda->driver->CtxPushCurrent(allocation->context))
        return COLLD_ERR_UNSUPPORTED;
    CUresult result = cuda->driver->IpcGetMemHandle(&handle, allocation->start);
    stream_leave(cuda);
    if (!cuda_succeeded(result, "cuIpcGetMemHandle", why))
        return COLLD_ERR_UNSUPPORTED;
    return region_ask_gpu(region, cuda->driver, 0, &handle, NULL, why);
}

/* Calls work all the same, so nothing else would tell the user why they are slow. */
static void warn_of_staging(struct cuda_client *cuda, const void *pointer, const struct text *why)
{
    struct region *allocated = region_find(pointer);
    bool staged = !allocated || allocated->client != cuda->client;
    region_release(allocated);
    if (staged && !atomic_exchange(&cuda->has_warned, true))
        fprintf(stderr,
                "colld: calls will copy some registered CUDA memory in and out, because it cannot "
                "be shared with the daemon: %s\n",
                why->chars);
}

/* One at the same address whose memory has been freed since is dropped. */
static colld_status refuse_duplicate(struct cuda_client *cuda, const void *pointer,
                                     const struct allocation *allocation, struct text *why)
{
    pthread_mutex_lock(&cuda->lock);
    struct registration *old = starting_at(cuda, pointer);
    bool stale = old && old->allocation != allocation->id && old->region->references == 1;
    if (stale)
        TAILQ_REMOVE(&cuda->registrations, old, node);
    pthread_mutex_unlock(&cuda->lock);
    if (stale)
        registration_free(old);
    text_set(why, "%p is registered already", pointer);
    return old && !stale ? COLLD_ERR_INVALID : COLLD_OK;
}

static colld_status add(colld_client *client, const void *pointer, size_t bytes, struct text *why)
{
    struct cuda_client *cuda;
    struct allocation allocation;
    colld_status status = cuda_client_of(client, &cuda, why);
    if (!status)
        status = allocation_of(cuda->driver, "the range", pointer, bytes, &allocation, why);
    if (!status)
        status = refuse_duplicate(cuda, pointer, &allocation, why);
    if (status)
        return status;
    struct registration *registration = malloc(sizeof(*registration));
    struct region *region = registration ? region_blank(client, allocation.device) : NULL;
    if (!region) {
        free(registration);
        return out_of_memory(why);
    }
    *registration = (struct registration){
        .start = pointer, .bytes = bytes, .allocation = allocation.id, .region = region};
    status = share(cuda, &allocation, region, why);
    if (status == COLLD_ERR_UNSUPPORTED) {
        warn_of_staging(cuda, pointer, why);
    } else if (status) {
        registration_free(registration);
        return status;
    }
    pthread_mutex_lock(&cuda->lock);
    TAILQ_INSERT_HEAD(&cuda->registrations, registration, node);
    pthread_mutex_unlock(&cuda->lock);
    return COLLD_OK;
}

colld_status colld_register_cuda(colld_client *client, void *ptr, size_t bytes)
{
    struct text why;
    colld_status status = client_check(client);
    if (status)
        return status;
    if (!ptr || !bytes)
        return error_set(COLLD_ERR_INVALID, "colld_register_cuda: the range is NULL or empty");
    status = add(client, ptr, bytes, &why);
    return status ? error_set(status, "colld_register_cuda: %s", why.chars) : COLLD_OK;
}

colld_status colld_unregister_cuda(colld_client *client, void *ptr)
{
    colld_status status = client_check(client);
    if (status)
        return status;
    struct cuda_client *cuda = client->cuda;
    struct registration *registration = NULL;
    bool idle = false;
    if (cuda) {
        pthread_mutex_lock(&cuda->lock);
        registration = starting_at(cuda, ptr);
        idle = registration && registration->region->references == 1;
        if (idle)
            TAILQ_REMOVE(&cuda->registrations, registration, node);
        pthread_mutex_unlock(&cuda->lock);
    }
    if (!idle)
        return error_set(COLLD_ERR_INVALID, "colld_unregister_cuda: %p %s", ptr,
                         registration ? "is in use by a call in flight; wait for it first"
                                      : "is not the start of a registered range");
    registration_free(registration);
    return COLLD_OK;
}

void registrations_free(struct cuda_client *cuda)
{
    for (struct registration *registration; (registration = TAILQ_FIRST(&cuda->registrations));) {
        TAILQ_REMOVE(&cuda->registrations, registration, node);
        registration_free(registration);
    }
}
