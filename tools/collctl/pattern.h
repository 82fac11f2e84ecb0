/* Test data whose reduction is known, and exact in every type and in any order. It differs by rank
 * and by index, and repeats only after a prime number of elements. */
#pragma once

#include "colld.h"

struct pattern {
    colld_type type;
    colld_op op;
    int size;
};

#define ORIGIN_ALL (-1)

/* Elements of one rank's input, or of the reduction of all, from index `start` on. */
struct origin {
    int rank;
    size_t start;
};

void pattern_fill(const struct pattern *pattern, struct origin origin, void *buffer, size_t count);
uint64_t pattern_count_wrong(const struct pattern *pattern, struct origin origin,
                             const void *buffer, size_t count);
