/* Deaths and driver errors in the middle of calls on GPUs. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/rig.h"

#define COUNT 200000

enum variant { KILL_CLIENT_MIDWAY, KILL_CLIENT_NOT_READY, KILL_DAEMON, STOP_DAEMON, VARIANTS };

/* The stream is parked behind the call, and only the call's failure can release it. */
static void wait_on_the_stream(struct rank *rank)
{
    static const struct test_memory *const memories[] = {&daemon_gpu_memory, &device_memory,
                                                         &registered_memory};
    const struct test_memory *memory = memories[rank->rank];
    int variant = shared_state_of(rank)->variant % VARIANTS;
    colld_request *request;
    rig_open(rank, shared_state_of(rank)->variant / (2 * VARIANTS) + rank->rank);
    EXPECT_OK(sum_on_gpu(rank, memory, COUNT));
    void *buffer = numbers_new(rank, memory, COUNT);
    arrive(rank);
    await_phase(rank, 1);
    if (rank->rank == 2 && variant == KILL_CLIENT_NOT_READY)
        gate_close();
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    arrive(rank);
    if (rank->rank == 2 && variant < KILL_DAEMON)
        wait_to_be_killed();
    CU(StreamSynchronize(rig.stream));
    colld_status status = colld_wait(request, 0);
    if (variant < KILL_DAEMON) {
        EXPECT_STATUS(status, COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("rank 2 (pid");
    } else if (variant == KILL_DAEMON) {
        EXPECT_STATUS(status, rank->daemon == 0 ? COLLD_ERR_UNAVAILABLE : COLLD_ERR_LOST);
    } else { /* a rank may learn first that its daemon has stopped, or that a neighbour's has */
        EXPECT(status == COLLD_ERR_LOST || (status == COLLD_ERR_UNAVAILABLE && rank->daemon == 0));
        EXPECT_ERROR_HAS("stopped");
    }
    colld_release(request);
    memory->free(buffer);
    rig_close(rank);
}

/* On peers, on two hosts, and on GPUs 1 to 3, which are not all peers. */
START_TEST(a_death_releases_every_stream_and_all_memory)
{
    int variant = _i % VARIANTS;
    struct scenario scenario = scenario_start_job(
        "",
        (struct job_spec){.layout = _i / VARIANTS == 1 ? "100" : "000", .run = wait_on_the_stream},
        _i);
    await_arrivals(&scenario, 3);
    struct emulator_process *daemon = emulator_process(emulator, scenario.cluster->daemons[0].pid);
    ck_assert_int_gt(emulator_memory_used(emulator), 0);
    daemon->paused = true;
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 6);
    if (variant != KILL_CLIENT_NOT_READY)
        AWAIT(daemon->pending > 0);

    if (variant == KILL_DAEMON) {
        cluster_end_daemon(scenario.cluster, 0, SIGKILL);
    } else if (variant == STOP_DAEMON) {
        kill(scenario.cluster->daemons[0].pid, SIGINT);
        AWAIT(count_in_log(scenario.cluster, 0, "is cut off"));
    } else {
        job_kill(&scenario.job, 2);
        AWAIT(count_in_log(scenario.cluster, 0, "has died"));
    }
    daemon->paused = false;
    job_wait(&scenario.job);
    if (variant == STOP_DAEMON)
        ck_assert_int_eq(cluster_end_daemon(scenario.cluster, 0, 0), 0);
    AWAIT(emulator_memory_used(emulator) == 0);
    cluster_free(scenario.cluster);
}
END_TEST

