#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/diagnosis.pb-c.h"
#include "proto/support/text.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"

#define HOSTS_NAMED_MAX 4

static const char usage[] =
    "groups [--all] [--hosts LIST]\n\n"
    "Lists the groups on this host, or on those listed. CALLS, BYTES and WAITED are sums over the\n"
    "ranks HERE, which are those on the hosts that were asked. GLOBAL RANKS are their numbers\n"
    "in the whole job.\n\n"
    "  --all             adds the last groups that broke and whose ranks have gone\n" HOSTS_HELP;

const char *group_state_name(unsigned state)
{
    static const char *const states[] = {"unknown", "forming", "working", "broken", "gone"};
    return states[state < sizeof(states) / sizeof(*states) ? state : 0];
}

static int by_name(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

static void add_hosts(struct table *table, const Colld__V1__Group *group)
{
    struct text cell = {0};
    if (group->n_seen_on)
        qsort(group->seen_on, group->n_seen_on, sizeof(char *), by_name);
    for (size_t i = 0; i < group->n_seen_on && i < HOSTS_NAMED_MAX; i++)
        text_add(&cell, "%s%s", i ? "," : "", group->seen_on[i]);
    if (group->n_seen_on > HOSTS_NAMED_MAX)
        text_add(&cell, " and %zu more", group->n_seen_on - HOSTS_NAMED_MAX);
    table_add(table, "%s", cell.chars);
}

static void print_table(Colld__V1__Group *const *groups, size_t count, bool with_hosts)
{
    struct table table = table_new((const char *[]){
        "ID", "NAME", "UID", "STATE", "SIZE", "HOSTS", "HERE", "AGE", "CALLS", "BYTES", "WAITED",
        "IN FLIGHT", "OLDEST", "GLOBAL RANKS", "DESCRIPTION", with_hosts ? "ON" : NULL, NULL});
    for (size_t i = 0; i < count; i++) {
        const Colld__V1__Group *group = groups[i];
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
        table_add_ranks(&table, group->global_ranks, group->n_global_ranks);
        table_add(&table, "%s", group->description);
        if (with_hosts)
            add_hosts(&table, group);
    }
    table_print(&table);
}

static void print_groups(const void *message)
{
    const Colld__V1__GroupsReply *reply = message;
    print_table(reply->groups, reply->n_groups, false);
}

static void print_cluster(const Colld__V1__ClusterReply *reply)
{
    print_table(reply->groups, reply->n_groups, true);
    warn_of_silent_hosts(reply);
}

int command_groups(const struct globals *globals, int argc, char **argv)
{
    return query_run(
        globals, argc, argv,
        &(struct query){"Groups", usage, print_groups, .print_cluster = print_cluster});
}
