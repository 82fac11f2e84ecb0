/* Rates for each group, from the difference between two listings. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "proto/support/units.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/screen.h"
#include "tools/collctl/table.h"

/* The headings, the footer, and the line that the cursor ends on. */
#define SPARE_LINES 3
#define STALLED_MS 1000

typedef Colld__V1__Group Group;

static const char usage[] =
    "Usage: collctl top [--hosts LIST] [--interval TIME] [--count N] [--json]\n\n"
    "Shows the groups on this host, or on those listed: first the stalled ones, then the busiest.\n"
    "A group is stalled once a call, or its forming, has taken a second. Press q to quit.\n\n"
    "The rates are sums over those hosts' ranks, for the calls that ended in the interval. "
    "WAITING\n"
    "is the share of those calls' time that went into waiting for other ranks.\n\n" HOSTS_HELP "\n"
    "  --interval TIME   between two updates (default 1s)\n"
    "  --count N         stops after N updates (default: never on a terminal, otherwise 1)\n"
    "  --json            prints each update as one line";

struct top {
    const struct globals *globals;
    struct host_list hosts;
    uint64_t interval, count;
};

struct listing {
    void *reply;    /* NULL if there was none */
    Group **groups; /* sorted by id */
    size_t count;
    const Colld__V1__ClusterReply *cluster; /* the reply, if hosts were listed */
};

struct rates {
    const Group *group;
    double calls, bytes;
    double waiting; /* negative if no call has ended */
};

static int by_id(const void *a, const void *b)
{
    return strcmp((*(Group *const *)a)->id, (*(Group *const *)b)->id);
}

static uint64_t oldest_ms(const Group *group)
{
    return group->state == COLLD__V1__GROUP_STATE__GROUP_STATE_FORMING ? group->age_ms
                                                                       : group->oldest_ms;
}

/* For how long, or zero. */
static uint64_t stalled_ms(const Group *group)
{
    bool broken = group->state == COLLD__V1__GROUP_STATE__GROUP_STATE_BROKEN;
    return !broken && oldest_ms(group) >= STALLED_MS ? oldest_ms(group) : 0;
}

static int stalled_then_busiest(const void *a, const void *b)
{
    const struct rates *left = a;
    const struct rates *right = b;
    if (stalled_ms(left->group) != stalled_ms(right->group))
        return stalled_ms(left->group) < stalled_ms(right->group) ? 1 : -1;
    if (left->bytes != right->bytes)
        return left->bytes < right->bytes ? 1 : -1;
    if (left->calls != right->calls)
        return left->calls < right->calls ? 1 : -1;
    return by_id(&left->group, &right->group);
}

static struct listing fetch(const struct top *top)
{
    struct listing listing = {0};
    if (top->hosts.count) {
        Colld__V1__ClusterRequest request = COLLD__V1__CLUSTER_REQUEST__INIT;
        request.hosts = top->hosts.names;
        request.n_hosts = top->hosts.count;
        Colld__V1__ClusterReply *reply = cluster_call(top->globals, "Groups", &request);
        if (reply)
            listing = (struct listing){reply, reply->groups, reply->n_groups, reply};
    } else {
        Colld__V1__GroupsRequest request = COLLD__V1__GROUPS_REQUEST__INIT;
        Colld__V1__GroupsReply *reply = control_call(top->globals, "Groups", &request);
        if (reply)
            listing = (struct listing){reply, reply->groups, reply->n_groups};
    }
    if (listing.count)
        qsort(listing.groups, listing.count, sizeof(Group *), by_id);
    return listing;
}

/* Sums compare only if the same hosts have answered. */
static bool has_same_ranks(const Group *a, const Group *b)
{
    return a->n_local_ranks == b->n_local_ranks &&
           (!a->n_local_ranks ||
            memcmp(a->local_ranks, b->local_ranks, a->n_local_ranks * sizeof(uint32_t)) == 0);
}

/* A group that is new is measured from its start. */
static struct rates measure(const Group *now, const struct listing *earlier)
{
    static const Group at_start = COLLD__V1__GROUP__INIT;
    Group *const *found =
        earlier->count ? bsearch(&now, earlier->groups, earlier->count, sizeof(Group *), by_id)
                       : NULL;
    const Group *then = found && has_same_ranks(*found, now) ? *found : &at_start;
    double seconds = (double)(now->age_ms > then->age_ms ? now->age_ms - then->age_ms : 1) / 1000;
    double waited = (double)(now->wait_ns - then->wait_ns);
    double spent = waited + (double)(now->run_ns - then->run_ns);
    return (struct rates){now, (double)(now->calls - then->calls) / seconds,
                          (double)(now->bytes - then->bytes) / seconds,
                          spent > 0 ? waited / spent : -1};
}

static json_t *silent_hosts(const Colld__V1__ClusterReply *cluster)
{
    json_t *silent = json_array();
    for (size_t i = 0; cluster && i < cluster->n_hosts; i++)
        if (*cluster->hosts[i]->error)
            json_array_append_new(silent, json_string(cluster->hosts[i]->address));
    return silent;
}