static void wait_on_a_frozen_daemon(struct rank *rank)
{
    colld_request *request;
    rig_open(rank, 0);
    EXPECT_OK(sum_on_gpu(rank, &device_memory, 100));
    void *buffer = numbers_new(rank, &device_memory, 100);
    arrive(rank);
    await_phase(rank, 1);
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, 100, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    CU(StreamSynchronize(rig.stream));
    EXPECT_STATUS(colld_wait(request, 0), COLLD_ERR_UNAVAILABLE);
    EXPECT_ERROR_HAS("frozen");
    colld_release(request);
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(a_frozen_daemon_does_not_park_a_stream_for_ever)
{
    struct scenario scenario = scenario_start(SHORT_PEER_TIMEOUT, "0", wait_on_a_frozen_daemon);
    await_arrivals(&scenario, 1);
    freeze(scenario.cluster->daemons[0].pid);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void abort_a_held_call(struct rank *rank)
{
    colld_request *request;
    rig_open(rank, 0);
    EXPECT_OK(sum_on_gpu(rank, &device_memory, 100));
    void *buffer = numbers_new(rank, &device_memory, 100);
    gate_close();
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, 100, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_abort(rank->group, "enough"));
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_ABORTED);
    colld_release(request);

    /* The late copy and `ready` of that call must not reach the next one. */
    EXPECT_OK(colld_join(rank->client, "again", 0, 1, NULL, &rank->group));
    void *next = daemon_gpu_memory.alloc(rank, 400);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, next, 100, COLLD_I32, COLLD_SUM, &call));
    EXPECT_STATUS(colld_wait(request, 10), COLLD_PENDING);
    gate_open();
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    int32_t sums[100];
    daemon_gpu_memory.download(sums, next, sizeof(sums));
    numbers_expect_sums(sums, 100, 1);
    daemon_gpu_memory.free(next);
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(an_abort_ends_a_call_whose_stream_is_late)
{
    run_job("", (struct job_spec){.layout = "0", .run = abort_a_held_call});
}
END_TEST

/* The failure lets the other stream pass while the call's own has yet to stage the input. */
static void overtake_a_failed_call(struct rank *rank)
{
    colld_request *request;
    colld_request *receive;
    CUstream other;
    int32_t got[100];
    rig_open(rank, 0);
    CU(StreamCreate(&other, CU_STREAM_NON_BLOCKING));
    EXPECT_OK(sum_on_gpu(rank, &device_memory, 100));
    void *stale = numbers_new(&(struct rank){.rank = 7}, &device_memory, 100);
    void *fresh = numbers_new(rank, &device_memory, 100);
    void *received = daemon_gpu_memory.alloc(rank, sizeof(got));
    gate_close();
    colld_call call = on_stream(&request);
    EXPECT_OK(colld_send(rank->group, stale, 100, COLLD_I32, 0, 0, &call));
    EXPECT_OK(colld_stream_wait(request, other));
    EXPECT_OK(colld_abort(rank->group, "enough"));
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_ABORTED);
    colld_release(request);

    EXPECT_OK(colld_join(rank->client, "again", 0, 1, NULL, &rank->group));
    call.stream = other;
    EXPECT_OK(colld_send(rank->group, fresh, 100, COLLD_I32, 0, 0, &call));
    CU(StreamSynchronize(other));
    gate_open();
    CU(StreamSynchronize(rig.stream));
    call = on_stream(&receive);
    EXPECT_OK(colld_recv(rank->group, received, 100, COLLD_I32, 0, 0, &call));
    EXPECT_OK(colld_wait(receive, -1));
    EXPECT_OK(colld_wait(request, -1));
    colld_release(receive);
    colld_release(request);
    daemon_gpu_memory.download(got, received, sizeof(got));
    numbers_expect_sums(got, 100, 1);
    daemon_gpu_memory.free(received);
    device_memory.free(fresh);
    device_memory.free(stale);
    CU(StreamDestroy(other));
    rig_close(rank);
}

START_TEST(a_failed_calls_late_copy_spoils_no_call_on_another_stream)
{
    setenv("EMULATOR_HOSTILE", "0", 1); /* or no stream could overtake another */
    run_job("", (struct job_spec){.layout = "0", .run = overtake_a_failed_call});
}
END_TEST

