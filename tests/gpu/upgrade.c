/* GPU memory, and calls that wait for a stream, through `collctl upgrade`. */
#include "tests/gpu/rig.h"

#define COUNT 30000
#define BYTES (COUNT * sizeof(int32_t))

static const struct test_memory *const memories[] = {&daemon_gpu_memory, &registered_memory,
                                                     &device_memory};
static const char *const layouts[] = {"00", "01"};

/* Both have called before the upgrade, but rank 1's stream gets there only after it. */
static void reduce_across_the_upgrade(struct rank *rank)
{
    static int32_t sums[COUNT];
    const struct test_memory *memory = memories[shared_state_of(rank)->variant];
    colld_request *request;
    rig_open(rank, rank->rank);
    EXPECT_OK(sum_on_gpu(rank, memory, COUNT));
    void *buffer = numbers_new(rank, memory, COUNT);
    if (rank->rank == 1)
        gate_close();
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    arrive(rank);
    await_phase(rank, 1);
    EXPECT_STATUS(colld_wait(request, 0), COLLD_PENDING);
    arrive(rank);
    await_phase(rank, 2);
    gate_open();
    CU(StreamSynchronize(rig.stream));
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    memory->download(sums, buffer, BYTES);
    numbers_expect_sums(sums, COUNT, rank->size);
    memory->free(buffer);
    EXPECT_OK(sum_on_gpu(rank, memory, COUNT));
    rig_close(rank);
}

static long long bytes_in_use(const struct cluster *cluster)
{
    return devices_total(cluster, 0, "allocated_bytes") +
           devices_total(cluster, 0, "registered_bytes");
}

START_TEST(gpu_memory_and_a_call_that_waits_for_its_stream_stay)
{
    struct job_spec spec = {.layout = layouts[_i / COUNT_OF(memories)],
                            .run = reduce_across_the_upgrade};
    struct scenario scenario = scenario_start_job("", spec, _i % (int)COUNT_OF(memories));
    const struct cluster *cluster = scenario.cluster;
    await_arrivals(&scenario, 2);
    long long bytes = bytes_in_use(cluster);
    ck_assert_int_ge(bytes, BYTES);
    cluster_upgrade(cluster, 0);
    cluster_upgrade(cluster, 0);
    ck_assert_int_eq(bytes_in_use(cluster), bytes);
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 4);
    set_phase(&scenario, 2);
    job_wait(&scenario.job);
    AWAIT(bytes_in_use(cluster) == 0);
    scenario_end(&scenario);
}
END_TEST

SUITE(upgrade)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, gpu_memory_and_a_call_that_waits_for_its_stream_stay, 0,
                        COUNT_OF(memories) * COUNT_OF(layouts));
}
