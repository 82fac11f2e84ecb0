/* One chunk's trip through a strand. run.c admits slices, and slice.c carries out their steps. */
#pragma once

#include "daemon/exec/run.h"

struct slice {
    struct slice *next_spare;
    struct run *run;
    const struct plan *plan; /* the run's, or its download or upload */
    const struct strand *strand;
    struct lane *lane;   /* NULL if it needed no admission */
    struct batch *batch; /* NULL if the run has none */
    uint32_t channel, turn;
    bool last; /* no GPU gets any more of the run */
    uint64_t index;
    void (*ended)(struct slice *slice);

    uint32_t unfinished;
    uint32_t ready_head, ready_tail;
    uint32_t *ready; /* steps that wait for nothing more */
    uint32_t *waits; /* by step */
    char **registers;
    uint8_t *slots; /* by register */
    struct job_operand *operands;

    /* On GPUs. */
    struct chain chain;
    struct pass *passes;
    struct stream_word *words;
};

/* One allocation, which free() releases. */
struct slice *slice_new(const struct plan *plan, const struct strand *strand, uint32_t party_count);
/* Needs the registers set. Calls `ended` after the last step, perhaps at once. */
void slice_start(struct slice *slice, void (*ended)(struct slice *slice));

/* The first party that is on a GPU. There must be one. */
static inline const struct run_party *run_gpu_party(const struct run *run)
{
    const struct run_party *party = run->parties;
    while (party->party.place == PLACE_HOST)
        party++;
    return party;
}

static inline void run_fail(struct run *run, struct run_error error)
{
    if (run->failed)
        return;
    run->failed = true;
    run->workspace->failed(run->workspace, error);
}
