/* What `colld plan` has found, for people and as JSON. */
#ifndef TOOLS_COLLCTL_PLAN_PRINT_H
#define TOOLS_COLLCTL_PLAN_PRINT_H

#include "daemon/algo/cost.h"
#include "tools/collctl/plan_options.h"

struct load {
    uint32_t from, to;
    uint64_t bytes;
};

struct answer {
    struct choice choice;
    uint32_t ring_count;
    uint32_t *rings; /* every rank, for one channel after another */
    size_t link_count;
    struct load *links;
    uint64_t busiest; /* the most bytes that one host sends */
    uint32_t estimate_count;
    struct choice estimates[ALGORITHM_END];
};

/* Long lists are cut short. */
void answer_print(const struct answer *answer, const struct question *question);
void answer_print_json(const struct answer *answer, const struct question *question);

#endif
