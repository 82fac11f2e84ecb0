#include <inttypes.h>
#include <stdio.h>

#include "proto/control.pb-c.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"

static const char usage[] = "status [--hosts LIST] [--json]\n\n"
                            "Shows the daemon, and its totals over all users. With --hosts, each "
                            "host gets one line.\n\n" HOSTS_HELP;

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

static void print_hosts(const Colld__V1__ClusterReply *reply)
{
    struct table table =
        table_new((const char *[]){"ADDRESS", "HOST", "VERSION", "UP", "CLIENTS", "GROUPS", "CALLS",
                                   "SENT", "RECEIVED", "STATE", NULL});
    for (size_t i = 0; i < reply->n_hosts; i++) {
        const Colld__V1__StatusReply *status = reply->hosts[i]->status;
        table_add(&table, "%s", reply->hosts[i]->address);
        if (!status) {
            while ((table.count + 1) % table.columns)
                table_add(&table, "-");
            table_add(&table, "no answer: %s", reply->hosts[i]->error);
            continue;
        }
        table_add(&table, "%s", status->host);
        table_add(&table, "%s", status->version);
        table_add_duration(&table, status->uptime_ms * 1000000);
        table_add(&table, "%u", status->clients);
        table_add(&table, "%u", status->groups);
        table_add(&table, "%" PRIu64, status->calls);
        table_add_bytes(&table, status->link_bytes_sent);
        table_add_bytes(&table, status->link_bytes_received);
        table_add(&table, "up");
    }
    table_print(&table);
}

int command_status(const struct globals *globals, int argc, char **argv)
{
    return query_run(globals, argc, argv,
                     &(struct query){"Status", usage, print_status, .print_cluster = print_hosts});
}
