/* collctl bench: bench.c reads the options and prints, bench_case.c runs and checks one size. */
#ifndef COLLCTL_BENCH_H
#define COLLCTL_BENCH_H

#include "colld.h"
#include "proto/shape.h"

struct bench {
    enum call_kind kind;
    colld_type type;
    colld_op op;
    const char *algorithm;
    int channels;
    bool heap, in_place, reproducible;
    uint64_t min_bytes, max_bytes, factor;
    uint64_t iterations; /* zero: as many as fit in a fifth of a second */

    colld_client *client;
    colld_group *group;
    char *in, *out; /* of max_bytes each */
};

struct measurement {
    uint64_t bytes, count; /* of the larger buffer, and per rank, as nccl-tests has them */
    double seconds;        /* a call: the median over batches, on the slowest rank */
    double bus_factor;
    uint64_t wrong; /* elements, over all ranks */
    colld_stats stats;
};

colld_status bench_measure(const struct bench *bench, uint64_t bytes, struct measurement *result);

#endif
