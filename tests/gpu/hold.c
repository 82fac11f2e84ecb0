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

SUITE(hold)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, a_failed_call_holds_its_stream_until_the_group_releases_it, 0,
                        VARIANTS);
}
