#include "daemon/clients/gpu_requests.h"

#include <stdlib.h>

#include "daemon/base/util.h"

struct gpu_region {
    struct region region;
    struct gpus *gpus;
    struct gpu_memory memory;
    struct task release;
    struct errand *unmapping; /* answered once the memory is released */
};

/* A request whose answer is not known yet. Its client may go in the meantime. */
struct errand {
    struct task task;
    struct service *service;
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

static struct errand *errand_new(struct session *session, uint64_t id)
{
    struct errand *errand = xmalloc(sizeof(*errand));
    *errand = (struct errand){.service = session->service,
                              .client = client_memory_hold(session->memory),
                              .id = id,
                              .fd = -1};
    service_hold(session->service);
    return errand;
}

static struct session *session_of(const struct errand *errand)
{
    list_each (node, &errand->service->sessions) {
        struct session *session = container_of(node, struct session, node);
        if (session->memory == errand->client)
            return session;
    }
    return NULL;
}

static void answer(struct task *task)
{
    struct errand *errand = container_of(task, struct errand, task);
    struct service *service = errand->service;
    Colld__Client__Reply reply = COLLD__CLIENT__REPLY__INIT;
    Colld__Client__Allocated allocated = COLLD__CLIENT__ALLOCATED__INIT;
    reply.id = errand->id;
    reply.status = errand->status;
    if (errand->status) {
        text_clean(errand->why.chars);
        reply.error = errand->why.chars;
    } else if (errand->region) {
        allocated.region = region_insert(errand->client, &errand->region->region);
        reply.body_case = COLLD__CLIENT__REPLY__BODY_ALLOCATED;
        reply.allocated = &allocated;
    }
    struct session *session = session_of(errand);
    if (session)
        session_reply(session, &reply, &errand->fd, errand->fd >= 0);
    else if (errand->fd >= 0)
        close(errand->fd);
    client_memory_release(errand->client);
    free(errand);
    service_release(service);
}

static void errand_end(struct errand *errand)
{
    mailbox_post(errand->service->mailbox, &errand->task, answer);
}

static void region_free(struct gpu_region *region)
{
    quota_return(&region->region.charge);
    free(region);
}

static void release(struct task *task)
{
    struct gpu_region *region = container_of(task, struct gpu_region, release);
    struct errand *unmapping = region->unmapping;
    region->gpus->release(region->gpus, &region->memory);
    region_free(region);
    if (unmapping)
        errand_end(unmapping);
}

static void drop(struct region *dropped)
{
    struct gpu_region *region = container_of(dropped, struct gpu_region, region);
    region->gpus->defer(region->gpus, &region->release, release);
}

static void map(struct task *task)
{
    struct errand *errand = container_of(task, struct errand, task);
    struct gpu_region *region = errand->region;
    struct gpus *gpus = region->gpus;
    struct gpu_memory *memory = &region->memory;
    struct text why;
    errand->status =
        errand->bytes ? gpus->allocate(gpus, errand->uuid, errand->bytes, memory, &errand->fd, &why)
                      : gpus->import(gpus, errand->uuid, errand->handle, memory, &why);
    if (errand->status) {
        text_set(&errand->why, "the daemon cannot use %s: %s", gpu_uuid_format(errand->uuid).chars,
                 why.chars);
        region_free(region);
    } else {
        region->region.base = memory->base;
        region->region.bytes = memory->bytes;
        region->region.place = memory->place;
    }
    errand_end(errand);
}

/* All GPU memory that a client causes the daemon to allocate is charged here. */
static colld_status admit(const struct session *session, uint64_t bytes, struct charge *charge,
                          struct text *why)
{
    if (!session->service->gpus) {
        text_set(why, HOST_ONLY_BUILD);
        return COLLD_ERR_DEVICE;
    }
    enum quota quota = bytes ? QUOTA_GPU_MEMORY : QUOTA_ALLOCATIONS;
    return quota_take(session->service, session->uid, quota, bytes ? bytes : 1, charge, why)
               ? COLLD_OK
               : COLLD_ERR_LIMIT;
}

const char *gpu_on_map(struct session *session, uint64_t id, const Colld__Client__MapGpu *message)
{
    if (message->uuid.len != sizeof(struct gpu_uuid) ||
        message->ipc_handle.len != (message->bytes ? 0 : GPU_IPC_HANDLE_BYTES))
        return "its request for GPU memory is not valid";
    struct errand *errand = errand_new(session, id);
    struct gpus *gpus = session->service->gpus;
    struct charge charge;
    errand->status = admit(session, message->bytes, &charge, &errand->why);
    if (errand->status) {
        answer(&errand->task);
        return NULL;
    }
    errand->region = xmalloc(sizeof(*errand->region));
    *errand->region = (struct gpu_region){{.references = 1, .charge = charge, .drop = drop}, gpus};
    errand->bytes = message->bytes;
    memcpy(&errand->uuid, message->uuid.data, sizeof(errand->uuid));
    if (!message->bytes)
        memcpy(errand->handle, message->ipc_handle.data, sizeof(errand->handle));
    gpus->defer(gpus, &errand->task, map);
    return NULL;
}

const char *gpu_on_unmap(struct session *session, uint64_t id, uint32_t region_id)
{
    struct region *region = region_find(session->memory, region_id);
    bool valid = region && region->drop == drop;
    if (valid) {
        container_of(region, struct gpu_region, region)->unmapping = errand_new(session, id);
        region_remove(session->memory, region_id);
    }
    region_release(region);
    return valid ? NULL : "it unregistered memory that is not its own";
}
