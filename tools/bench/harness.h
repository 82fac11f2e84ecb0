/* The one timing loop that every library is measured with.
 *
 *     PROGRAM COLLECTIVE BYTES...
 *
 * prints "BYTES MICROSECONDS WRONG" for each size, on rank 0. Elements are f32, reductions are
 * sums, input and output are separate, the root is rank 0, and BYTES is the larger buffer's size.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum collective {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    BROADCAST, /* uses `out` alone */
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
};

/* Returns the exit status. */
int harness_run(const struct library *library, int argc, char **argv);
/* Page-aligned memory from malloc. */
void *harness_heap(size_t bytes);
/* The median of the times that `batch` reports for one of `calls` calls. */
double harness_median(double (*batch)(void *context, long calls), void *context);

#ifdef __cplusplus
}
#endif
