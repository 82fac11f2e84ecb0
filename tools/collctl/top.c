/* Rates for each group, from the difference between two listings. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/diagnosis.pb-c.h"
#include "proto/support/units.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"

#define CLEAR_SCREEN "\033[H\033[J"
#define SPARE_LINES 3

typedef Colld__V1__Group Group;
typedef Colld__V1__GroupsReply Listing;

static const char usage[] =
    "Usage: collctl top [--interval TIME] [--count N] [--json]\n\n"
    "Shows the groups on this host, the busiest first. The rates are sums over this host's ranks,\n"
    "for the calls that ended in the interval. WAITING is the share of those calls' time that "
    "went\n"
    "into waiting for other ranks. A stuck group has no rates, and a growing OLDEST.\n"
    "  --interval TIME   between two updates (default 1s)\n"
    "  --count N         stops after N updates (default: never on a terminal, otherwise 1)\n"
    "  --json            prints each update as one line";

struct rates {
    const Group *group;
    double calls, bytes;
    double waiting; /* negative if no call has ended */
};

static int by_id(const void *a, const void *b)
{
    return strcmp((*(Group *const *)a)->id, (*(Group *const *)b)->id);
}

static int busiest_first(const void *a, const void *b)
{
    const struct rates *left = a;
    const struct rates *right = b;
    if (left->bytes != right->bytes)
        return left->bytes < right->bytes ? 1 : -1;
    if (left->calls != right->calls)
        return left->calls < right->calls ? 1 : -1;
    return by_id(&left->group, &right->group);
}

/* Sorted by id. */
static Listing *fetch(const struct globals *globals)
{
    Colld__V1__GroupsRequest request = COLLD__V1__GROUPS_REQUEST__INIT;
    Listing *listing = control_call(globals, "Groups", &request);
    if (listing && listing->n_groups)
        qsort(listing->groups, listing->n_groups, sizeof(Group *), by_id);
    return listing;
}

/* A group that is new is measured from its start. */
static struct rates measure(const Group *now, const Listing *earlier)
{
    static const Group at_start = COLLD__V1__GROUP__INIT;
    Group *const *found = earlier->n_groups ? bsearch(&now, earlier->groups, earlier->n_groups,
                                                      sizeof(Group *), by_id)
                                            : NULL;
    const Group *then = found ? *found : &at_start;
    double seconds = (double)(now->age_ms > then->age_ms ? now->age_ms - then->age_ms : 1) / 1000;
    double waited = (double)(now->wait_ns - then->wait_ns);
    double spent = waited + (double)(now->run_ns - then->run_ns);
    return (struct rates){now, (double)(now->calls - then->calls) / seconds,
                          (double)(now->bytes - then->bytes) / seconds,
                          spent > 0 ? waited / spent : -1};
}

static void print_json(const struct rates *rates, size_t count)
{
    json_t *groups = json_array();
    for (const struct rates *row = rates; row < rates + count; row++) {
        const Group *group = row->group;
        json_array_append_new(
            groups,
            json_pack("{ss ss sI ss sI sf sf so sI sI}", "id", group->id, "name", group->name,
                      "uid", (json_int_t)group->uid, "state", group_state_name(group->state),
                      "size", (json_int_t)group->size, "calls_per_second", row->calls,
                      "bytes_per_second", row->bytes, "waiting",
                      row->waiting < 0 ? json_null() : json_real(row->waiting), "in_flight",
                      (json_int_t)group->in_flight, "oldest_ms", (json_int_t)group->oldest_ms));
    }
    json_print(json_pack("{so}", "groups", groups), JSON_REAL_PRECISION(6));
}

static void print_table(const struct rates *rates, size_t count)
{
    struct winsize screen;
    size_t shown = count;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0) {
        fputs(CLEAR_SCREEN, stdout);
        if (screen.ws_row > SPARE_LINES && count + SPARE_LINES > screen.ws_row)
            shown = (size_t)screen.ws_row - SPARE_LINES;
    }
    struct table table =
        table_new((const char *[]){"NAME", "UID", "STATE", "SIZE", "CALLS/S", "BYTES/S", "WAITING",
                                   "IN FLIGHT", "OLDEST", NULL});
    for (const struct rates *row = rates; row < rates + shown; row++) {
        table_add(&table, "%s", row->group->name);
        table_add(&table, "%u", row->group->uid);
        table_add(&table, "%s", group_state_name(row->group->state));
        table_add(&table, "%u", row->group->size);
        table_add(&table, "%.*f", row->calls < 10, row->calls);
        table_add_bytes(&table, (uint64_t)row->bytes);
        if (row->waiting < 0)
            table_add(&table, "-");
        else
            table_add(&table, "%.0f%%", 100 * row->waiting);
        table_add(&table, "%u", row->group->in_flight);
        table_add_duration(&table, row->group->oldest_ms * 1000000);
    }
    table_print(&table);
    if (shown < count)
        printf("and %zu more\n", count - shown);
}

static bool show(const struct globals *globals, const Listing *now, const Listing *earlier)
{
    struct rates *rates = xcalloc(now->n_groups, sizeof(*rates));
    for (size_t i = 0; i < now->n_groups; i++)
        rates[i] = measure(now->groups[i], earlier);
    qsort(rates, now->n_groups, sizeof(*rates), busiest_first);
    (globals->json ? print_json : print_table)(rates, now->n_groups);
    free(rates);
    return fflush(stdout) == 0;
}

static int watch(const struct globals *globals, uint64_t interval, uint64_t count)
{
    Listing *earlier = fetch(globals);
    bool working = earlier;
    while (working && count--) {
        nanosleep(&(struct timespec){(time_t)(interval / SECOND), (long)(interval % SECOND)}, NULL);
        Listing *now = fetch(globals);
        working = now && show(globals, now, earlier);
        control_free(earlier);
        earlier = now;
    }
    if (earlier)
        control_free(earlier);
    return working ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_top(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"count", required_argument, NULL, 'c'},
                                            {"interval", required_argument, NULL, 'i'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    uint64_t interval = SECOND;
    uint64_t count = isatty(STDOUT_FILENO) ? UINT64_MAX : 1;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h')
            return puts(usage) < 0;
        if (option == '?' ||
            (option == 'c' && !option_number("--count", optarg, 1, UINT32_MAX, &count)))
            return EXIT_USAGE;
        if (option == 'i' && (!parse_duration(optarg, &interval) || interval < SECOND / 100))
            return complain(EXIT_USAGE, "--interval takes a duration from 10ms, such as 2s");
    }
    if (optind < argc)
        return complain(EXIT_USAGE, "top does not take \"%s\"", argv[optind]);
    return watch(globals, interval, count);
}