/* GPUs 2 and 3 need the ring, with its copies and its scratch memory. */
static const struct {
    const char *name;
    int first_gpu, after;
} daemon_calls[] = {{"cuLaunchKernel", 0, 1},    {"cuEventRecord", 0, 1},
                    {"cuStreamWaitEvent", 0, 1}, {"cuEventQuery", 0, 0},
                    {"cuMemcpyHtoDAsync", 2, 1}, {"cuMemSetAccess", 2, 1}};

static void meet_an_error(struct rank *rank)
{
    int variant = shared_state_of(rank)->variant;
    const char *name = daemon_calls[variant].name;
    rig_open(rank, daemon_calls[variant].first_gpu + rank->rank);
    void *buffer = numbers_new(rank, &daemon_gpu_memory, COUNT);
    colld_call call = on_stream(NULL);
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank == 0)
        emulator_fail(emulator_process(emulator, rank->cluster->daemons[0].pid), name,
                      daemon_calls[variant].after, 1, CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_STATUS(colld_all_reduce(rank->group, buffer, buffer, COUNT, COLLD_I32, COLLD_SUM, &call),
                  COLLD_ERR_DEVICE);
    EXPECT_ERROR_HAS(name);
    daemon_gpu_memory.free(buffer);
    EXPECT_OK(colld_join(rank->client, "again", rank->rank, 2, NULL, &rank->group));
    EXPECT_OK(sum_on_gpu(rank, &daemon_gpu_memory, COUNT));
    rig_close(rank);
}

START_TEST(a_driver_error_breaks_only_its_group)
{
    struct scenario scenario =
        scenario_start_job("", (struct job_spec){.layout = "00", .run = meet_an_error}, _i);
    scenario_end(&scenario);
}
END_TEST

static void meet_a_fatal_error(struct rank *rank)
{
    void *memory;
    rig_open(rank, 0);
    EXPECT_OK(sum_on_gpu(rank, &device_memory, 100));
    emulator_fail(emulator_process(emulator, rank->cluster->daemons[0].pid), "cuEventQuery", 0, 1,
                  CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_STATUS(sum_on_gpu(rank, &device_memory, 100), COLLD_ERR_DEVICE);
    EXPECT_ERROR_HAS("CUDA_ERROR_ILLEGAL_ADDRESS");
    EXPECT_STATUS(colld_alloc(rank->client, rig.device, 1, &memory), COLLD_ERR_DEVICE);
    EXPECT_ERROR_HAS("until the daemon restarts");
    rig_close(rank);
}

START_TEST(after_a_fatal_error_host_groups_go_on_and_then_the_daemon_exits)
{
    struct cluster *cluster = cluster_new(1, "--peer-timeout 2s");
    struct scenario bystander = bystander_start(cluster, "00");
    bystander_await_progress(&bystander, 1);
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "0", .run = meet_a_fatal_error});
    job_wait(&job);
    bystander_await_progress(&bystander, 20);
    bystander_stop(&bystander);
    ck_assert_int_eq(wait_for_exit(cluster->daemons[0].pid), 1);
    cluster->daemons[0].pid = 0;
    ck_assert_int_eq(count_in_log(cluster, 0, "only a restart recovers the GPUs"), 1);
    cluster_free(cluster);
}
END_TEST

static void meet_a_sticky_error(struct rank *rank)
{
    void *memory;
    rig_open(rank, 0);
    daemon_gpu_memory.free(daemon_gpu_memory.alloc(rank, 1));
    emulator_fail(emulator_process(emulator, rank->cluster->daemons[0].pid), "cuEventQuery", 0, 1,
                  shared_state_of(rank)->variant);
    EXPECT_STATUS(sum_on_gpu(rank, &daemon_gpu_memory, 100), COLLD_ERR_DEVICE);
    EXPECT_STATUS(colld_alloc(rank->client, rig.device, 1, &memory), COLLD_ERR_DEVICE);
    EXPECT_ERROR_HAS("until the daemon restarts");
    rig_close(rank);
}

