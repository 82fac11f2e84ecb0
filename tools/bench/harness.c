#include "tools/bench/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/support/clock.h"

#define BATCHES 5
#define BATCH_NS 8e6
#define MEAN_BATCH_NS 40e6
/* Two readings of the clock that lie further apart were interrupted. */
#define GAP_NS 1000

static const char *const names[COLLECTIVES] = {"all_reduce", "reduce",    "reduce_scatter",
                                               "all_gather", "broadcast", "gather",
                                               "scatter",    "all_to_all"};

struct trial {
    const struct library *library;
    enum collective collective;
    float *in, *out;
    size_t bytes, count, in_count, out_count;
    uint64_t computing;
};

/* In nanoseconds, for the slowest rank. */
struct times {
    double call, step;
};

void harness_compute(uint64_t nanoseconds)
{
    for (uint64_t done = 0, last = clock_now(), now; done < nanoseconds; last = now) {
        now = clock_now();
        done += now - last < GAP_NS ? now - last : 0;
    }
}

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
    float *in = t->collective == ALL_REDUCE || t->collective == BROADCAST ? t->out : t->in;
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

static bool call(const struct trial *t)
{
    return t->library->call(t->collective, t->in, t->out, t->count);
}

static struct times time_batch(const struct trial *t, long steps)
{
    uint64_t calling = 0;
    t->library->maximum(0);
    uint64_t start = clock_now();
    for (long i = 0; i < steps; i++) {
        if (!t->computing) {
            call(t); /* which may take less than reading the clock twice */
            continue;
        }
        harness_compute(t->computing);
        uint64_t called = clock_now();
        call(t);
        calling += clock_now() - called;
    }
    uint64_t all = clock_now() - start;
    double call = t->library->maximum((double)(t->computing ? calling : all) / (double)steps);
    return (struct times){call, t->library->maximum((double)all / (double)steps)};
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double summarize(double values[BATCHES], bool mean)
{
    double sum = 0;
    for (size_t i = 0; i < BATCHES; i++)
        sum += values[i];
    qsort(values, BATCHES, sizeof(double), compare);
    return mean ? sum / BATCHES : values[BATCHES / 2];
}

static struct times time_steps(const struct trial *t)
{
    bool mean = getenv("BENCH_MEAN");
    double length = mean ? MEAN_BATCH_NS : BATCH_NS;
    double calls[BATCHES];
    double steps[BATCHES];
    double step;
    for (long count = 1; (step = time_batch(t, count).step) * (double)count < length / 2;)
        count *= 2; /* which also warms up */
    for (size_t i = 0; i < BATCHES; i++) {
        struct times batch = time_batch(t, (long)(length / step) + 1);
        calls[i] = batch.call;
        steps[i] = batch.step;
    }
    return (struct times){summarize(calls, mean), summarize(steps, mean)};
}

static bool measure(struct trial *t, const char *cell)
{
    enum collective collective = t->collective;
    size_t size = (size_t)t->library->size;
    bool in_blocks =
        collective == REDUCE_SCATTER || collective == SCATTER || collective == ALL_TO_ALL;
    bool out_blocks = collective == ALL_GATHER || collective == GATHER || collective == ALL_TO_ALL;
    t->count = t->bytes / sizeof(float) / (in_blocks || out_blocks ? size : 1);
    t->in_count = t->count * (in_blocks ? size : 1);
    t->out_count = t->count * (out_blocks ? size : 1);
    fill(t);
    if (!call(t))
        return true;
    double wrong = t->library->unchecked ? 0 : count_wrong(t);
    struct times times = time_steps(t);
    if (t->library->rank == 0 && wrong)
        fprintf(stderr, "%s: %.0f elements are wrong\n", cell, wrong);
    else if (t->library->rank == 0)
        printf("%s %.3f %.3f\n", cell, times.call / 1e3, times.step / 1e3);
    return !wrong;
}

static bool parse(struct trial *t, const char *cell)
{
    size_t length = strcspn(cell, ":");
    for (t->collective = 0; t->collective < COLLECTIVES; t->collective++)
        if (strlen(names[t->collective]) == length && !strncmp(cell, names[t->collective], length))
            break;
    if (t->collective == COLLECTIVES || !cell[length])
        return false;
    char *end;
    t->bytes = strtoull(cell + length + 1, &end, 10);
    if (*end != ':')
        return false;
    t->computing = strtoull(end + 1, &end, 10) * 1000;
    return !*end && t->bytes >= sizeof(float) * (t->collective > REDUCE ? t->library->size : 1);
}

int harness_run(const struct library *library, int argc, char **argv)
{
    struct trial t = {.library = library};
    size_t largest = 0;
    bool right = argc > 1;
    for (int i = 1; right && i < argc; i++) {
        right = parse(&t, argv[i]);
        largest = t.bytes > largest ? t.bytes : largest;
    }
    if (right) {
        t.in = library->allocate(largest);
        t.out = library->allocate(largest);
    }
    if (!t.in || !t.out) {
        fprintf(stderr, "Usage: %s COLLECTIVE:BYTES:COMPUTING...\n", argv[0]);
        return EXIT_FAILURE;
    }
    for (int i = 1; i < argc; i++)
        right &= parse(&t, argv[i]) && measure(&t, argv[i]);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
