#include <stdlib.h>
#include <string.h>

#include "proto/support/clock.h"
#include "tools/collctl/bench.h"
#include "tools/collctl/bench_gpu.h"
#include "tools/collctl/pattern.h"

#define BATCHES 9
#define BUDGET_NS 200000000
#define ITERATIONS_MAX 200000

/* One size, on this rank. The root is rank 0. */
struct trial {
    const struct bench *bench;
    int rank, size;
    size_t count, in_count, out_count;
    char *in, *out;
    size_t *counts;
    colld_call call;
};

static bool swaps(enum call_kind kind)
{
    return kind == CALL_ALL_TO_ALL || kind == CALL_ALL_TO_ALL_V;
}

static colld_status call_once(const struct trial *t)
{
    colld_group *group = t->bench->group;
    colld_type type = t->bench->type;
    colld_op op = t->bench->op;
    switch (t->bench->kind) {
    case CALL_ALL_REDUCE:
        return colld_all_reduce(group, t->in, t->out, t->count, type, op, &t->call);
    case CALL_REDUCE:
        return colld_reduce(group, t->in, t->out, t->count, type, op, 0, &t->call);
    case CALL_REDUCE_SCATTER:
        return colld_reduce_scatter(group, t->in, t->out, t->count, type, op, &t->call);
    case CALL_REDUCE_SCATTER_V:
        return colld_reduce_scatter_v(group, t->in, t->out, t->counts, type, op, &t->call);
    case CALL_ALL_GATHER:
        return colld_all_gather(group, t->in, t->out, t->count, type, &t->call);
    case CALL_ALL_GATHER_V:
        return colld_all_gather_v(group, t->in, t->out, t->counts, type, &t->call);
    case CALL_BROADCAST:
        return colld_broadcast(group, t->out, t->count, type, 0, &t->call);
    case CALL_GATHER:
        return colld_gather(group, t->in, t->out, t->count, type, 0, &t->call);
    case CALL_SCATTER:
        return colld_scatter(group, t->in, t->out, t->count, type, 0, &t->call);
    case CALL_ALL_TO_ALL:
        return colld_all_to_all(group, t->in, t->out, t->count, type, &t->call);
    case CALL_ALL_TO_ALL_V:
        return colld_all_to_all_v(group, t->in, t->counts, t->out, t->counts, type, &t->call);
    default:
        return colld_barrier(group, &t->call);
    }
}

/* Which rank's input, and which of its elements, a block of this rank's output comes from. */
static struct origin origin_of(const struct trial *t, size_t block)
{
    enum call_kind kind = t->bench->kind;
    size_t start = kind_scatters(kind) || swaps(kind) ? (size_t)t->rank * t->count : 0;
    if (kind_reduces(kind))
        return (struct origin){ORIGIN_ALL, start};
    return (struct origin){kind_gathers(kind) || swaps(kind) ? (int)block : 0, start};
}

/* A GPU's buffers are written and read by way of the mirror. */
static bool fill_buffers(const struct trial *t, const struct pattern *pattern)
{
    const struct bench *bench = t->bench;
    size_t element = type_size(bench->type);
    memset(bench->gpu ? bench->mirror : t->out, 0x5a, t->out_count * element);
    if (bench->gpu && !bench_gpu_copy(bench->gpu, t->out, bench->mirror, t->out_count * element))
        return false;
    pattern_fill(pattern, (struct origin){t->rank, 0}, bench->gpu ? bench->mirror : t->in,
                 t->in_count);
    return !bench->gpu || bench_gpu_copy(bench->gpu, t->in, bench->mirror, t->in_count * element);
}

/* Adds this rank's wrong elements. */
static colld_status check_once(const struct trial *t, uint64_t *wrong)
{
    const struct bench *bench = t->bench;
    struct pattern pattern = {bench->type, kind_reduces(bench->kind) ? bench->op : COLLD_MAX,
                              t->size};
    size_t element = type_size(bench->type);
    colld_status status = fill_buffers(t, &pattern) ? call_once(t) : COLLD_ERR_DEVICE;
    if (status || (t->rank != 0 && (bench->kind == CALL_REDUCE || bench->kind == CALL_GATHER)))
        return status;
    if (bench->gpu && !bench_gpu_copy(bench->gpu, bench->mirror, t->out, t->out_count * element))
        return COLLD_ERR_DEVICE;
    const char *out = bench->gpu ? bench->mirror : t->out;
    for (size_t at = 0; at < t->out_count; at += t->count)
        *wrong += pattern_count_wrong(&pattern, origin_of(t, at / t->count), out + at * element,
                                      t->count);
    return status;
}

