/* COLLD_HOLD. The NCCL front's tests cover the kinds of failure. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/rig.h"

enum variant { WAITS_FIRST, FAILS_FIRST, WITHOUT_STREAM_WAITS, VARIANTS };

static void fail_a_held_call(struct rank *rank)
{
    enum variant variant = shared_state_of(rank)->variant;
    colld_request *request;
    rig_open(rank, 0);
    void *buffer = daemon_gpu_memory.alloc(rank, 4);
    colld_call call = on_stream(&request);
    call.flags = COLLD_HOLD;
    EXPECT_STATUS(colld_recv(rank->group, &variant, 1, COLLD_I32, 0, 0, &call), COLLD_ERR_INVALID);
    EXPECT_ERROR_HAS("need COLLD_CUDA");
    call.flags |= COLLD_CUDA;
    EXPECT_OK(colld_recv(rank->group, buffer, 1, COLLD_I32, 0, 0, &call));
    if (variant == WAITS_FIRST)
        EXPECT_OK(colld_stream_wait(request, rig.stream));
    EXPECT_OK(colld_abort(rank->group, "a test"));
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_ABORTED);
    if (variant != WAITS_FIRST)
        EXPECT_STATUS(colld_stream_wait(request, rig.stream),
                      variant == FAILS_FIRST ? COLLD_OK : COLLD_ERR_ABORTED);
    colld_release(request);
    daemon_gpu_memory.free(buffer); /* unmapping waits for the stream, and this must not */
    if (variant != WITHOUT_STREAM_WAITS) {
        usleep(20000);
        EXPECT(rig.cuda->StreamQuery(rig.stream) == CUDA_ERROR_NOT_READY);
    }
    if (variant == WAITS_FIRST) {
        EXPECT_OK(colld_release_streams(rank->group));
        EXPECT_OK(colld_hold_stream(rank->group, rig.stream));
    } else {
        EXPECT_OK(colld_leave(rank->group));
    }
    CU(StreamSynchronize(rig.stream));
    rig_close(rank);
}

START_TEST(a_failed_call_holds_its_stream_until_the_group_releases_it)
{
    if (_i == WITHOUT_STREAM_WAITS)
        setenv("EMULATOR_FAIL", "cuStreamWriteValue32:801", 1);
    struct scenario scenario =
        scenario_start_job("", (struct job_spec){.layout = "0", .run = fail_a_held_call}, _i);
    scenario_end(&scenario);
}
END_TEST

/* The call has two slices, which go to the GPU together. Only the first fails. */
static void lose_the_first_slice(struct rank *rank)
{
    const size_t count = 49152;
    colld_request *request;
    rig_open(rank, 0);
    EXPECT_OK(sum_on_gpu(rank, &daemon_gpu_memory, count));
    void *buffer = numbers_new(rank, &daemon_gpu_memory, count);
    if (rank->rank == 0)
        emulator_fail(emulator_process(emulator, rank->cluster->daemons[0].pid), "cuLaunchKernel",
                      0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    colld_call call = on_stream(&request);
    call.flags |= COLLD_HOLD;
    meet(rank);
    EXPECT_OK(colld_all_reduce(rank->group, buffer, buffer, count, COLLD_I32, COLLD_SUM, &call));
    EXPECT_OK(colld_stream_wait(request, rig.stream));
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_DEVICE);
    colld_release(request);
    usleep(20000);
    EXPECT(rig.cuda->StreamQuery(rig.stream) == CUDA_ERROR_NOT_READY);
    EXPECT_OK(colld_release_streams(rank->group));
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

START_TEST(the_last_slice_does_not_release_the_stream_after_an_earlier_one_has_failed)
{
    struct scenario scenario =
        scenario_start("--chunk-size 4K --gpu-chunk-size 8K", "00", lose_the_first_slice);
    scenario_end(&scenario);
}
END_TEST

SUITE(hold)
{
    use_emulator(tests);
    tcase_add_test(tests,
                   the_last_slice_does_not_release_the_stream_after_an_earlier_one_has_failed);
    tcase_add_loop_test(tests, a_failed_call_holds_its_stream_until_the_group_releases_it, 0,
                        VARIANTS);
}
