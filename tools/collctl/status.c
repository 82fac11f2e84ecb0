#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "proto/control.pb-c.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"

static const char usage[] = "status [--hosts LIST] [--json]\n\n"
                            "Shows the daemon, and its totals over all users. With --hosts, each "
                            "host gets one line.\n\n" HOSTS_HELP;

/* A daemon that is too old to know its state gets no line. */
static void print_state(const Colld__V1__StatusReply *status)
{
    if (status->state == COLLD__V1__DAEMON_STATE__DAEMON_STATE_SERVING)
        puts("state     serving");
    else if (status->state == COLLD__V1__DAEMON_STATE__DAEMON_STATE_CORDONED)
        printf("state     cordoned %s\n", status->cordon);
    else if (status->state == COLLD__V1__DAEMON_STATE__DAEMON_STATE_DRAINING)
        puts("state     draining");
}

static void print_certificate(time_t expiry)
{
    const time_t day = 86400;
    char when[32];
    strftime(when, sizeof(when), "%F %R UTC", gmtime_r(&expiry, &(struct tm){0}));
    if (expiry <= time(NULL))
        printf("tls       the certificate EXPIRED at %s\n", when);
    else
        printf("tls       the certificate expires at %s, in %jd days\n", when,
               (intmax_t)((expiry - time(NULL) + day / 2) / day));
}

static void print_status(const void *reply)
{
    const Colld__V1__StatusReply *status = reply;
    const double mebibyte = 1 << 20;
    printf("colld %s on %s, pid %u, up %" PRIu64 " s\n", status->version, status->host, status->pid,
           status->uptime_ms / 1000);
    print_state(status);
    printf("id        %s\n", status->id);
    printf("address   %s\n", *status->address ? status->address : "none (this host only)");
    if (status->certificate_expiry)
        print_certificate(status->certificate_expiry);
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
        if (status->state == COLLD__V1__DAEMON_STATE__DAEMON_STATE_CORDONED)
            table_add(&table, "cordoned %s", status->cordon);
        else if (status->state == COLLD__V1__DAEMON_STATE__DAEMON_STATE_DRAINING)
            table_add(&table, "draining");
        else
            table_add(&table, "up");
    }
    table_print(&table);
}

int command_status(const struct globals *globals, int argc, char **argv)
{
    return query_run(globals, argc, argv,
                     &(struct query){"Status", usage, print_status, .print_cluster = print_hosts});
}