/* The slowest rank's time for one call of a batch. */
static colld_status time_batch(const struct trial *t, uint64_t calls, double *seconds)
{
    colld_status status = colld_barrier(t->bench->group, NULL);
    uint64_t start = clock_now();
    for (uint64_t i = 0; !status && i < calls; i++)
        status = call_once(t);
    *seconds = (double)(clock_now() - start) / 1e9 / (double)calls;
    return status
               ? status
               : colld_all_reduce(t->bench->group, seconds, seconds, 1, COLLD_F64, COLLD_MAX, NULL);
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static colld_status time_calls(const struct trial *t, double *seconds)
{
    double batches[BATCHES];
    colld_status status = time_batch(t, 3, seconds);
    uint64_t iterations = t->bench->iterations;
    if (!iterations)
        iterations = (uint64_t)(BUDGET_NS / 1e9 / (*seconds + BUDGET_NS / 1e9 / ITERATIONS_MAX));
    for (size_t i = 0; !status && i < BATCHES; i++)
        status = time_batch(t, iterations / BATCHES + 1, &batches[i]);
    if (!status) {
        qsort(batches, BATCHES, sizeof(double), compare_doubles);
        *seconds = batches[BATCHES / 2];
    }
    return status;
}

static void lay_out(struct trial *t, uint64_t bytes)
{
    const struct bench *bench = t->bench;
    enum call_kind kind = bench->kind;
    size_t element = type_size(bench->type);
    size_t blocks = kind_gathers(kind) || kind_scatters(kind) || swaps(kind) ? (size_t)t->size : 1;
    t->count = kind == CALL_BARRIER ? 0 : bytes / element / blocks;
    t->in_count = t->count * (kind_gathers(kind) ? 1 : blocks);
    t->out_count = t->count * (kind_scatters(kind) ? 1 : blocks);
    t->in = bench->in;
    t->out = bench->out;
    if (bench->in_place || kind == CALL_BROADCAST) {
        size_t own = (size_t)t->rank * t->count * element;
        t->in = bench->out + (kind_gathers(kind) ? own : 0);
        t->out = bench->out + (kind_scatters(kind) ? own : 0);
    }
    for (int rank = 0; rank < t->size; rank++)
        t->counts[rank] = t->count;
}

static double bus_factor(enum call_kind kind, int size)
{
    if (kind == CALL_BROADCAST || kind == CALL_REDUCE)
        return 1;
    return (kind == CALL_ALL_REDUCE ? 2.0 : 1.0) * (size - 1) / size;
}

static bool trial_begin(struct trial *t, const struct bench *bench, uint64_t bytes)
{
    *t = (struct trial){.bench = bench,
                        .rank = colld_rank(bench->group),
                        .size = colld_size(bench->group),
                        .call = {.algorithm = bench->algorithm, .channels = bench->channels}};
    if (bench->gpu && bench->kind != CALL_BARRIER)
        t->call.flags = COLLD_CUDA;
    t->counts = calloc((size_t)t->size, sizeof(size_t));
    if (t->counts)
        lay_out(t, bytes);
    return t->counts;
}

static colld_status trial_end(struct trial *t, colld_status status, uint64_t *wrong)
{
    free(t->counts);
    return status ? status
                  : colld_all_reduce(t->bench->group, wrong, wrong, 1, COLLD_U64, COLLD_SUM, NULL);
}

colld_status bench_check(const struct bench *bench, uint64_t bytes, uint64_t *wrong)
{
    struct trial t;
    *wrong = 0;
    if (!trial_begin(&t, bench, bytes))
        return COLLD_ERR_LIMIT;
    return trial_end(&t, check_once(&t, wrong), wrong);
}

colld_status bench_measure(const struct bench *bench, uint64_t bytes, struct measurement *result)
{
    struct trial t;
    if (!trial_begin(&t, bench, bytes))
        return COLLD_ERR_LIMIT;
    size_t larger = t.in_count > t.out_count ? t.in_count : t.out_count;
    *result = (struct measurement){.bytes = larger * type_size(bench->type),
                                   .count = t.count,
                                   .bus_factor = bus_factor(bench->kind, t.size)};
    colld_status status = check_once(&t, &result->wrong);
    if (!status)
        status = time_calls(&t, &result->seconds);
    t.call.stats = &result->stats;
    if (!status)
        status = check_once(&t, &result->wrong);
    return trial_end(&t, status, &result->wrong);
}
