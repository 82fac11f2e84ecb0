#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/control.pb-c.h"
#include "tools/collctl/collctl.h"

static void print_status(const Colld__V1__StatusReply *status)
{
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
    if (argc > 1 && strcmp(argv[1], "--help") == 0)
        return puts("Usage: collctl status [--json]\n\nShows the daemon, and its totals over all "
                    "users.") < 0;
    if (argc > 1)
        return complain(EXIT_USAGE, "status takes no argument, and got \"%s\"", argv[1]);
    Colld__V1__StatusRequest request = COLLD__V1__STATUS_REQUEST__INIT;
    Colld__V1__StatusReply *status =
        control_call(globals, "Status", &request, &colld__v1__status_reply__descriptor);
    if (!status)
        return EXIT_FAILURE;
    if (globals->json)
        json_print_message(status);
    else
        print_status(status);
    control_free(status);
    return EXIT_SUCCESS;
}
