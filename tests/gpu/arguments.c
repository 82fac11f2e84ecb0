/* Bad input gets an error that names the cause, and changes nothing. */
#include <stdlib.h>

#include "client/group.h"
#include "tests/gpu/rig.h"

#define REFUSED(call, status, part) (EXPECT_STATUS(call, status), EXPECT_ERROR_HAS(part))
#define INVALID(call, part) REFUSED(call, COLLD_ERR_INVALID, part)

static colld_status copy(const struct rank *rank, const void *in, void *out, size_t bytes)
{
    colld_call call = on_stream(NULL);
    return colld_all_gather(rank->group, in, out, bytes, COLLD_U8, &call);
}

static void pass_bad_buffers(struct rank *rank)
{
    static const struct test_memory *const memories[] = {
        &daemon_gpu_memory, &registered_memory, &device_memory, &managed_memory, &virtual_memory};
    const size_t bytes = 2 << 20;
    char host[16];
    rig_open(rank, 0);
    char *good = daemon_gpu_memory.alloc(rank, 2 * bytes);
    void *mapped = mapped_memory.alloc(rank, 16);
    INVALID(copy(rank, host, good, 16), "the input (");
    INVALID(copy(rank, good, mapped, 16), "is host memory");
    INVALID(copy(rank, (void *)rig.gate, good, bytes), "runs past the end");
    INVALID(colld_broadcast(rank->group, good, 16, COLLD_U8, 0, NULL), "needs COLLD_CUDA");
    for (size_t i = 0; i < COUNT_OF(memories); i++) {
        char *buffer = memories[i]->alloc(rank, bytes);
        INVALID(copy(rank, buffer + bytes - 8, good, 9), "runs past the end");
        EXPECT_OK(copy(rank, buffer + bytes - 8, good, 8));
        memories[i]->free(buffer);
    }
    void *elsewhere;
    EXPECT_OK(colld_alloc(rank->client, !rig.device, 16, &elsewhere));
    INVALID(copy(rank, good, elsewhere, 16), "and the output on device");
    EXPECT_OK(colld_free(elsewhere));
    mapped_memory.free(mapped);
    daemon_gpu_memory.free(good);
    EXPECT_OK(sum_on_gpu(rank, &device_memory, 10));
    rig_close(rank);
}

START_TEST(buffers_must_lie_within_one_gpus_allocations)
{
    run_job("", (struct job_spec){.layout = "0", .run = pass_bad_buffers});
}
END_TEST

/* A stray write in the client makes the library believe that its memory is larger than it is. */
static void overrun_unchecked(struct rank *rank)
{
    const size_t bytes = 2 << 20;
    colld_request *request;
    rig_open(rank, 0);
    char *buffer = daemon_gpu_memory.alloc(rank, bytes);
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, 16, COLLD_U8, COLLD_SUM, &call));
    EXPECT_OK(colld_wait(request, -1));
    request->places[0].region->bytes *= 2;
    colld_release(request);
    call.request = NULL;
    EXPECT_STATUS(
        colld_all_reduce(rank->group, buffer, buffer, bytes + 1, COLLD_U8, COLLD_SUM, &call),
        COLLD_ERR_UNAVAILABLE);
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

START_TEST(the_daemon_checks_ranges_for_itself)
{
    struct scenario scenario = scenario_start(SHORT_PEER_TIMEOUT, "0", overrun_unchecked);
    job_wait(&scenario.job);
    ck_assert_int_eq(count_in_log(scenario.cluster, 0, "memory that is not its own"), 1);
    ck_assert_int_eq(emulator_process(emulator, scenario.cluster->daemons[0].pid)->poison, 0);
    scenario_end(&scenario);
}
END_TEST

