#include <inttypes.h>

#include "proto/diagnosis.pb-c.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"

static const char usage[] =
    "groups [--all]\n\n"
    "Lists the groups on this host. CALLS, BYTES and WAITED are sums over the ranks HERE.\n"
    "  --all   adds the last groups that broke and whose ranks have gone";

const char *group_state_name(unsigned state)
{
    static const char *const states[] = {"unknown", "forming", "working", "broken", "gone"};
    return states[state < sizeof(states) / sizeof(*states) ? state : 0];
}

static void print_groups(const void *message)
{
    const Colld__V1__GroupsReply *reply = message;
    struct table table =
        table_new((const char *[]){"ID", "NAME", "UID", "STATE", "SIZE", "HOSTS", "HERE", "AGE",
                                   "CALLS", "BYTES", "WAITED", "IN FLIGHT", "OLDEST", NULL});
    for (size_t i = 0; i < reply->n_groups; i++) {
        const Colld__V1__Group *group = reply->groups[i];
        table_add(&table, "%.8s", group->id);
        table_add(&table, "%s", group->name);
        table_add(&table, "%u", group->uid);
        table_add(&table, "%s", group_state_name(group->state));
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
    return query_run(globals, argc, argv, &(struct query){"Groups", usage, print_groups});
}
