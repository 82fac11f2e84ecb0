#include <inttypes.h>
#include <stdio.h>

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
    printf("  sharing   %s\n", device->mps ? "through MPS" : "by time slices, without MPS");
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

static void print_devices(const void *message)
{
    const Colld__V1__DevicesReply *reply = message;
    for (size_t i = 0; i < reply->n_devices; i++)
        print_device(reply->devices[i]);
    if (*reply->error)
        printf("%s: %s\n", reply->n_devices ? "failed" : "no GPUs", reply->error);
}

int command_devices(const struct globals *globals, int argc, char **argv)
{
    static const char usage[] =
        "devices [--json]\n\nLists the GPUs that the daemon can use. For those in use, it adds the "
        "memory held,\nthe peers in reach, and what each stream has done.";
    return query_run(globals, argc, argv, &(struct query){"Devices", usage, print_devices});
}
