/* What each collective means, written from colld.h and apart from the planner; and random cases. */
#pragma once

#include "daemon/algo/plan.h"

/* Seeded, so that a failure repeats. */
uint64_t draw(uint64_t *state, uint64_t below);

/* One collective on all ranks. */
struct model {
    struct shape shape;
    uint32_t size;
    bool reproducible;
    uint64_t *counts; /* by rank; for all_to_all_v, each rank's in_counts and out_counts in turn */
};

/* Blocks have up to `most` elements. */
struct model model_draw(uint64_t *state, enum call_kind kind, uint32_t size, uint64_t most);
void model_fini(struct model *model);
struct call_spec model_spec(const struct model *model, uint32_t rank);

#define FROM_ALL UINT32_MAX

/* The input element that an output element comes from, or is reduced from on every rank. */
struct source {
    uint32_t rank;
    uint64_t index;
};
struct source model_source(const struct model *model, uint32_t rank, uint64_t index);

/* A rank's buffers, in elements, as parts of one allocation. */
struct buffers {
    uint64_t in_start, in_count, out_start, out_count, total;
};
/* Picks where they live, among `places`, and whether they overlap. */
struct buffers model_place(const struct model *model, uint32_t rank, uint64_t *state,
                           uint8_t places, struct party *party);

/* Up to `most` ranks on each host, shuffled. Returns each rank's host, for the caller to free. */
uint32_t *draw_hosts(uint64_t *state, uint32_t hosts, uint32_t most, uint32_t *size);