static void print_json(const struct rates *rates, const struct listing *listing)
{
    json_t *groups = json_array();
    for (const struct rates *row = rates; row < rates + listing->count; row++) {
        const Group *group = row->group;
        json_array_append_new(
            groups,
            json_pack("{ss ss ss sI ss sI sf sf so sI sI sb}", "id", group->id, "name", group->name,
                      "description", group->description, "uid", (json_int_t)group->uid, "state",
                      group_state_name(group->state), "size", (json_int_t)group->size,
                      "calls_per_second", row->calls, "bytes_per_second", row->bytes, "waiting",
                      row->waiting < 0 ? json_null() : json_real(row->waiting), "in_flight",
                      (json_int_t)group->in_flight, "oldest_ms", (json_int_t)group->oldest_ms,
                      "stalled", stalled_ms(group) != 0));
    }
    json_print(json_pack("{so so}", "groups", groups, "silent", silent_hosts(listing->cluster)),
               JSON_REAL_PRECISION(6));
}

static void print_footer(const struct listing *listing, size_t hidden, size_t width)
{
    struct text line = {0};
    size_t silent = listing->cluster ? count_silent_hosts(listing->cluster) : 0;
    if (hidden)
        text_add(&line, "and %zu more%s", hidden, silent ? "; " : "");
    if (silent)
        text_add(&line, "no answer from %zu host%s:", silent, silent == 1 ? "" : "s");
    for (size_t i = 0; silent && i < listing->cluster->n_hosts; i++)
        if (*listing->cluster->hosts[i]->error)
            text_add(&line, " %s", listing->cluster->hosts[i]->address);
    if (line.length)
        printf("%.*s\n", (int)min_u64(line.length, width), line.chars);
}

static void print_table(const struct rates *rates, const struct listing *listing)
{
    struct screen_size screen = screen_clear();
    size_t shown = min_u64(listing->count, screen.rows - min_u64(screen.rows, SPARE_LINES));
    struct table table =
        table_new((const char *[]){"NAME", "UID", "STATE", "SIZE", "CALLS/S", "BYTES/S", "WAITING",
                                   "IN FLIGHT", "OLDEST", NULL});
    for (const struct rates *row = rates; row < rates + shown; row++) {
        const char *description = row->group->description;
        table_add(&table, "%s%s%s", row->group->name, *description ? " " : "", description);
        table_add(&table, "%u", row->group->uid);
        bool stalled = *row->group->id && stalled_ms(row->group);
        table_add(&table, "%s", stalled ? "stalled" : group_state_name(row->group->state));
        table_add(&table, "%u", row->group->size);
        table_add(&table, "%.*f", row->calls < 10, row->calls);
        table_add_bytes(&table, (uint64_t)row->bytes);
        if (row->waiting < 0)
            table_add(&table, "-");
        else
            table_add(&table, "%.0f%%", 100 * row->waiting);
        table_add(&table, "%u", row->group->in_flight);
        table_add_duration(&table, oldest_ms(row->group) * MILLISECOND);
    }
    table_print_within(&table, screen.columns);
    print_footer(listing, listing->count - shown, screen.columns);
}

static bool show(const struct top *top, const struct listing *now, const struct listing *earlier)
{
    struct rates *rates = xcalloc(now->count, sizeof(*rates));
    for (size_t i = 0; i < now->count; i++)
        rates[i] = measure(now->groups[i], earlier);
    qsort(rates, now->count, sizeof(*rates), stalled_then_busiest);
    (top->globals->json ? print_json : print_table)(rates, now);
    free(rates);
    return fflush(stdout) == 0;
}

static int watch(const struct top *top)
{
    struct listing earlier = {0};
    struct listing now = fetch(top);
    bool working = now.reply;
    if (!top->globals->json)
        screen_open();
    for (uint64_t left = top->count; working && left; left--) {
        uint64_t due = clock_now() + top->interval;
        enum screen_event event;
        while ((event = screen_wait(due)) == SCREEN_RESIZED)
            if (earlier.reply)
                show(top, &now, &earlier);
        if (event == SCREEN_QUIT)
            break;
        control_free(earlier.reply);
        earlier = now;
        now = fetch(top);
        working = now.reply && show(top, &now, &earlier);
    }
    control_free(earlier.reply);
    control_free(now.reply);
    return working ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Returns the exit status, or -1 to go on. */
static int take_options(struct top *top, int argc, char **argv)
{
    static const struct option options[] = {{"count", required_argument, NULL, 'c'},
                                            {"interval", required_argument, NULL, 'i'},
                                            {"hosts", required_argument, NULL, 'H'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "hH:", options, NULL)) != -1;) {
        if (option == 'h')
            return puts(usage) < 0;
        if (option == '?' || (option == 'H' && !host_list_add(&top->hosts, optarg)) ||
            (option == 'c' && !option_number("--count", optarg, 1, UINT32_MAX, &top->count)))
            return EXIT_USAGE;
        if (option == 'i' &&
            (!parse_duration(optarg, &top->interval) || top->interval < SECOND / 100))
            return complain(EXIT_USAGE, "--interval takes a duration from 10ms, such as 2s");
    }
    return optind < argc ? complain(EXIT_USAGE, "top does not take \"%s\"", argv[optind]) : -1;
}

int command_top(const struct globals *globals, int argc, char **argv)
{
    struct top top = {globals, .interval = SECOND, .count = isatty(STDOUT_FILENO) ? UINT64_MAX : 1};
    int status = take_options(&top, argc, argv);
    if (status < 0)
        status = watch(&top);
    host_list_fini(&top.hosts);
    return status;
}
