/* How much the daemon asks of the GPUs for one call, by the driver's own count. */
#include <limits.h>
#include <stdlib.h>

#include "proto/support/clock.h"
#include "tests/gpu/rig.h"

#define MIB ((size_t)1 << 20)

struct counts {
    uint64_t launches[EMULATOR_GPUS_MAX], copies[EMULATOR_GPUS_MAX];
};

static struct emulator_process *daemon_of(const struct rank *rank)
{
    return emulator_process(emulator, rank->cluster->daemons[rank->daemon].pid);
}

static void add_counts(struct counts *counts, const struct emulator_process *daemon, int sign)
{
    for (int i = 0; i < daemon->stream_count; i++) {
        const struct emulator_stream *stream = &daemon->streams[i];
        counts->launches[stream->gpu] += (uint64_t)sign * stream->launches;
        counts->copies[stream->gpu] +=
            (uint64_t)sign * (stream->copies + stream->uploads + stream->downloads);
    }
}

/* Each rank's daemon and GPU. `bytes` is the size of a rank's larger buffer. */
struct counted {
    const char *daemons, *gpus;
    enum call_kind kind;
    colld_type type;
    size_t bytes;
    uint64_t most_launches, most_copies; /* on one GPU; within a host, exactly so many launches */
    const struct test_memory *memory;
};

static colld_status call_once(const struct rank *rank, const struct counted *counted, char *buffer)
{
    size_t count = counted->bytes / type_size(counted->type);
    size_t block = count / (size_t)rank->size;
    char *own = buffer + (size_t)rank->rank * block * type_size(counted->type);
    colld_call call = on_stream(NULL);
    switch (counted->kind) {
    case CALL_ALL_REDUCE:
        return colld_all_reduce(rank->group, buffer, buffer, count, counted->type, COLLD_SUM,
                                &call);
    case CALL_REDUCE_SCATTER:
        return colld_reduce_scatter(rank->group, buffer, own, block, counted->type, COLLD_SUM,
                                    &call);
    case CALL_ALL_GATHER:
        return colld_all_gather(rank->group, own, buffer, block, counted->type, &call);
    default:
        return colld_broadcast(rank->group, buffer, count, counted->type, 0, &call);
    }
}

static void count_one_call(struct rank *rank)
{
    const struct counted *counted = rank->argument;
    const struct test_memory *memory = counted->memory ? counted->memory : &daemon_gpu_memory;
    int gpu = counted->gpus[rank->rank] - '0';
    struct counts counts = {0};
    rig_open(rank, gpu);
    char *buffer = memory->alloc(rank, counted->bytes);
    EXPECT_OK(colld_barrier(rank->group, NULL));
    add_counts(&counts, daemon_of(rank), -1);
    EXPECT_OK(call_once(rank, counted, buffer));
    EXPECT_OK(colld_barrier(rank->group, NULL));
    add_counts(&counts, daemon_of(rank), 1);
    unsigned long launches = counts.launches[gpu];
    unsigned long copies = counts.copies[gpu];
    bool fits = strchr(counted->daemons, '1')
                    ? launches + copies > 0 && launches + copies <= counted->most_copies
                    : launches == counted->most_launches && copies <= counted->most_copies;
    EXPECT_MSG(fits, "GPU %d had %lu launches and %lu copies", gpu, launches, copies);
    memory->free(buffer);
    rig_close(rank);
}

static void run_counted(const struct counted *counted)
{
    setenv("EMULATOR_DRY", "1", 1);
    setenv("EMULATOR_GPUS", "8", 1);
    run_job("--chunk-size 256K", (struct job_spec){.layout = counted->daemons,
                                                   .run = count_one_call,
                                                   .argument = (void *)counted});
}

static const struct counted within_a_host[] = {
    {"00", "00", CALL_ALL_REDUCE, COLLD_F32, 128 * MIB, 1},
    {"0000000", "0124567", CALL_ALL_REDUCE, COLLD_F32, 4096, 1},
    {"0000000", "0124567", CALL_ALL_REDUCE, COLLD_BF16, 128 * MIB, 1},
    {"000", "012", CALL_ALL_REDUCE, COLLD_F32, 128 * MIB, 1, 0, &registered_memory},
    {"0000", "0124", CALL_REDUCE_SCATTER, COLLD_F32, 128 * MIB, 1},
    {"0000", "0101", CALL_REDUCE_SCATTER, COLLD_BF16, 128 * MIB, 1},
    {"0000", "0124", CALL_ALL_GATHER, COLLD_F32, 128 * MIB, 0, 3},
    {"0000", "0124", CALL_BROADCAST, COLLD_F32, 128 * MIB, 0, 3}};

