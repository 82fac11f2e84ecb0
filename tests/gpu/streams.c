/* Calls follow their stream, and streams follow calls. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/rig.h"

#define COUNT 3000
#define BYTES (COUNT * sizeof(int32_t))

static const struct test_memory *const memories[] = {&daemon_gpu_memory, &device_memory};

static int32_t *pinned_new(void)
{
    void *numbers;
    CU(MemHostAlloc(&numbers, BYTES, 0));
    memset(numbers, 0xee, BYTES);
    return numbers;
}

/* Produce, reduce and consume are all enqueued before rank 1's producer may run. A call on another
 * group, made later, ends in the meantime. */
static void reduce_behind_a_slow_producer(struct rank *rank)
{
    const struct test_memory *memory = memories[shared_state_of(rank)->variant % 2];
    colld_group *other;
    colld_request *request;
    EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &other));
    rig_open(rank, rank->rank);
    EXPECT_OK(sum_on_gpu(rank, memory, COUNT));
    void *buffer = memory->alloc(rank, BYTES);
    int32_t *input = pinned_new();
    int32_t *output = pinned_new();
    numbers_fill(input, COUNT, rank->rank);
    if (rank->rank == 1)
        gate_close();
    CU(MemcpyHtoDAsync((uintptr_t)buffer, input, BYTES, rig.stream));
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    CU(MemcpyDtoHAsync(output, (uintptr_t)buffer, BYTES, rig.stream));

    for (uint32_t round = 0; round < 20; round++)
        EXPECT_OK(checked_sum(other, 1000, round));
    EXPECT_STATUS(colld_wait(request, 0), COLLD_PENDING);
    EXPECT(rig.cuda->StreamQuery(rig.stream) == CUDA_ERROR_NOT_READY);
    meet(rank);
    gate_open();
    CU(StreamSynchronize(rig.stream));
    numbers_expect_sums(output, COUNT, rank->size);
    EXPECT_OK(colld_wait(request, 0));
    colld_release(request);
    CU(MemFreeHost(input));
    CU(MemFreeHost(output));
    memory->free(buffer);
    rig_close(rank);
}

START_TEST(a_call_waits_for_its_producer_and_other_groups_do_not)
{
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = _i < 2 ? "00" : "01", .run = reduce_behind_a_slow_producer},
        _i);
    scenario_end(&scenario);
}
END_TEST

static void exchange(struct rank *rank)
{
    const struct test_memory *memory = memories[shared_state_of(rank)->variant % 2];
    colld_request *requests[2];
    rig_open(rank, rank->rank);
    void *in = numbers_new(rank, memory, COUNT);
    void *out = memory->alloc(rank, BYTES);
    int32_t *received = pinned_new();
    int32_t expected[COUNT];
    colld_call calls[] = {on_stream(&requests[0]), on_stream(&requests[1])};
    EXPECT_OK(colld_send(rank->group, in, COUNT, COLLD_I32, !rank->rank, 7, &calls[0]));
    EXPECT_OK(colld_recv(rank->group, out, COUNT, COLLD_I32, !rank->rank, 7, &calls[1]));
    for (size_t i = 0; i < 2; i++) {
        EXPECT_OK(colld_stream_wait(requests[i], rig.stream));
        colld_release(requests[i]);
    }
    CU(MemcpyDtoHAsync(received, (uintptr_t)out, BYTES, rig.stream));
    CU(StreamSynchronize(rig.stream));
    numbers_fill(expected, COUNT, !rank->rank);
    EXPECT(memcmp(received, expected, BYTES) == 0);
    EXPECT_OK(colld_leave(rank->group));
    CU(MemFreeHost(received));
    memory->free(in);
    memory->free(out);
    rig_close(rank);
}

START_TEST(a_send_and_a_receive_on_one_stream_complete)
{
    if (_i >= 4)
        setenv("EMULATOR_FAIL", "cuStreamWaitValue32:801", 1);
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = _i & 2 ? "01" : "00", .run = exchange}, _i);
    scenario_end(&scenario);
}
END_TEST

/* Rank 0's first call is held. Its second must not take that one's place, and a keyed one passes.
 */
