/* What the daemon and the library make on a GPU, and when. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/gpu/rig.h"
#include "tests/support/usage.h"

#define COUNT 100000

static void ring_of_four_channels(struct rank *rank)
{
    rig_open(rank, rank->rank);
    struct checked_call checked = {.kind = CALL_ALL_REDUCE,
                                   .type = COLLD_F32,
                                   .op = COLLD_SUM,
                                   .count = COUNT,
                                   .call = on_stream(NULL),
                                   .in = &daemon_gpu_memory,
                                   .out = &daemon_gpu_memory};
    checked.call.algorithm = "ring";
    checked.call.channels = 4;
    checked_call_run(rank, &checked);
    rig_close(rank);
}

static int busy_copy_streams(json_t *device)
{
    json_t *streams = json_object_get(device, "streams");
    int busy = 0;
    for (size_t i = 0; i < json_array_size(streams); i++) {
        json_t *stream = json_array_get(streams, i);
        busy += strncmp(json_string_value(json_object_get(stream, "name")), "copy", 4) == 0 &&
                json_integer_value(json_object_get(stream, "bytes")) > 0;
    }
    return busy;
}

/* The driver's own count must agree with what the daemon reports. */
START_TEST(each_channel_of_a_ring_has_a_copy_stream)
{
    int streams = _i ? 1 : 4;
    struct cluster *cluster = cluster_new(1, _i ? "--copy-streams 1" : "");
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "000", .run = ring_of_four_channels});
    job_wait(&job);
    const struct emulator_process *daemon = emulator_process(emulator, cluster->daemons[0].pid);
    int by_gpu[EMULATOR_GPUS_MAX] = {0};
    for (int i = 0; i < daemon->stream_count; i++) /* not the few copies that test the peers */
        by_gpu[daemon->streams[i].gpu] +=
            daemon->streams[i].peer_copies && !daemon->streams[i].uploads;
    for (int gpu = 0; gpu < 3; gpu++)
        ck_assert_int_eq(by_gpu[gpu], streams);

    json_t *reply = devices_json(cluster, 0);
    json_t *devices = json_object_get(reply, "devices");
    ck_assert_int_eq(json_array_size(devices), 4);
    for (size_t i = 0; i < 4; i++) {
        json_t *device = json_array_get(devices, i);
        bool open = json_is_true(json_object_get(device, "open"));
        ck_assert_int_eq(busy_copy_streams(device), open ? streams : 0);
        ck_assert_int_eq(json_array_size(json_object_get(device, "peers")), open ? 2 : 0);
    }
    json_decref(reply);
    ck_assert_int_eq(devices_total(cluster, 0, "open"), 3);
    cluster_free(cluster);
}
END_TEST

static uint64_t created_anywhere(const struct cluster *cluster)
{
    uint64_t total = 0;
    for (int i = 0; i < emulator_process_count(emulator); i++)
        for (int kind = 0; kind < EMULATOR_KINDS; kind++)
            total += emulator->processes[i].created[kind];
    for (int i = 0; i < cluster->count; i++)
        total += (uint64_t)(devices_total(cluster, i, "events_created") +
                            devices_total(cluster, i, "allocations_made") +
                            cluster_status(cluster, i, "mapped_bytes"));
    return total;
}

static void repeat_calls(struct rank *rank)
{
    static const struct test_memory *const memories[] = {&daemon_gpu_memory, &device_memory,
                                                         &registered_memory};
    static const int gpus[] = {2, 3, 0};
    const struct test_memory *memory = memories[rank->rank];
    uint64_t before = 0;
    rig_open(rank, gpus[rank->rank]);
    void *buffer = numbers_new(rank, memory, COUNT);
    for (int round = 0; round < 60; round++) {
        if (round == 4) {
            before = rank->rank ? 0 : created_anywhere(rank->cluster);
            meet(rank);
        }
        colld_request *request;
        colld_call call = on_stream(&request);
        EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, round % 2 ? COUNT : 100, COLLD_I32,
                                   COLLD_MAX, &call));
        if (round % 3)
            EXPECT_OK(colld_stream_wait(request, rig.stream));
        EXPECT_OK(colld_wait(request, -1));
        colld_release(request);
    }
    EXPECT(rank->rank || (before && created_anywhere(rank->cluster) == before));
    EXPECT_OK(colld_barrier(rank->group, NULL));
    memory->free(buffer);
    rig_close(rank);
}

START_TEST(repeated_calls_create_nothing)
{
    struct scenario scenario = scenario_start("", "001", repeat_calls);
    scenario_end(&scenario);
}
END_TEST

