#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/devices.pb-c.h"
#include "tools/collctl/collctl.h"

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

static void print_device(const Colld__V1__Device *device)
{
    printf("%s  %s, %.0f MiB%s\n", device->uuid, device->name, mebibytes(device->total_bytes),
           device->open ? "" : ", not used yet");
    if (!device->open)
        return;
    printf("  memory    %.1f MiB allocated, %.1f MiB registered, %.1f MiB of scratch\n",
           mebibytes(device->allocated_bytes), mebibytes(device->registered_bytes),
           mebibytes(device->scratch_bytes));
    printf("  created   %" PRIu64 " events, %" PRIu64 " allocations\n", device->events_created,
           device->allocations_made);
    for (size_t i = 0; i < device->n_peers; i++)
        printf("  peer      %s, %s\n", device->peers[i]->uuid,
               device->peers[i]->direct ? "direct" : "through host memory");
    for (size_t i = 0; i < device->n_streams; i++)
        printf("  %-9s %" PRIu64 " operations, %.1f MiB\n", device->streams[i]->name,
               device->streams[i]->operations, mebibytes(device->streams[i]->bytes));
}

int command_devices(const struct globals *globals, int argc, char **argv)
{
    if (argc > 1)
        return complain(EXIT_USAGE, "devices takes no argument, and got \"%s\"", argv[1]);
    Colld__V1__DevicesRequest request = COLLD__V1__DEVICES_REQUEST__INIT;
    Colld__V1__DevicesReply *reply =
        control_call(globals, "Devices", &request, &colld__v1__devices_reply__descriptor);
    if (!reply)
        return EXIT_FAILURE;
    if (globals->json) {
        json_print_message(reply);
    } else {
        for (size_t i = 0; i < reply->n_devices; i++)
            print_device(reply->devices[i]);
        if (*reply->error)
            printf("%s: %s\n", reply->n_devices ? "failed" : "no GPUs", reply->error);
    }
    control_free(reply);
    return EXIT_SUCCESS;
}