static void call_behind_a_held_one(struct rank *rank)
{
    colld_request *requests[2];
    int32_t sums[COUNT];
    int32_t own = rank->rank;
    int32_t ranks[2] = {-1, -1};
    rig_open(rank, 0);
    EXPECT_OK(sum_on_gpu(rank, &daemon_gpu_memory, COUNT));
    void *buffer = numbers_new(rank, &daemon_gpu_memory, COUNT);
    if (rank->rank == 0)
        gate_close();
    colld_call call = on_stream(&requests[0]);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_all_gather(rank->group, &own, ranks, 1, COLLD_I32,
                               &(colld_call){.request = &requests[1]}));
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.key = "passes"}));
    EXPECT_STATUS(colld_wait(requests[1], 0), COLLD_PENDING);
    meet(rank);
    gate_open();
    for (size_t i = 0; i < 2; i++) {
        EXPECT_OK(colld_wait(requests[i], -1));
        colld_release(requests[i]);
    }
    daemon_gpu_memory.download(sums, buffer, BYTES);
    numbers_expect_sums(sums, COUNT, 2);
    EXPECT(ranks[0] == 0 && ranks[1] == 1);
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

START_TEST(ordered_calls_match_in_the_order_of_submission)
{
    struct scenario scenario = scenario_start("", _i ? "01" : "00", call_behind_a_held_one);
    scenario_end(&scenario);
}
END_TEST

/* Rank 0 uses host memory, so that it is never late itself. It calls last, and times out. */
static void stay_late(struct rank *rank)
{
    int variant = shared_state_of(rank)->variant;
    const struct test_memory *memory = rank->rank ? memories[variant % 2] : &plain_memory;
    colld_request *request;
    rig_open(rank, rank->rank);
    EXPECT_OK(sum_on_gpu(rank, memories[variant % 2], COUNT));
    void *buffer = numbers_new(rank, memory, COUNT);
    colld_call call = on_stream(&request);
    if (rank->rank == 1) {
        gate_close();
    } else {
        call = (colld_call){.request = &request, .timeout_ms = 50};
        EXPECT_OK(colld_barrier(rank->group, &(colld_call){.key = "called"}));
    }
    if (variant < 2)
        EXPECT_OK(
            colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call));
    else if (rank->rank == 1)
        EXPECT_OK(colld_send(rank->group, buffer, COUNT, COLLD_I32, 0, 0, &call));
    else
        EXPECT_OK(colld_recv(rank->group, buffer, COUNT, COLLD_I32, 1, 0, &call));
    if (rank->rank == 1) {
        EXPECT_OK(colld_stream_wait(request, rig.stream));
        colld_barrier(rank->group,
                      &(colld_call){.key = "called"}); /* the timeout may overtake it */
    }
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_TIMEOUT);
    EXPECT_ERROR_HAS("50 ms: rank 1 (pid");
    EXPECT_ERROR_HAS("its CUDA stream is still busy");
    colld_release(request);
    gate_open();
    CU(StreamSynchronize(rig.stream));
    memory->free(buffer);
    rig_close(rank);
}

START_TEST(a_timeout_names_the_rank_whose_stream_is_late)
{
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = _i % 2 ? "01" : "00", .run = stay_late}, _i);
    scenario_end(&scenario);
}
END_TEST

static void free_in_flight(struct rank *rank)
{
    colld_request *request;
    int32_t sums[COUNT];
    rig_open(rank, 0);
    void *in = numbers_new(rank, &daemon_gpu_memory, COUNT);
    void *out = registered_memory.alloc(rank, BYTES);
    colld_call call = on_stream(&request);
    if (rank->rank == 1)
        meet(rank);
    EXPECT_OK(colld_all_reduce(rank->group, in, out, COUNT, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    EXPECT_OK(colld_free(in)); /* the stream is parked, and this must not wait for it */
    if (rank->rank == 0) {
        EXPECT_STATUS(colld_unregister_cuda(rank->client, out), COLLD_ERR_INVALID);
        EXPECT_ERROR_HAS("in use by a call in flight");
        meet(rank);
    }
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    registered_memory.download(sums, out, BYTES);
    numbers_expect_sums(sums, COUNT, 2);
    registered_memory.free(out);
    AWAIT(devices_total(rank->cluster, 0, "allocated_bytes") == 0);
    rig_close(rank);
}

START_TEST(memory_lasts_for_as_long_as_a_call_uses_it)
{
    struct scenario scenario = scenario_start("", "00", free_in_flight);
    scenario_end(&scenario);
}
END_TEST

SUITE(streams)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, a_call_waits_for_its_producer_and_other_groups_do_not, 0, 4);
    tcase_add_loop_test(tests, a_send_and_a_receive_on_one_stream_complete, 0, 6);
    tcase_add_loop_test(tests, ordered_calls_match_in_the_order_of_submission, 0, 2);
    tcase_add_loop_test(tests, a_timeout_names_the_rank_whose_stream_is_late, 0, 4);
    tcase_add_test(tests, memory_lasts_for_as_long_as_a_call_uses_it);
}
