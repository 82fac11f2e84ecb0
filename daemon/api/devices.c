/* Control.Devices. It loads the driver, but opens no GPU. */
#include <stdlib.h>

#include "daemon/api/api.h"
#include "proto/devices.pb-c.h"

struct devices_request {
    struct task task;
    struct context *context;
    struct rpc_incoming *call;
    uint32_t count;
    struct text why;
    struct gpu_report reports[GPUS_MAX];
};

/* A GPU's message, and all that it points to. */
struct entry {
    Colld__V1__Device device;
    struct gpu_uuid_text uuid;
    Colld__V1__DevicePeer peers[GPUS_MAX], *peer_list[GPUS_MAX];
    Colld__V1__DeviceStream streams[GPU_STREAMS], *stream_list[GPU_STREAMS];
    char stream_names[GPU_STREAMS][16];
};

static void add_streams(struct entry *entry, const struct gpu_report *report, uint32_t copy_streams)
{
    static const char *const others[] = {"upload", "download", "kernels"};
    for (uint32_t i = 0; i < GPU_STREAMS; i++) {
        if (i >= copy_streams && i < STREAM_UPLOAD)
            continue;
        Colld__V1__DeviceStream *stream = &entry->streams[i];
        colld__v1__device_stream__init(stream);
        snprintf(entry->stream_names[i], sizeof(entry->stream_names[i]), "copy%u", i);
        stream->name =
            i < STREAM_UPLOAD ? entry->stream_names[i] : (char *)others[i - STREAM_UPLOAD];
        stream->operations = report->streams[i].operations;
        stream->bytes = report->streams[i].bytes;
        entry->stream_list[entry->device.n_streams++] = stream;
    }
}

static void add_peers(struct entry *entries, const struct devices_request *request, uint32_t index)
{
    struct entry *entry = &entries[index];
    for (uint32_t i = 0; i < request->count; i++) {
        if (i == index || !request->reports[i].open)
            continue;
        Colld__V1__DevicePeer *peer = &entry->peers[i];
        colld__v1__device_peer__init(peer);
        peer->uuid = entries[i].uuid.chars;
        peer->direct = request->reports[index].peers[i] == PEER_DIRECT;
        entry->peer_list[entry->device.n_peers++] = peer;
    }
}

static void describe(struct entry *entries, struct devices_request *request, uint32_t index)
{
    struct entry *entry = &entries[index];
    struct gpu_report *report = &request->reports[index];
    Colld__V1__Device *device = &entry->device;
    colld__v1__device__init(device);
    text_clean(report->name);
    entry->uuid = gpu_uuid_format(report->uuid);
    device->uuid = entry->uuid.chars;
    device->name = report->name;
    device->total_bytes = report->total_bytes;
    device->open = report->open;
    device->mps = report->mps;
    device->allocated_bytes = report->allocated_bytes;
    device->registered_bytes = report->imported_bytes;
    device->scratch_bytes = report->scratch_bytes;
    device->events_created = report->events_created;
    device->allocations_made = report->allocations_made;
    device->peers = entry->peer_list;
    device->streams = entry->stream_list;
    if (report->open) {
        add_peers(entries, request, index);
        add_streams(entry, report, request->context->config->copy_streams);
    }
}

static void answer(struct task *task)
{
    struct devices_request *request = container_of(task, struct devices_request, task);
    struct context *context = request->context;
    struct entry *entries = xcalloc(request->count, sizeof(*entries));
    Colld__V1__Device *devices[GPUS_MAX];
    for (uint32_t i = 0; i < request->count; i++) {
        describe(entries, request, i);
        devices[i] = &entries[i].device;
    }
    Colld__V1__DevicesReply reply = COLLD__V1__DEVICES_REPLY__INIT;
    text_clean(request->why.chars);
    reply.devices = devices;
    reply.n_devices = request->count;
    reply.error = request->why.chars;
    rpc_reply(request->call, &reply);
    free(entries);
    free(request);
    context_release(context);
}

static void look(struct task *task)
{
    struct devices_request *request = container_of(task, struct devices_request, task);
    struct gpus *gpus = request->context->gpus;
    request->count = gpus->report(gpus, request->reports, &request->why);
    mailbox_post(request->context->mailbox, task, answer);
}

void devices_on_request(void *owner, struct rpc_incoming *call, const void *message)
{
    (void)message;
    struct context *context = ((struct api *)owner)->context;
    if (context->phase == PHASE_STOPPING) {
        rpc_refuse(call, RPC_UNAVAILABLE, "the daemon is stopping");
        return;
    }
    struct devices_request *request = xcalloc(1, sizeof(*request));
    request->context = context;
    request->call = call;
    context_hold(context);
    if (context->gpus) {
        context->gpus->defer(context->gpus, &request->task, look);
    } else {
        text_set(&request->why, HOST_ONLY_BUILD);
        answer(&request->task);
    }
}
