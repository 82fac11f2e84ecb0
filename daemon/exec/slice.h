/* One chunk's trip through a strand. run.c admits slices, and slice.c carries out their steps. */
#pragma once

#include "daemon/exec/run.h"

struct slice {
    struct slice *next_spare;
    struct run *run;
    const struct strand *strand;
    struct lane *lane; /* NULL if it needed no admission */
    uint32_t channel, turn;
    uint64_t index;
    void (*ended)(struct slice *slice);

    uint32_t unfinished;
    uint32_t ready_head, ready_tail;
    uint32_t *ready; /* steps that wait for nothing more */
    uint32_t *waits; /* by step */
    char **registers;
    uint8_t *slots; /* by register */
    struct job_operand *operands;
};

/* One allocation, which free() releases. */
struct slice *slice_new(const struct strand *strand);
/* Needs the registers set. Calls `ended` after the last step, perhaps at once. */
void slice_start(struct slice *slice, void (*ended)(struct slice *slice));

static inline void run_fail(struct run *run, struct run_error error)
{
    if (run->failed)
        return;
    run->failed = true;
    run->workspace->failed(run->workspace, error);
}