START_TEST(peers_reduce_in_one_launch_each_and_copy_without_kernels)
{
    run_counted(&within_a_host[_i]);
}
END_TEST

static const struct counted between_hosts[] = {
    {"01", "01", CALL_ALL_REDUCE, COLLD_F32, 128 * MIB, 0, 32},
    {"000111", "000123", CALL_ALL_REDUCE, COLLD_BF16, 128 * MIB, 0, 48},
    {"0011", "0145", CALL_REDUCE_SCATTER, COLLD_F32, 128 * MIB, 0, 16},
    {"0011", "0145", CALL_ALL_GATHER, COLLD_F32, 128 * MIB, 0, 24}};

START_TEST(between_hosts_a_gpu_gets_few_steps)
{
    run_counted(&between_hosts[_i]);
}
END_TEST

#define COUNT 50000

static const struct {
    const char *gpus, *algorithm;
    int channels;
} chained[] = {{"012"}, {"00"}, {"012", "ring", 3}, {"123"}};

/* The daemon's CPU is never told that anything has ended, and yet the stream gets the result. */
static void sum_unobserved(struct rank *rank)
{
    int variant = shared_state_of(rank)->variant;
    colld_request *request;
    rig_open(rank, chained[variant].gpus[rank->rank] - '0');
    const struct test_memory *memory = rank->rank % 2 ? &registered_memory : &daemon_gpu_memory;
    EXPECT_OK(sum_on_gpu(rank, memory, 100)); /* which has the slots pinned */
    void *buffer = numbers_new(rank, memory, COUNT);
    meet(rank);
    if (rank->rank == 0)
        emulator_fail(daemon_of(rank), "cuEventQuery", 0, INT_MAX, CUDA_ERROR_NOT_READY);
    colld_call call = on_stream(&request);
    call.algorithm = chained[variant].algorithm;
    call.channels = chained[variant].channels;
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    int32_t *sums = xcalloc(COUNT, sizeof(int32_t));
    memory->download(sums, buffer, COUNT * sizeof(int32_t));
    numbers_expect_sums(sums, COUNT, rank->size);
    free(sums);
    arrive(rank);
    AWAIT(shared_state_of(rank)->arrivals == 2 * rank->size);
    daemon_of(rank)->fail_times = 0;
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    memory->free(buffer);
    rig_close(rank);
}

START_TEST(no_step_within_a_host_waits_for_the_cpu)
{
    const char *layout = strlen(chained[_i].gpus) == 2 ? "00" : "000";
    struct scenario scenario =
        scenario_start_job("", (struct job_spec){.layout = layout, .run = sum_unobserved}, _i);
    scenario_end(&scenario);
}
END_TEST

/* A busy machine may spoil any number of tries. With sleeps of a millisecond, none could pass. */
static bool looks_often(const struct rank *rank, void *buffer)
{
    struct emulator_process *daemon = daemon_of(rank);
    colld_request *request;
    colld_call call = on_stream(&request);
    uint64_t start = clock_now();
    emulator_fail(daemon, "cuEventQuery", 0, 100, CUDA_ERROR_NOT_READY);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, 1, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    EXPECT(daemon->fail_times == 0);
    return milliseconds_since(start) < 50;
}

static void watch_a_slow_kernel(struct rank *rank)
{
    rig_open(rank, 0);
    void *buffer = numbers_new(rank, &daemon_gpu_memory, 1);
    AWAIT(looks_often(rank, buffer));
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

START_TEST(a_worker_only_naps_while_a_gpu_call_is_pending)
{
    run_job("--spin 0", (struct job_spec){.layout = "0", .run = watch_a_slow_kernel});
}
END_TEST

SUITE(counts)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, peers_reduce_in_one_launch_each_and_copy_without_kernels, 0,
                        COUNT_OF(within_a_host));
    tcase_add_loop_test(tests, between_hosts_a_gpu_gets_few_steps, 0, COUNT_OF(between_hosts));
    tcase_add_loop_test(tests, no_step_within_a_host_waits_for_the_cpu, 0, COUNT_OF(chained));
    tcase_add_test(tests, a_worker_only_naps_while_a_gpu_call_is_pending);
}
