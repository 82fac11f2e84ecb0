#include "daemon/clients/gpu_requests.h"

#include <stdlib.h>

#include "daemon/base/util.h"

struct gpu_region {
    struct region region;
    struct gpus *gpus;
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
    struct gpu_uuid uuid;
    uint64_t bytes; /* zero imports the handle */
    uint8_t handle[GPU_IPC_HANDLE_BYTES];
    int fd;
};

static struct gpu_request *request_new(struct session *session, uint64_t id)
{
    struct gpu_request *request = xmalloc(sizeof(*request));
    *request = (struct gpu_request){.clients = session->clients,
                                    .client = client_memory_hold(session->memory),
                                    .id = id,
                                    .fd = -1};
    context_hold(session->context);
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
    free(request);
    context_release(context);
}

static void request_end(struct gpu_request *request)
{
    mailbox_post(request->clients->context->mailbox, &request->task, answer);
}

static void region_free(struct gpu_region *region)
{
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

static void map(struct task *task)
{
    struct gpu_request *request = container_of(task, struct gpu_request, task);
    struct gpu_region *region = request->region;
    struct gpus *gpus = region->gpus;
    struct gpu_memory *memory = &region->memory;
    struct text why;
    request->status =
        request->bytes
            ? gpus->allocate(gpus, request->uuid, request->bytes, memory, &request->fd, &why)
            : gpus->import(gpus, request->uuid, request->handle, memory, &why);
    if (request->status) {
        text_set(&request->why, "the daemon cannot use %s: %s",
                 gpu_uuid_format(request->uuid).chars, why.chars);
        region_free(region);
    } else {
        region->region.base = memory->base;
        region->region.bytes = memory->bytes;
        region->region.place = memory->place;
    }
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
    request->region = xmalloc(sizeof(*request->region));
    *request->region = (struct gpu_region){{.references = 1, .charge = charge, .drop = drop}, gpus};
    request->bytes = message->bytes;
    memcpy(&request->uuid, message->uuid.data, sizeof(request->uuid));
    if (!message->bytes)
        memcpy(request->handle, message->ipc_handle.data, sizeof(request->handle));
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
