#include "daemon/clients/gpu_requests.h"

#include <semaphore.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/context/shared_memory.h"
#include "proto/support/clock.h"

#define BEAT_NS (10 * MILLISECOND)

struct gpu_region {
    struct region region;
    struct gpus *gpus;
    struct gpu_uuid uuid;
    uint8_t handle[GPU_IPC_HANDLE_BYTES]; /* if it is imported */
    struct gpu_memory memory;
    struct task release;
    struct gpu_request *unmapping; /* answered once the memory is released */
};

/* A request whose answer is not known yet. Its client may go in the meantime. */
struct gpu_request {
    struct task task;
    struct clients *clients;
    struct client_memory *client;
    uint64_t id;
    colld_status status;
    struct text why;

    /* For a mapping. */
    struct gpu_region *region;
    uint64_t bytes; /* zero imports the handle */
    int fd;
    sem_t *restored; /* for one from the last binary: posted in place of an answer */
};

static struct gpu_request *request_new(struct session *session, uint64_t id)
{
    struct gpu_request *request = xmalloc(sizeof(*request));
    *request = (struct gpu_request){.clients = session->clients,
                                    .client = client_memory_hold(session->memory),
                                    .id = id,
                                    .fd = -1};
    context_hold(session->context);
    session->clients->gpu_requests++;
    return request;
}

static struct session *session_of(const struct gpu_request *request)
{
    list_each (node, &request->clients->sessions) {
        struct session *session = container_of(node, struct session, node);
        if (session->memory == request->client)
            return session;
    }
    return NULL;
}

static void answer(struct task *task)
{
    struct gpu_request *request = container_of(task, struct gpu_request, task);
    struct context *context = request->clients->context;
    Colld__Client__Reply reply = COLLD__CLIENT__REPLY__INIT;
    Colld__Client__Allocated allocated = COLLD__CLIENT__ALLOCATED__INIT;
    reply.id = request->id;
    reply.status = request->status;
    if (request->status) {
        text_clean(request->why.chars);
        reply.error = request->why.chars;
    } else if (request->region) {
        allocated.region = region_insert(request->client, &request->region->region);
        reply.body_case = COLLD__CLIENT__REPLY__BODY_ALLOCATED;
        reply.allocated = &allocated;
    }
    struct session *session = session_of(request);
    if (session)
        session_reply(session, &reply, &request->fd, request->fd >= 0);
    else if (request->fd >= 0)
        close(request->fd);
    client_memory_release(request->client);
    request->clients->gpu_requests--;
    free(request);
    context_release(context);
}

static void request_end(struct gpu_request *request)
{
    mailbox_post(request->clients->context->mailbox, &request->task, answer);
}

static void region_free(struct gpu_region *region)
{
    if (region->region.fd >= 0)
        close(region->region.fd);
    quota_return(&region->region.charge);
    free(region);
}

static void release(struct task *task)
{
    struct gpu_region *region = container_of(task, struct gpu_region, release);
    struct gpu_request *unmapping = region->unmapping;
    region->gpus->release(region->gpus, &region->memory);
    region_free(region);
    if (unmapping)
        request_end(unmapping);
}

static void drop(struct region *dropped)
{
    struct gpu_region *region = container_of(dropped, struct gpu_region, region);
    region->gpus->defer(region->gpus, &region->release, release);
}

/* Keeps a descriptor for an upgrade. */
static colld_status allocate(struct gpu_request *request, struct text *why)
{
    struct gpu_region *region = request->region;
    struct gpus *gpus = region->gpus;
    colld_status status =
        gpus->allocate(gpus, region->uuid, request->bytes, &region->memory, &request->fd, why);
    if (status)
        return status;
    region->region.fd = shared_lend(request->clients->context, request->fd, why);
    if (region->region.fd >= 0)
        return COLLD_OK;
    close(request->fd);
    request->fd = -1;
    gpus->release(gpus, &region->memory);
    return COLLD_ERR_LIMIT;
}

