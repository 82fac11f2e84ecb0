/* `collctl plan`: what a daemon would do for a call. It links the daemon's own planner, so the
 * answer cannot drift from what the daemon does. */
#pragma once

#include "daemon/algo/cost.h"
#include "daemon/config/load.h"

/* The call and the layout that it is asked about. */
struct plan_query {
    struct call_spec spec;
    uint64_t count; /* per rank */
    struct layout layout;
    struct loaded_config settings;
    bool wants_help;
};

struct link_load {
    uint32_t from, to;
    uint64_t bytes;
};

struct plan_report {
    struct choice choice;
    uint32_t ring_count;
    uint32_t *rings; /* every rank, for one channel after another */
    size_t link_count;
    struct link_load *links;
    uint64_t busiest; /* the most bytes that one host sends */
    uint32_t estimate_count;
    struct choice estimates[ALGORITHM_END];
};

/* plan_options.c */
/* `argv[0]` is the collective. plan_query_fini() is due whatever the outcome. */
bool plan_query_init(struct plan_query *query, int argc, char **argv, struct text *why);
void plan_query_fini(struct plan_query *query);
void plan_query_print_help(FILE *out);

/* plan_print.c; for people, long lists are cut short. */
void plan_report_print(const struct plan_report *answer, const struct plan_query *query);
void plan_report_print_json(const struct plan_report *answer, const struct plan_query *query);
