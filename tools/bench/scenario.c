/* What the harness's tight loop cannot show.
 *
 *     scenario idle                       an 8-byte all-reduce after 10 ms of idleness
 *     scenario loop BYTES WEIGHT SECONDS  all-reduces for that long, in a group of that weight
 *     scenario stall                      the last rank stops itself within a staged 256 MiB call
 *     scenario overlap                    what an asynchronous 16 MiB call adds to computing
 *
 * Rank 0 prints "LABEL MEDIAN_MICROSECONDS CALLS", where the label is the size or the weight.
 * For overlap it is 0 for the call alone and 1 for what it adds. BENCH_HEAP is as for with_colld.
 */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "colld.h"
#include "proto/support/clock.h"
#include "tools/bench/harness.h"

#define IDLE_NS UINT64_C(10000000)
#define IDLE_CALLS 101
#define OVERLAP_BYTES (16U << 20)
#define OVERLAP_CALLS 31
#define CALLS_MAX 1000000
#define STALL_BYTES ((size_t)256 << 20)

static uint64_t times[CALLS_MAX];

static void check(colld_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", colld_last_error());
        exit(EXIT_FAILURE);
    }
}

static uint64_t latest(colld_group *group, uint64_t time)
{
    check(colld_all_reduce(group, &time, &time, 1, COLLD_U64, COLLD_MAX, NULL));
    return time;
}

/* Each is timed from the last rank's start to the last one's end. */
static size_t call_after_idling(colld_group *group)
{
    for (size_t i = 0; i < IDLE_CALLS; i++) {
        uint64_t wake = latest(group, clock_now()) + IDLE_NS;
        struct timespec until = {(time_t)(wake / 1000000000), (long)(wake % 1000000000)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
        uint64_t start = latest(group, clock_now());
        times[i] = latest(group, clock_now()) - start;
    }
    return IDLE_CALLS;
}

static size_t call_for(colld_client *client, colld_group *group, size_t bytes, uint64_t seconds)
{
    float *data;
    check(colld_alloc(client, COLLD_HOST, bytes, (void **)&data));
    uint64_t end = latest(group, clock_now()) + seconds * 1000000000;
    size_t calls = 0;
    for (bool over = false; !over && calls < CALLS_MAX; calls++) {
        uint64_t start = clock_now();
        data[0] = (float)(start >= end);
        check(
            colld_all_reduce(group, data, data, bytes / sizeof(float), COLLD_F32, COLLD_SUM, NULL));
        times[calls] = clock_now() - start;
        over = data[0] > 0;
    }
    return calls;
}

static void stop_here(int signal)
{
    (void)signal;
    raise(SIGSTOP);
}

static void stall(colld_group *group)
{
    char *data =
        mmap(NULL, STALL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        exit(EXIT_FAILURE);
    if (colld_rank(group) == colld_size(group) - 1) {
        signal(SIGSEGV, stop_here);
        mprotect(data + STALL_BYTES / 4, 1, PROT_NONE);
    }
    check(colld_all_reduce(group, data, data, STALL_BYTES, COLLD_U8, COLLD_MAX, NULL));
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static uint64_t median(uint64_t *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare);
    return values[count / 2];
}

static void report(colld_group *group, const char *label, uint64_t *values, size_t calls)
{
    if (colld_rank(group) == 0)
        printf("%s %.3f %zu\n", label, (double)median(values, calls) / 1e3, calls);
}

/* What a call adds to the computing. That includes submitting, and any wait afterwards. */
static uint64_t added_by_call(colld_group *group, float *data, uint64_t beside)
{
    colld_request *request;
    latest(group, 0);
    uint64_t start = clock_now();
    check(colld_all_reduce(group, data, data, OVERLAP_BYTES / sizeof(float), COLLD_F32, COLLD_SUM,
                           &(colld_call){.request = &request}));
    harness_compute(beside);
    check(colld_wait(request, -1));
    uint64_t added = latest(group, clock_now() - start - beside);
    colld_release(request);
    return added;
}

/* The two kinds take turns. Both follow as much computing, so they find the caches alike. */
static void overlap(colld_client *client, colld_group *group)
{
    void *heap = getenv("BENCH_HEAP") ? harness_heap(OVERLAP_BYTES) : NULL;
    void *data = heap;
    if (!heap)
        check(colld_alloc(client, COLLD_HOST, OVERLAP_BYTES, &data));
    memset(data, 0, OVERLAP_BYTES);
    for (size_t i = 0; i < OVERLAP_CALLS; i++)
        times[i] = added_by_call(group, data, 0);
    uint64_t computing = 3 * median(times, OVERLAP_CALLS);
    uint64_t *beside = times + OVERLAP_CALLS;
    for (size_t i = 0; i < OVERLAP_CALLS; i++) {
        times[i] = added_by_call(group, data, 0);
        harness_compute(computing);
        beside[i] = added_by_call(group, data, computing);
    }
    report(group, "0", times, OVERLAP_CALLS);
    report(group, "1", beside, OVERLAP_CALLS);
    free(heap);
}

int main(int argc, char **argv)
{
    bool loops = argc == 5 && strcmp(argv[1], "loop") == 0;
    const char *name = argc == 2 ? argv[1] : "";
    colld_client *client;
    colld_group *group;
    colld_join_options options = {.weight = loops ? (int)strtol(argv[3], NULL, 10) : 0};
    check(colld_connect(NULL, &client));
    check(colld_join_env(client, &options, &group));
    if (loops)
        report(group, argv[3], times,
               call_for(client, group, strtoull(argv[2], NULL, 10), strtoull(argv[4], NULL, 10)));
    else if (strcmp(name, "idle") == 0)
        report(group, "8", times, call_after_idling(group));
    else if (strcmp(name, "overlap") == 0)
        overlap(client, group);
    else if (strcmp(name, "stall") == 0)
        stall(group); /* which it does not outlive */
    else
        return EXIT_FAILURE;
    colld_disconnect(client);
    return EXIT_SUCCESS;
}