static void map(struct task *task)
{
    struct gpu_request *request = container_of(task, struct gpu_request, task);
    struct gpu_region *region = request->region;
    struct gpus *gpus = region->gpus;
    struct gpu_memory *memory = &region->memory;
    struct text why;
    if (!request->bytes)
        request->status = gpus->import(gpus, region->uuid, region->handle, memory, &why);
    else if (request->restored)
        request->status =
            gpus->adopt(gpus, region->uuid, request->bytes, memory, region->region.fd, &why);
    else
        request->status = allocate(request, &why);
    if (request->status)
        text_set(&request->why, "the daemon cannot use %s: %s", gpu_uuid_format(region->uuid).chars,
                 why.chars);
    region->region.base = memory->base;
    region->region.bytes = memory->bytes;
    region->region.place = memory->place;
    if (request->restored) {
        sem_post(request->restored);
        return;
    }
    if (request->status)
        region_free(region);
    request_end(request);
}

/* All GPU memory that a client causes the daemon to allocate is charged here. */
static colld_status admit(const struct session *session, uint64_t bytes, struct charge *charge,
                          struct text *why)
{
    if (!session->context->gpus) {
        text_set(why, HOST_ONLY_BUILD);
        return COLLD_ERR_DEVICE;
    }
    enum quota quota = bytes ? QUOTA_GPU_MEMORY : QUOTA_ALLOCATIONS;
    return quota_take(&session->context->quotas, session->uid, quota, bytes ? bytes : 1, charge,
                      why)
               ? COLLD_OK
               : COLLD_ERR_LIMIT;
}

static struct gpu_region *region_new(struct gpus *gpus, struct charge charge,
                                     ProtobufCBinaryData uuid, ProtobufCBinaryData handle)
{
    struct gpu_region *region = xmalloc(sizeof(*region));
    *region =
        (struct gpu_region){{.references = 1, .fd = -1, .charge = charge, .drop = drop}, gpus};
    memcpy(&region->uuid, uuid.data, sizeof(region->uuid));
    if (handle.len)
        memcpy(region->handle, handle.data, sizeof(region->handle));
    return region;
}

const char *gpu_on_map(struct session *session, uint64_t id, const Colld__Client__MapGpu *message)
{
    if (message->uuid.len != sizeof(struct gpu_uuid) ||
        message->ipc_handle.len != (message->bytes ? 0 : GPU_IPC_HANDLE_BYTES))
        return "its request for GPU memory is not valid";
    struct gpu_request *request = request_new(session, id);
    struct gpus *gpus = session->context->gpus;
    struct charge charge;
    request->status = admit(session, message->bytes, &charge, &request->why);
    if (request->status) {
        answer(&request->task);
        return NULL;
    }
    request->region = region_new(gpus, charge, message->uuid, message->ipc_handle);
    request->bytes = message->bytes;
    gpus->defer(gpus, &request->task, map);
    return NULL;
}

const char *gpu_on_unmap(struct session *session, uint64_t id, uint32_t region_id)
{
    struct region *region = region_find(session->memory, region_id);
    bool valid = region && region->drop == drop;
    if (valid) {
        container_of(region, struct gpu_region, region)->unmapping = request_new(session, id);
        region_remove(session->memory, region_id);
    }
    region_release(region);
    return valid ? NULL : "it unregistered memory that is not its own";
}

void gpu_region_save(const struct region *any, Handover__Region *saved)
{
    const struct gpu_region *region = container_of(any, struct gpu_region, region);
    saved->gpu = bytes_at(&region->uuid, sizeof(region->uuid));
    if (region->memory.imported)
        saved->ipc_handle = bytes_at(region->handle, sizeof(region->handle));
}

/* Opening a GPU may take longer than clients put up with silence. */
static void await_while_beating(struct clients *clients, sem_t *done)
{
    for (;;) {
        clients_beat(clients);
        uint64_t until = clock_monotonic() + BEAT_NS;
        struct timespec time = {(time_t)(until / SECOND), (long)(until % SECOND)};
        if (sem_clockwait(done, CLOCK_MONOTONIC, &time) == 0)
            return;
    }
}

struct region *gpu_region_restore(struct session *session, const Handover__Region *saved,
                                  struct text *why)
{
    struct gpus *gpus = session->context->gpus;
    sem_t done;
    struct gpu_request request = {.bytes = saved->ipc_handle.len ? 0 : saved->bytes,
                                  .restored = &done};
    struct charge charge;
    if (admit(session, request.bytes, &charge, why))
        return NULL;
    request.region = region_new(gpus, charge, saved->gpu, saved->ipc_handle);
    request.region->region.fd = saved->fd;
    sem_init(&done, 0, 0);
    gpus->defer(gpus, &request.task, map);
    await_while_beating(session->clients, &done);
    sem_destroy(&done);
    *why = request.why;
    return request.status ? NULL : &request.region->region;
}
