#include <inttypes.h>
#include <stdio.h>

#include "proto/control.pb-c.h"
#include "tools/collctl/collctl.h"

static const char usage[] = "status [--json]\n\nShows the daemon, and its totals over all users.";

static void print_status(const void *reply)
{
    const Colld__V1__StatusReply *status = reply;
    const double mebibyte = 1 << 20;
    printf("colld %s on %s, pid %u, up %" PRIu64 " s\n", status->version, status->host, status->pid,
           status->uptime_ms / 1000);
    printf("id        %s\n", status->id);
    printf("address   %s\n", *status->address ? status->address : "none (this host only)");
    printf("workers   %u, with %s kernels\n", status->workers, status->simd);
    printf("clients   %u, with %.1f MiB mapped\n", status->clients,
           (double)status->mapped_bytes / mebibyte);
    printf("groups    %u\n", status->groups);
    printf("calls     %" PRIu64 "\n", status->calls);
    printf("links     %u, %.1f MiB sent, %.1f MiB received\n", status->links,
           (double)status->link_bytes_sent / mebibyte,
           (double)status->link_bytes_received / mebibyte);
}

int command_status(const struct globals *globals, int argc, char **argv)
{
    return query_run(globals, argc, argv, &(struct query){"Status", usage, print_status});
}
