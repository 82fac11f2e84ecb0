/* collctl bench: bench.c reads the options and prints, bench_rank.c sets up a rank and its buffers,
 * and bench_case.c runs and checks one size. */
#pragma once

#include "colld.h"
#include "proto/shape.h"

/* From colld_alloc; from malloc or cuMemAlloc; or from cuMemAlloc and registered. */
enum bench_memory { BENCH_SHARED, BENCH_HEAP, BENCH_REGISTERED };

struct bench {
    enum call_kind kind;
    colld_type type;
    colld_op op;
    const char *algorithm;
    int channels;
    enum bench_memory memory;
    bool cuda, in_place, reproducible;
    uint64_t min_bytes, max_bytes, factor;
    uint64_t iterations; /* zero: as many as fit in a fifth of a second */

    colld_client *client;
    colld_group *group;
    struct bench_gpu *gpu;
    char *in, *out; /* of max_bytes each */
    char *mirror;   /* as much host memory, if those are on a GPU */
};

struct measurement {
    uint64_t bytes, count; /* of the larger buffer, and per rank, as nccl-tests has them */
    double seconds;        /* a call: the median over batches, on the slowest rank */
    double bus_factor;
    uint64_t wrong; /* elements, over all ranks */
    colld_stats stats;
};

/* These two complain on failure, and bench_close() is due either way. */
bool bench_open(struct bench *bench, const char *socket);
bool bench_use_memory(struct bench *bench, enum bench_memory memory);
void bench_close(struct bench *bench);
/* Why a function below has failed. */
const char *bench_error(const struct bench *bench);

/* One call. `wrong` counts elements over all ranks. */
colld_status bench_check(const struct bench *bench, uint64_t bytes, uint64_t *wrong);
colld_status bench_measure(const struct bench *bench, uint64_t bytes, struct measurement *result);