static void outnumber_the_slots(struct rank *rank)
{
    rig_open(rank, 0);
    colld_call call = on_stream(NULL);
    EXPECT_OK(colld_barrier(rank->group, &call));
    long long mapped = cluster_status(rank->cluster, 0, "mapped_bytes");
    for (int batch = 0; batch < 10; batch++) {
        colld_request *requests[500];
        for (size_t i = 0; i < COUNT_OF(requests); i++) {
            call.request = &requests[i];
            EXPECT_OK(colld_barrier(rank->group, &call));
        }
        for (size_t i = 0; i < COUNT_OF(requests); i++) {
            EXPECT_OK(colld_wait(requests[i], -1));
            colld_release(requests[i]);
        }
    }
    EXPECT(cluster_status(rank->cluster, 0, "mapped_bytes") == mapped);
    rig_close(rank);
}

START_TEST(slots_are_reused)
{
    run_job("", (struct job_spec){.layout = "0", .run = outnumber_the_slots});
}
END_TEST

/* Polling without a pause would take all of the time. */
static void wait_long(struct rank *rank)
{
    pid_t daemon = rank->cluster->daemons[0].pid;
    colld_request *request;
    rig_open(rank, 0);
    gate_close();
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_barrier(rank->group, &call));
    uint64_t used = usage_cpu_ns(daemon);
    EXPECT_STATUS(colld_wait(request, 400), COLLD_PENDING);
    used = usage_cpu_ns(daemon) - used;
    EXPECT_MSG(used < 100 * MILLISECOND, "the daemon used %d ms", (int)(used / MILLISECOND));
    gate_open();
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    rig_close(rank);
}

START_TEST(waiting_for_a_stream_takes_little_cpu)
{
    run_job("", (struct job_spec){.layout = "0", .run = wait_long});
}
END_TEST

static void use_host_memory(struct rank *rank)
{
    EXPECT_OK(checked_sum(rank->group, COUNT, 0));
}

START_TEST(host_buffers_make_no_context_anywhere)
{
    struct cluster *cluster = cluster_new(2, "");
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "001", .run = use_host_memory});
    job_wait(&job);
    ck_assert_int_eq(emulator->count, 0); /* nobody has so much as initialised the driver */
    struct output output = shell("collctl --socket %s devices", cluster->daemons[0].socket);
    ck_assert_msg(strstr(output.text, "GPU-") && strstr(output.text, "not used yet"), "%s",
                  output.text);
    free(output.text);
    ck_assert_int_eq(emulator->count, 1);
    ck_assert_int_eq(emulator->processes[0].created[EMULATOR_CONTEXT], 0);
    cluster_free(cluster);
}
END_TEST

static void share_or_stage(struct rank *rank)
{
    rig_open(rank, 1);
    void *plain = registered_memory.alloc(rank, 1000);
    EXPECT(devices_total(rank->cluster, 0, "registered_bytes") >= 1000);
    registered_memory.free(plain);
    EXPECT(devices_total(rank->cluster, 0, "registered_bytes") == 0);
    EXPECT_OK(sum_on_gpu(rank, &registered_memory, COUNT));
    EXPECT(devices_total(rank->cluster, 0, "allocated_bytes") == 0);

    char said[1000] = "";
    int log = memfd_create("stderr", 0);
    int own_stderr = dup(STDERR_FILENO);
    dup2(log, STDERR_FILENO);
    void *managed = managed_memory.alloc(rank, 1000);
    EXPECT_OK(colld_register_cuda(rank->client, managed, 1000));
    EXPECT_OK(colld_unregister_cuda(rank->client, managed));
    managed_memory.free(managed);
    emulator_fail(emulator_process(emulator, rank->cluster->daemons[0].pid), "cuIpcOpenMemHandle",
                  0, 1, CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_OK(sum_on_gpu(rank, &registered_memory, COUNT));
    EXPECT(devices_total(rank->cluster, 0, "allocated_bytes") > 0);
    dup2(own_stderr, STDERR_FILENO);
    EXPECT(pread(log, said, sizeof(said) - 1, 0) > 0);
    EXPECT_MSG(strstr(said, "cannot be shared with the daemon") && !strchr(said, '\n')[1],
               "it did not warn exactly once: %s", said);
    rig_close(rank);
}

START_TEST(registered_memory_is_staged_only_if_it_cannot_be_shared)
{
    run_job("", (struct job_spec){.layout = "0", .run = share_or_stage});
}
END_TEST

/* Nothing runs until all 40 calls are queued. */
static void queue_blocking_calls(struct rank *rank)
{
    bool large = shared_state_of(rank)->variant;
    size_t count = large ? 16 << 20 : 1000;
    colld_request *requests[40];
    rig_open(rank, 0);
    void *buffer =
        large ? device_memory.alloc(rank, count * 4) : numbers_new(rank, &device_memory, count);
    gate_close();
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        colld_call call = on_stream(&requests[i]);
        EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, count, COLLD_I32,
                                   i == 20  ? COLLD_SUM
                                   : i < 20 ? COLLD_MIN
                                            : COLLD_MAX,
                                   &call));
        EXPECT_OK(colld_stream_wait(requests[i], rig.stream));
    }
    const struct emulator_process *self = emulator_process(emulator, getpid());
    EXPECT_MSG(self->imported[0] == (large ? 64 << 20 : 2 << 20), "staging took %d MiB",
               (int)(self->imported[0] >> 20));
    gate_open();
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        EXPECT_OK(colld_wait(requests[i], -1));
        colld_release(requests[i]);
    }
    int32_t results[1000];
    device_memory.download(results, buffer, sizeof(results));
    for (size_t i = 0; !large && i < count; i++)
        EXPECT(results[i] == 2 * ((int32_t)i * 3 + 1));
    if (large)
        AWAIT(self->imported[0] == 0);
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(queued_calls_share_their_staging_memory_and_give_it_back)
{
    setenv("EMULATOR_DRY", _i ? "1" : "0", 1);
    struct scenario scenario =
        scenario_start_job("", (struct job_spec){.layout = "00", .run = queue_blocking_calls}, _i);
    scenario_end(&scenario);
}
END_TEST