static void sum_misaligned(struct rank *rank)
{
    int32_t numbers[100];
    rig_open(rank, 0);
    char *buffer = daemon_gpu_memory.alloc(rank, sizeof(numbers) + 1);
    numbers_fill(numbers, 100, rank->rank);
    daemon_gpu_memory.upload(buffer + 1, numbers, sizeof(numbers));
    colld_call call = on_stream(NULL);
    EXPECT_OK(
        colld_all_reduce(rank->group, buffer + 1, buffer + 1, 100, COLLD_I32, COLLD_SUM, &call));
    daemon_gpu_memory.download(numbers, buffer + 1, sizeof(numbers));
    numbers_expect_sums(numbers, 100, 2);
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

START_TEST(misaligned_elements_never_reach_a_kernel)
{
    run_job("", (struct job_spec){.layout = "00", .run = sum_misaligned});
}
END_TEST

static void misuse_memory_calls(struct rank *rank)
{
    char host[16];
    void *memory;
    rig_open(rank, 0);
    char *own = device_memory.alloc(rank, 4096);
    INVALID(colld_alloc(rank->client, 4, 1, &memory), "no CUDA device 4");
    INVALID(colld_alloc(rank->client, -2, 1, &memory), "device -2");
    EXPECT_STATUS(colld_alloc(rank->client, 0, (size_t)1 << 50, &memory), COLLD_ERR_LIMIT);
    EXPECT_STATUS(colld_alloc(rank->client, 0, SIZE_MAX, &memory), COLLD_ERR_LIMIT);
    INVALID(colld_unregister_cuda(rank->client, own), "not the start of a registered range");
    INVALID(colld_register_cuda(rank->client, host, 16), "is host memory");
    INVALID(colld_register_cuda(rank->client, own, 0), "empty");
    INVALID(colld_register_cuda(rank->client, own, 4 << 20), "runs past the end");
    EXPECT_OK(colld_register_cuda(rank->client, own, 4096));
    INVALID(colld_register_cuda(rank->client, own, 16), "registered already");
    colld_disconnect(rank->client); /* which unregisters, or the emulator would refuse the free */
    rank->client = NULL;
    device_memory.free(own);
    rig_close(rank);
}

START_TEST(allocation_and_registration_check_their_arguments)
{
    run_job("", (struct job_spec){.layout = "0", .run = misuse_memory_calls});
}
END_TEST

static void misuse_streams(struct rank *rank)
{
    colld_request *request;
    CUstream captured;
    CUgraph graph;
    rig_open(rank, 0);
    INVALID(colld_stream_wait(NULL, rig.stream), "NULL");
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.request = &request}));
    INVALID(colld_stream_wait(request, rig.stream), "not COLLD_CUDA");
    colld_release(request);

    CU(StreamCreate(&captured, CU_STREAM_NON_BLOCKING));
    colld_call call = on_stream(&request);
    gate_close();
    EXPECT_OK(colld_barrier(rank->group, &call));
    CU(StreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    INVALID(colld_stream_wait(request, captured), "graph capture");
    INVALID(colld_barrier(rank->group, &(colld_call){.flags = COLLD_CUDA, .stream = captured}),
            "graph capture");
    CU(StreamEndCapture(captured, &graph));
    gate_open();
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    CU(GraphDestroy(graph));
    CU(StreamDestroy(captured));

    void *buffer = device_memory.alloc(rank, 16);
    call = (colld_call){.flags = COLLD_CUDA};
    CU(CtxSetCurrent(NULL));
    INVALID(colld_barrier(rank->group, &call), "needs a current CUDA context");
    EXPECT_OK(colld_broadcast(rank->group, buffer, 16, COLLD_U8, 0, &call));
    CU(CtxSetCurrent(rig.context));
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(a_stream_must_have_a_context_and_not_be_captured)
{
    run_job("", (struct job_spec){.layout = "0", .run = misuse_streams});
}
END_TEST

static const struct handicap {
    const char *variable, *value, *error;
} handicaps[] = {{"CUDA_VISIBLE_DEVICES", "0,1", "cannot see that GPU"},
                 {"EMULATOR_EXCLUSIVE", "1", "compute mode is exclusive"},
                 {"EMULATOR_FAIL", "cuInit:100", "CUDA_ERROR_NO_DEVICE"},
                 {"EMULATOR_FAIL", "cuEventCreate:2:5", "cuEventCreate"}};

static void ask_in_vain(struct rank *rank)
{
    const struct handicap *handicap = rank->argument;
    void *memory;
    rig_open(rank, 3);
    REFUSED(colld_alloc(rank->client, rig.device, 1, &memory), COLLD_ERR_DEVICE, handicap->error);
    EXPECT_ERROR_HAS("the daemon cannot use GPU-");
    REFUSED(sum_on_gpu(rank, &device_memory, 10), COLLD_ERR_DEVICE, handicap->error);
    EXPECT_OK(checked_sum(rank->group, 10, 0));
    rig_close(rank);
}

START_TEST(a_gpu_that_the_daemon_cannot_use_is_refused)
{
    setenv(handicaps[_i].variable, handicaps[_i].value, 1);
    struct cluster *cluster = cluster_new(1, "");
    unsetenv(handicaps[_i].variable);
    struct test_job job = job_start(
        cluster,
        (struct job_spec){.layout = "0", .run = ask_in_vain, .argument = (void *)&handicaps[_i]});
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

static void call_without_a_driver(struct rank *rank)
{
    char buffer[4];
    void *memory;
    setenv("EMULATOR_FAIL", "cuInit:100", 1);
    REFUSED(colld_alloc(rank->client, 0, 1, &memory), COLLD_ERR_UNSUPPORTED, "NO_DEVICE");
    REFUSED(colld_register_cuda(rank->client, buffer, 4), COLLD_ERR_UNSUPPORTED, "NO_DEVICE");
    REFUSED(colld_barrier(rank->group, &(colld_call){.flags = COLLD_CUDA}), COLLD_ERR_UNSUPPORTED,
            "NO_DEVICE");
    EXPECT_OK(checked_sum(rank->group, 10, 0));
}

START_TEST(a_client_without_a_working_driver_is_told_so)
{
    run_job("", (struct job_spec){.layout = "0", .run = call_without_a_driver});
}
END_TEST

SUITE(arguments)
{
    use_emulator(tests);
    tcase_add_test(tests, buffers_must_lie_within_one_gpus_allocations);
    tcase_add_test(tests, the_daemon_checks_ranges_for_itself);
    tcase_add_test(tests, misaligned_elements_never_reach_a_kernel);
    tcase_add_test(tests, allocation_and_registration_check_their_arguments);
    tcase_add_test(tests, a_stream_must_have_a_context_and_not_be_captured);
    tcase_add_loop_test(tests, a_gpu_that_the_daemon_cannot_use_is_refused, 0, COUNT_OF(handicaps));
    tcase_add_test(tests, a_client_without_a_working_driver_is_told_so);
}
