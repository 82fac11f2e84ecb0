/* The one timing loop that every library is measured with.
 *
 *     PROGRAM COLLECTIVE:BYTES:COMPUTING...
 *
 * A step is COMPUTING microseconds of computing and then one call. For each argument, rank 0 prints
 * it and the microseconds of a call and of a step. Elements are f32, reductions are sums, the root
 * is rank 0, and BYTES is the larger buffer's size. An all-reduce is in place.
 *
 * A time is the median of five batches. With BENCH_MEAN set it is the mean of five longer ones,
 * which counts rare long stalls in full. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum collective {
    ALL_REDUCE, /* uses `out` alone */
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    BROADCAST, /* likewise */
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    COLLECTIVES
};

struct library {
    int rank, size;
    void *(*allocate)(size_t bytes);
    /* `count` is per rank. Returns false if the library lacks the collective. */
    bool (*call)(enum collective collective, float *in, float *out, size_t count);
    double (*maximum)(double value); /* over all ranks */
    bool unchecked;                  /* it only moves the bytes */
};

/* Returns the exit status. */
int harness_run(const struct library *library, int argc, char **argv);
/* Page-aligned memory from malloc. */
void *harness_heap(size_t bytes);
/* Keeps a core busy for that long. Time that others take from it meanwhile does not count. */
void harness_compute(uint64_t nanoseconds);

#ifdef __cplusplus
}
#endif
