/* Results and speed, by the benchmark's own checks and timer. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

#include "proto/nccl_front.h"
#include "proto/support/clock.h"
#include "tools/collctl/bench_gpu.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/selftest/checks.h"

#define SMALL_COUNT 1003
#define LARGE_BYTES ((8U << 20) + 52)
#define COPIES 20
/* After a call this slow, the next size would take too long. */
#define SLOW_SECONDS 0.02

static bool fail(const struct bench *bench, const char *why)
{
    static const char *const memories[] = {"colld_alloc", "staged", "registered"};
    return complain(false, "%s of %s (%s, %s memory, algorithm %s): %s", kind_name(bench->kind),
                    type_name(bench->type), op_name(bench->op), memories[bench->memory],
                    bench->algorithm ? bench->algorithm : "auto", why);
}

static bool is_exact(const struct bench *bench, uint64_t bytes, int *calls)
{
    uint64_t wrong;
    ++*calls;
    if (bench_check(bench, bytes, &wrong))
        return fail(bench, bench_error(bench));
    return !wrong || fail(bench, "wrong results");
}

static bool each_collective(struct bench bench, uint64_t bytes, int *calls)
{
    for (bench.kind = CALL_ALL_REDUCE; bench.kind <= CALL_ALL_TO_ALL_V; bench.kind++)
        if (!is_exact(&bench, bytes, calls))
            return false;
    return true;
}

static bool each_type(struct bench bench, int *calls)
{
    for (bench.type = COLLD_BOOL; bench.type <= COLLD_F64; bench.type++) {
        uint64_t bytes = (uint64_t)SMALL_COUNT * type_size(bench.type) * colld_size(bench.group);
        bench.op = COLLD_SUM;
        if (!each_collective(bench, bytes, calls))
            return false;
        while (++bench.op <= (type_is_float(bench.type) ? COLLD_AVG : COLLD_BXOR))
            if (!(bench.type == COLLD_BOOL && bench.op == COLLD_AVG) &&
                !is_exact(&bench, bytes, calls))
                return false;
    }
    return true;
}

/* In bf16, whose partial results are wider than its elements. */
static bool each_algorithm(struct bench bench, uint64_t bytes, int *calls)
{
    bench.type = COLLD_BF16;
    bench.in_place = true;
    for (unsigned algorithm = ALGORITHM_DIRECT; algorithm <= ALGORITHM_TREE; algorithm++) {
        bench.algorithm = algorithm_name(algorithm);
        if (!is_exact(&bench, bytes, calls))
            return false;
    }
    return true;
}

bool check_values(struct bench *bench, bool quick)
{
    uint64_t bytes = quick ? LARGE_BYTES / 32 : LARGE_BYTES;
    int calls = 0;
    if (!each_type(*bench, &calls))
        return false;
    for (enum bench_memory memory = BENCH_SHARED; memory <= BENCH_REGISTERED; memory++)
        if (!bench_use_memory(bench, memory) || !each_collective(*bench, bytes, &calls) ||
            !each_algorithm(*bench, bytes, &calls))
            return false;
    if (colld_rank(bench->group) == 0)
        printf("  %d calls on %d ranks\n", calls, colld_size(bench->group));
    return true;
}

const char *nccl_obstacle(void)
{
#ifdef COLLD_NCCL
    void *library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return "libnccl.so.2 does not load";
    return dlsym(library, NCCL_FRONT_MARK) ? "libnccl.so.2 is colld's own" : NULL;
#else
    return "this build has no NCCL engine";
#endif
}

bool check_nccl(struct bench *bench, bool quick)
{
    static const enum call_kind kinds[] = {CALL_REDUCE, CALL_BROADCAST, CALL_ALL_GATHER,
                                           CALL_REDUCE_SCATTER, CALL_ALL_REDUCE};
    uint64_t bytes = quick ? 64 << 10 : 1 << 20;
    int calls = 0, size = colld_size(bench->group);
    bench->algorithm = algorithm_name(ALGORITHM_NCCL);
    for (int floats = 0; floats < 2; floats++) {
        bench->type = floats ? COLLD_F32 : COLLD_I32;
        bench->op = COLLD_SUM;
        for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
            bench->kind = kinds[i];
            if (!is_exact(bench, bytes, &calls))
                return false;
        }
        /* NCCL scales floats before it adds them, which is exact only by a power of two. */
        bench->op = COLLD_AVG;
        if (!(floats && size & (size - 1)) && !is_exact(bench, bytes, &calls))
            return false;
    }
    if (colld_rank(bench->group) == 0)
        printf("  %d calls on %d ranks\n", calls, size);
    return true;
}

/* Each is waited for, as a blocking call is. The first warms up. */
static bool time_copy(const struct bench *bench, uint64_t bytes, double *seconds)
{
    uint64_t start = 0;
    for (int i = 0; i <= COPIES; i++) {
        if (!bench_gpu_copy(bench->gpu, bench->out, bench->in, bytes) ||
            !GPU_CALL(bench->gpu, StreamSynchronize, NULL))
            return false;
        start = i ? start : clock_now();
    }
    *seconds = (double)(clock_now() - start) / 1e9 / COPIES;
    return true;
}

bool check_speed(struct bench *bench, bool quick)
{
    bool prints = colld_rank(bench->group) == 0;
    int gpus = 0;
    bench->gpu->cuda->DeviceGetCount(&gpus);
    /* On one GPU, N ranks read and write N times as much as a copy does. */
    double copies = gpus == 1 ? colld_size(bench->group) : 0;
    bench->iterations = quick;
    if (prints)
        printf("  %10s %12s %12s %12s %12s%s\n", "bytes", "time (us)", "algbw (GB/s)", "copy (us)",
               "copy (GB/s)", copies ? "  of its traffic" : "");
    for (uint64_t bytes = 8; bytes <= bench->max_bytes; bytes *= 16) {
        struct measurement row;
        double copy = 0;
        if (bench_measure(bench, bytes, &row) || (prints && !time_copy(bench, bytes, &copy)))
            return fail(bench, bench_error(bench));
        if (row.wrong)
            return fail(bench, "wrong results");
        if (prints)
            printf("  %10" PRIu64 " %12.1f %12.2f %12.1f %12.2f", bytes, row.seconds * 1e6,
                   (double)bytes / row.seconds / 1e9, copy * 1e6, (double)bytes / copy / 1e9);
        if (prints && copies)
            printf(" %14.0f%%", 100 * copies * copy / row.seconds);
        if (prints)
            putchar('\n');
        if (row.seconds > SLOW_SECONDS)
            break;
    }
    return true;
}