static void sum_on_one_gpu(struct rank *rank)
{
    rig_open(rank, 0);
    EXPECT_OK(sum_on_gpu(rank, &daemon_gpu_memory, 100));
    rig_close(rank);
}

START_TEST(devices_says_whether_mps_is_in_use)
{
    char pipes[] = "/tmp/colld-mps-XXXXXX";
    struct text control;
    ck_assert(mkdtemp(pipes));
    setenv("CUDA_MPS_PIPE_DIRECTORY", pipes, 1);
    text_set(&control, "%s/control", pipes);
    ck_assert(!_i || mkfifo(control.chars, 0600) == 0);
    setenv("EMULATOR_EXCLUSIVE", _i ? "1" : "0", 1);
    struct cluster *cluster = cluster_new(1, "");
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "00", .run = sum_on_one_gpu});
    job_wait(&job);
    ck_assert_int_eq(devices_total(cluster, 0, "mps"), _i ? 4 : 0);
    struct output output = shell("collctl --socket %s devices", cluster->daemons[0].socket);
    ck_assert_msg(strstr(output.text, _i ? "through MPS" : "without MPS"), "%s", output.text);
    unlink(control.chars);
    rmdir(pipes);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

static void exceed_the_quota(struct rank *rank)
{
    const size_t bytes = 40 << 20;
    void *second;
    rig_open(rank, 0);
    void *first = daemon_gpu_memory.alloc(rank, bytes);
    EXPECT_STATUS(colld_alloc(rank->client, rig.device, bytes, &second), COLLD_ERR_LIMIT);
    EXPECT_ERROR_HAS("user_max_gpu_memory");
    void *own = device_memory.alloc(rank, bytes);
    colld_call call = on_stream(NULL);
    EXPECT_STATUS(colld_broadcast(rank->group, own, bytes, COLLD_U8, 0, &call), COLLD_ERR_LIMIT);
    EXPECT_ERROR_HAS("cannot stage");
    device_memory.free(own);
    daemon_gpu_memory.free(first);
    AWAIT(colld_alloc(rank->client, rig.device, bytes, &second) == COLLD_OK);
    daemon_gpu_memory.free(second);
    EXPECT_OK(sum_on_gpu(rank, &device_memory, 10));
    rig_close(rank);
}

START_TEST(gpu_memory_counts_against_its_users_quota)
{
    run_job("--user-max-gpu-memory 64M", (struct job_spec){.layout = "0", .run = exceed_the_quota});
}
END_TEST

SUITE(resources)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, each_channel_of_a_ring_has_a_copy_stream, 0, 2);
    tcase_add_test(tests, repeated_calls_create_nothing);
    tcase_add_test(tests, slots_are_reused);
    tcase_add_test(tests, waiting_for_a_stream_takes_little_cpu);
    tcase_add_test(tests, host_buffers_make_no_context_anywhere);
    tcase_add_test(tests, registered_memory_is_staged_only_if_it_cannot_be_shared);
    tcase_add_loop_test(tests, queued_calls_share_their_staging_memory_and_give_it_back, 0, 2);
    tcase_add_loop_test(tests, devices_says_whether_mps_is_in_use, 0, 2);
    tcase_add_test(tests, gpu_memory_counts_against_its_users_quota);
}
