#include "tools/bench/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/support/clock.h"

#define BATCHES 5
#define BATCH_SECONDS 0.01

static const char *const names[COLLECTIVES] = {"all_reduce", "reduce",    "reduce_scatter",
                                               "all_gather", "broadcast", "gather",
                                               "scatter",    "all_to_all"};

struct trial {
    const struct library *library;
    enum collective collective;
    float *in, *out;
    size_t count, in_count, out_count;
};

void *harness_heap(size_t bytes)
{
    return aligned_alloc(4096, (bytes + 4095) / 4096 * 4096);
}

static float input(int rank, size_t index)
{
    return (float)((index + (size_t)rank * 37) % 251);
}

static float expected(const struct trial *t, size_t index)
{
    enum collective collective = t->collective;
    bool own_block =
        collective == REDUCE_SCATTER || collective == SCATTER || collective == ALL_TO_ALL;
    size_t at = index % t->count + (own_block ? (size_t)t->library->rank * t->count : 0);
    if (collective > REDUCE_SCATTER)
        return input((int)(index / t->count), at);
    float sum = 0;
    for (int rank = 0; rank < t->library->size; rank++)
        sum += input(rank, at);
    return sum;
}

static void fill(const struct trial *t)
{
    float *in = t->collective == BROADCAST ? t->out : t->in;
    memset(t->out, 0xff, t->out_count * sizeof(float));
    for (size_t i = 0; i < t->in_count; i++)
        in[i] = input(t->library->rank, i);
}

/* Large outputs are sampled, at a stride that meets every position within a vector. */
static double count_wrong(const struct trial *t)
{
    double wrong = 0;
    if (t->library->rank == 0 || (t->collective != REDUCE && t->collective != GATHER))
        for (size_t i = 0; i<t->out_count; i += t->out_count> 1 << 20 ? 61 : 1)
            wrong += t->out[i] != expected(t, i);
    return t->library->maximum(wrong);
}

static double time_batch(void *context, long calls)
{
    const struct trial *t = context;
    t->library->maximum(0);
    uint64_t start = clock_now();
    for (long i = 0; i < calls; i++)
        t->library->call(t->collective, t->in, t->out, t->count);
    return t->library->maximum((double)(clock_now() - start) / 1e9 / (double)calls);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double harness_median(double (*batch)(void *context, long calls), void *context)
{
    double times[BATCHES];
    long calls = 1;
    while (batch(context, calls) * (double)calls < BATCH_SECONDS)
        calls *= 2; /* which also warms up */
    for (size_t i = 0; i < BATCHES; i++)
        times[i] = batch(context, calls);
    qsort(times, BATCHES, sizeof(double), compare);
    return times[BATCHES / 2];
}

static bool measure(struct trial *t, size_t bytes)
{
    enum collective collective = t->collective;
    size_t size = (size_t)t->library->size;
    bool in_blocks =
        collective == REDUCE_SCATTER || collective == SCATTER || collective == ALL_TO_ALL;
    bool out_blocks = collective == ALL_GATHER || collective == GATHER || collective == ALL_TO_ALL;
    t->count = bytes / sizeof(float) / (in_blocks || out_blocks ? size : 1);
    t->in_count = t->count * (in_blocks ? size : 1);
    t->out_count = t->count * (out_blocks ? size : 1);
    fill(t);
    if (!t->library->call(collective, t->in, t->out, t->count))
        return true;
    double seconds = harness_median(time_batch, t);
    double wrong = count_wrong(t);
    if (t->library->rank == 0)
        printf("%zu %.3f %.0f\n", bytes, seconds * 1e6, wrong);
    return wrong == 0;
}

int harness_run(const struct library *library, int argc, char **argv)
{
    struct trial t = {.library = library};
    size_t largest = 0;
    while (argc > 1 && t.collective < COLLECTIVES && strcmp(argv[1], names[t.collective]) != 0)
        t.collective++;
    for (int i = 2; i < argc; i++)
        largest = strtoull(argv[i], NULL, 10) > largest ? strtoull(argv[i], NULL, 10) : largest;
    if (t.collective < COLLECTIVES && largest) {
        t.in = library->allocate(largest);
        t.out = library->allocate(largest);
    }
    if (!t.in || !t.out) {
        fprintf(stderr, "Usage: %s COLLECTIVE BYTES...\n", argv[0]);
        return EXIT_FAILURE;
    }
    bool right = true;
    for (int i = 2; i < argc; i++)
        right &= measure(&t, strtoull(argv[i], NULL, 10));
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
