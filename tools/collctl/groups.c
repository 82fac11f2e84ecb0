#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/diagnosis.pb-c.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"

static const char usage[] =
    "Usage: collctl groups [--all]\n\n"
    "Lists the groups on this host. CALLS, BYTES and WAITED are sums over the ranks HERE.\n"
    "  --all   adds the last groups that broke and whose ranks have gone";

static void print_groups(const Colld__V1__GroupsReply *reply)
{
    static const char *const states[] = {"unknown", "forming", "working", "broken", "gone"};
    struct table table =
        table_new((const char *[]){"ID", "NAME", "UID", "STATE", "SIZE", "HOSTS", "HERE", "AGE",
                                   "CALLS", "BYTES", "WAITED", "IN FLIGHT", "OLDEST", NULL});
    for (size_t i = 0; i < reply->n_groups; i++) {
        const Colld__V1__Group *group = reply->groups[i];
        table_add(&table, "%.8s", group->id);
        table_add(&table, "%s", group->name);
        table_add(&table, "%u", group->uid);
        table_add(&table, "%s",
                  states[group->state < sizeof(states) / sizeof(*states) ? group->state : 0]);
        table_add(&table, "%u", group->size);
        table_add(&table, "%.0u", group->hosts);
        table_add_ranks(&table, group->local_ranks, group->n_local_ranks);
        table_add_duration(&table, group->age_ms * 1000000);
        table_add(&table, "%" PRIu64, group->calls);
        table_add_bytes(&table, group->bytes);
        table_add_duration(&table, group->wait_ns);
        table_add(&table, "%u", group->in_flight);
        table_add_duration(&table, group->oldest_ms * 1000000);
    }
    table_print(&table);
}

int command_groups(const struct globals *globals, int argc, char **argv)
{
    Colld__V1__GroupsRequest request = COLLD__V1__GROUPS_REQUEST__INIT;
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0)
            return puts(usage) < 0;
        if (strcmp(argv[at], "--all") != 0)
            return complain(EXIT_USAGE, "groups takes only --all, and got \"%s\"", argv[at]);
        request.gone = true;
    }
    Colld__V1__GroupsReply *reply =
        control_call(globals, "Groups", &request, &colld__v1__groups_reply__descriptor);
    if (!reply)
        return EXIT_FAILURE;
    if (globals->json)
        json_print_message(reply);
    else
        print_groups(reply);
    control_free(reply);
    return EXIT_SUCCESS;
}
