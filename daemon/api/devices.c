/* Control.Devices. It loads the driver, but opens no GPU. */
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/clients/gpu_requests.h"
#include "proto/devices.pb-c.h"

struct survey {
    struct task task;
    struct service *service;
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

static void add_peers(struct entry *entries, const struct survey *survey, uint32_t index)
{
    struct entry *entry = &entries[index];
    for (uint32_t i = 0; i < survey->count; i++) {
        if (i == index || !survey->reports[i].open)
            continue;
        Colld__V1__DevicePeer *peer = &entry->peers[i];
        colld__v1__device_peer__init(peer);
        peer->uuid = entries[i].uuid.chars;
        peer->direct = survey->reports[index].peers[i] == PEER_DIRECT;
        entry->peer_list[entry->device.n_peers++] = peer;
    }
}

static void describe(struct entry *entries, struct survey *survey, uint32_t index)
{
    struct entry *entry = &entries[index];
    struct gpu_report *report = &survey->reports[index];
    Colld__V1__Device *device = &entry->device;
    colld__v1__device__init(device);
    text_clean(report->name);
    entry->uuid = gpu_uuid_format(report->uuid);
    device->uuid = entry->uuid.chars;
    device->name = report->name;
    device->total_bytes = report->total_bytes;
    device->open = report->open;
    device->allocated_bytes = report->allocated_bytes;
    device->registered_bytes = report->imported_bytes;
    device->scratch_bytes = report->scratch_bytes;
    device->events_created = report->events_created;
    device->allocations_made = report->allocations_made;
    device->peers = entry->peer_list;
    device->streams = entry->stream_list;
    if (report->open) {
        add_peers(entries, survey, index);
        add_streams(entry, report, survey->service->config->copy_streams);
    }
}

static void answer(struct task *task)
{
    struct survey *survey = container_of(task, struct survey, task);
    struct service *service = survey->service;
    struct entry *entries = xcalloc(survey->count, sizeof(*entries));
    Colld__V1__Device *devices[GPUS_MAX];
    for (uint32_t i = 0; i < survey->count; i++) {
        describe(entries, survey, i);
        devices[i] = &entries[i].device;
    }
    Colld__V1__DevicesReply reply = COLLD__V1__DEVICES_REPLY__INIT;
    text_clean(survey->why.chars);
    reply.devices = devices;
    reply.n_devices = survey->count;
    reply.error = survey->why.chars;
    rpc_reply(survey->call, &reply);
    free(entries);
    free(survey);
    service_release(service);
}

static void look(struct task *task)
{
    struct survey *survey = container_of(task, struct survey, task);
    struct gpus *gpus = survey->service->gpus;
    survey->count = gpus->report(gpus, survey->reports, &survey->why);
    mailbox_post(survey->service->mailbox, task, answer);
}

void devices_on_request(void *context, struct rpc_incoming *call, const void *request)
{
    (void)request;
    struct service *service = context;
    if (service->closed) {
        rpc_refuse(call, RPC_UNAVAILABLE, "the daemon is stopping");
        return;
    }
    struct survey *survey = xcalloc(1, sizeof(*survey));
    survey->service = service;
    survey->call = call;
    service_hold(service);
    if (service->gpus) {
        service->gpus->defer(service->gpus, &survey->task, look);
    } else {
        text_set(&survey->why, HOST_ONLY_BUILD);
        answer(&survey->task);
    }
}
