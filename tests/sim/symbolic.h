/* Runs every host's plan on symbols in place of numbers, with the steps in a random order that
 * their dependencies allow, and a send completing only together with its receive. */
#pragma once

#include "tests/sim/model.h"

struct symbolic_case {
    const struct model *model;
    const struct layout *layout;
    enum algorithm algorithm; /* not doubling, whose messages are the agreement's */
    uint32_t channels;
    uint8_t places;
    uint64_t seed;
    void (*tamper)(struct plan *plan); /* optional: spoils host 0's plan */
    bool gpus_only;
    uint32_t protocol;
    uint32_t chunk_bytes;     /* optional; it bounds packing, but a step still runs as one slice */
    uint32_t gpu_chunk_bytes; /* optional; between hosts, one batch must hold the call */
};

/* Returns NULL, or what is wrong. Sets `*busiest` to the most elements that a host sends. */
const char *symbolic_check(const struct symbolic_case *test, uint64_t *busiest);