START_TEST(every_error_that_poisons_the_process_is_known_as_one)
{
    static const int errors[] = {226, 721, CUDA_ERROR_MPS_CLIENT_TERMINATED};
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = "0", .run = meet_a_sticky_error}, errors[_i]);
    job_wait(&scenario.job);
    cluster_end_daemon(scenario.cluster, 0, SIGKILL);
    cluster_free(scenario.cluster);
}
END_TEST

static void allocate_after_a_late_start(struct rank *rank)
{
    void *memory;
    unsetenv("EMULATOR_FAIL");
    rig_open(rank, 0);
    EXPECT_STATUS(colld_alloc(rank->client, rig.device, 1, &memory), COLLD_ERR_DEVICE);
    EXPECT_ERROR_HAS("cuInit");
    EXPECT_OK(sum_on_gpu(rank, &daemon_gpu_memory, 100));
    rig_close(rank);
}

START_TEST(a_driver_that_was_not_ready_is_tried_again)
{
    setenv("EMULATOR_FAIL", "cuInit:802:0:1", 1);
    run_job("", (struct job_spec){.layout = "0", .run = allocate_after_a_late_start});
}
END_TEST

static void allocate_on_an_old_driver(struct rank *rank)
{
    void *memory;
    rig_open(rank, 0);
    EXPECT_STATUS(colld_alloc(rank->client, rig.device, 1, &memory), COLLD_ERR_DEVICE);
    EXPECT_ERROR_HAS("its driver supports CUDA 11.8, and its kernels were built with CUDA");
    rig_close(rank);
}

START_TEST(a_driver_too_old_for_the_kernels_is_named)
{
    setenv("EMULATOR_DRIVER_VERSION", "11080", 1);
    run_job("", (struct job_spec){.layout = "0", .run = allocate_on_an_old_driver});
}
END_TEST

/* With the GPUs paused, a free never returns. */
static void leave_while_the_gpu_is_busy(struct rank *rank)
{
    colld_group *ring;
    colld_request *request;
    rig_open(rank, 2 + rank->rank);
    EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &ring));
    void *buffer = numbers_new(rank, &daemon_gpu_memory, 100);
    colld_call call = on_stream(NULL);
    EXPECT_OK(colld_all_reduce(ring, buffer, buffer, 100, COLLD_I32, COLLD_SUM, &call));
    call.request = &request;
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, 100, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    meet(rank);
    struct emulator_process *daemon = emulator_process(emulator, rank->cluster->daemons[0].pid);
    daemon->paused = true;
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, 100, COLLD_I32, COLLD_SUM, &call));
    AWAIT(daemon->pending > 0);
    EXPECT_OK(colld_leave(ring));
    AWAIT(cluster_status(rank->cluster, 0, "groups") == 1);
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.key = "the worker is free"}));
    daemon->paused = false;
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

START_TEST(freeing_a_groups_scratch_does_not_stall_its_worker)
{
    struct scenario scenario = scenario_start("--workers 1", "00", leave_while_the_gpu_is_busy);
    scenario_end(&scenario);
}
END_TEST

SUITE(failures)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, a_death_releases_every_stream_and_all_memory, 0, 3 * VARIANTS);
    tcase_add_test(tests, a_frozen_daemon_does_not_park_a_stream_for_ever);
    tcase_add_test(tests, an_abort_ends_a_call_whose_stream_is_late);
    tcase_add_test(tests, a_failed_calls_late_copy_spoils_no_call_on_another_stream);
    tcase_add_loop_test(tests, a_driver_error_breaks_only_its_group, 0, COUNT_OF(daemon_calls));
    tcase_add_loop_test(tests, every_error_that_poisons_the_process_is_known_as_one, 0, 3);
    tcase_add_test(tests, a_driver_that_was_not_ready_is_tried_again);
    tcase_add_test(tests, a_driver_too_old_for_the_kernels_is_named);
    tcase_add_test(tests, freeing_a_groups_scratch_does_not_stall_its_worker);
    tcase_add_test(tests, after_a_fatal_error_host_groups_go_on_and_then_the_daemon_exits);
}
