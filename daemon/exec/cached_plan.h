/* Plans, kept so that a repeated call neither plans nor allocates. */
#ifndef EXEC_CACHED_PLAN_H
#define EXEC_CACHED_PLAN_H

#include "daemon/algo/cost.h"
#include "daemon/algo/plan.h"
#include "daemon/core/member.h"

#define PROGRAM_CACHE_SIZE 64

struct program {
    uint32_t references;
    struct plan *plan;
    struct slice *spare_slices[CHANNELS_MAX]; /* the executor's, by strand */

    /* What it was made for. */
    struct shape shape;
    enum plan_part part;
    struct choice choice;
    uint32_t party_count;
    struct party parties[];
};

struct program_cache {
    struct program *programs[PROGRAM_CACHE_SIZE];
};

/* A reference to the plan for these calls. `shape` stands for theirs. */
struct program *program_get(struct call *const *calls, uint32_t count, const struct shape *shape,
                            enum plan_part part, struct choice choice);
void program_release(struct program *program);
void program_cache_fini(struct program_cache *cache);

#endif
