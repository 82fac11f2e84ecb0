/* Plans, kept so that a repeated call neither plans nor allocates. */
#pragma once

#include "daemon/exec/run.h"

/* A plan's strands are its channels', and these. */
enum { STRAND_DOWNLOAD = CHANNELS_MAX, STRAND_UPLOAD, STRANDS_MAX };

struct cached_plan {
    uint32_t references;
    struct plan *plan;
    size_t bytes; /* roughly */
    struct slice *spare_slices[STRANDS_MAX];

    /* What it was made for. */
    struct shape shape;
    enum plan_part part;
    struct choice choice;
    char *counts; /* of a `_v` call, row after row */
    uint32_t party_count;
    struct party parties[];
};

/* A reference to the plan for the run's parties. */
struct cached_plan *cached_plan_get(const struct run *run);
void cached_plan_release(struct cached_plan *cached);
void cached_plan_forget_all(struct workspace *workspace);
