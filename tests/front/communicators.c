/* The ways to make a communicator, and what is refused. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/front/front.h"

static void be_four_ranks(struct rank *rank)
{
    ncclComm_t comms[4];
    ncclComm_t halves[4];
    int32_t *buffers[4][2];
    front_open(rank, 0);
    int devices[] = {rig.device, rig.device, rig.device, rig.device};
    NCCL(ncclCommInitAll(comms, 4, devices));
    NCCL(ncclGroupStart());
    for (int i = 0; i < 4; i++)
        NCCL(ncclCommSplit(comms[i], i / 2, i, &halves[i], NULL));
    NCCL(ncclGroupEnd());
    for (int i = 0; i < 4; i++) {
        buffers[i][0] = numbers_of(i, 100);
        buffers[i][1] = numbers_of(i % 2, 100);
    }
    NCCL(ncclGroupStart());
    for (int i = 0; i < 8; i++) {
        int32_t *buffer = buffers[i / 2][i % 2];
        NCCL(ncclAllReduce(buffer, buffer, 100, ncclInt32, ncclSum, (i % 2 ? halves : comms)[i / 2],
                           rig.stream));
    }
    NCCL(ncclGroupEnd());
    for (int i = 0; i < 4; i++) {
        expect_sums(buffers[i][0], 100, 4);
        expect_sums(buffers[i][1], 100, 2);
        NCCL(ncclCommDestroy(comms[i]));
        NCCL(ncclCommAbort(halves[i]));
    }

    CU(CtxSetCurrent(NULL));
    NCCL(ncclCommInitAll(comms, 3, NULL));
    for (int i = 0; i < 3; i++) {
        int device;
        NCCL(ncclCommCuDevice(comms[i], &device));
        EXPECT(device == i);
        NCCL(ncclCommDestroy(comms[i]));
    }
    EXPECT_RESULT(ncclCommInitAll(comms, 2, (int[]){0, 9}), ncclInvalidArgument);
    EXPECT(!comms[0] && !comms[1]);
    CU(CtxSetCurrent(rig.context));
    rig_close(rank);
}

START_TEST(one_thread_can_be_several_ranks_of_several_communicators)
{
    run_job("", (struct job_spec){.layout = "0", .run = be_four_ranks});
}
END_TEST

static void expect_place(ncclComm_t comm, int rank, int size)
{
    int got[2];
    NCCL(ncclCommUserRank(comm, &got[0]));
    NCCL(ncclCommCount(comm, &got[1]));
    EXPECT(got[0] == rank && got[1] == size);
    sum_on(comm);
}

static void split_and_shrink(struct rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    ncclComm_t part;
    config.blocking = shared_state_of(rank)->variant;
    ncclResult_t begun = config.blocking ? ncclSuccess : ncclInProgress;
    front_open(rank, rank->rank);
    ncclUniqueId ids[] = {shared_id(rank), shared_id(rank)};
    EXPECT_RESULT(ncclCommInitRankScalable(&comm, 4, rank->rank, 2, ids, &config), begun);
    NCCL(comm_await(comm));

    if (config.blocking && rank->rank == 0) { /* what a watchdog sees during a blocking split */
        ncclResult_t state;
        NCCL(ncclGroupStart());
        NCCL(ncclCommSplit(comm, 0, 0, &part, NULL));
        NCCL(ncclCommGetAsyncError(comm, &state));
        EXPECT(state == ncclSuccess);
        meet(rank);
        NCCL(ncclGroupEnd());
        NCCL(ncclCommDestroy(part));
    } else if (config.blocking) {
        meet(rank);
        NCCL(ncclCommSplit(comm, NCCL_SPLIT_NOCOLOR, 0, &part, NULL));
    }

    int color = rank->rank == 1 ? NCCL_SPLIT_NOCOLOR : 7;
    EXPECT_RESULT(ncclCommSplit(comm, color, -rank->rank, &part, NULL), begun);
    NCCL(comm_await(comm));
    EXPECT(!part == (rank->rank == 1));
    if (part)
        expect_place(part, rank->rank ? 3 - rank->rank : 2, 3);
    NCCL(ncclCommDestroy(part));

    for (int round = 0; round < 2 && rank->rank != 0; round++) {
        EXPECT_RESULT(ncclCommShrink(comm, (int[]){0}, 1, &part, NULL, NCCL_SHRINK_DEFAULT), begun);
        NCCL(comm_await(comm));
        expect_place(part, rank->rank - 1, 3);
        NCCL(ncclCommDestroy(part));
    }
    expect_place(comm, rank->rank, 4);
    ncclResult_t finalized = ncclCommFinalize(comm);
    EXPECT(finalized == ncclSuccess || finalized == begun);
    NCCL(comm_await(comm));
    NCCL(ncclCommDestroy(comm));
    rig_close(rank);
}

START_TEST(a_split_and_a_shrink_leave_the_parent_working)
{
    struct job_spec spec = {.layout = "0101", .run = split_and_shrink};
    struct scenario scenario = scenario_start_job("", spec, _i);
    scenario_end(&scenario);
}
END_TEST

static void expect_listed(const struct rank *rank, const char *part)
{
    struct output output = shell("collctl --socket %s groups", rank->cluster->daemons[0].socket);
    EXPECT_MSG(strstr(output.text, part), "\"%s\" is not in: %s", part, output.text);
    free(output.text);
}

static void name_a_communicator(struct rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    ncclComm_t part;
    struct text global;
    text_set(&global, "%d", 40 + rank->rank);
    setenv("COLLD_RANK", global.chars, 1);
    setenv("COLLD_SIZE", "64", 1);
    front_open(rank, 0);
    config.commName = "data-parallel";
    NCCL(ncclCommInitRankConfig(&comm, 2, shared_id(rank), rank->rank, &config));
    config.commName = "reversed";
    NCCL(ncclCommSplit(comm, 0, -rank->rank, &part, &config));
    expect_listed(rank, "data-parallel");
    expect_listed(rank, "reversed");
    expect_listed(rank, "40-41");
    meet(rank);
    NCCL(ncclCommDestroy(comm));
    void *buffer = numbers_of(0, 2);
    NCCL(ncclBcast(buffer, 1 + rank->rank, ncclInt32, 0, part, rig.stream));
    EXPECT_RESULT(comm_await_failure(part), ncclInvalidUsage);
    EXPECT_SAID("reversed");
    EXPECT_SAID("41");
    NCCL(ncclCommAbort(part));
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(collctl_and_errors_show_the_name_and_the_ranks_in_the_job)
{
    struct scenario scenario = scenario_start("", "00", name_a_communicator);
    scenario_end(&scenario);
}
END_TEST

static void *abort_when_known(void *comm)
{
    ncclComm_t handle;
    AWAIT((handle = __atomic_load_n((ncclComm_t *)comm, __ATOMIC_ACQUIRE)));
    NCCL(ncclCommAbort(handle));
    return NULL;
}

static void wait_for_a_rank_that_never_comes(struct rank *rank)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm = NULL;
    ncclResult_t state;
    pthread_t thread;
    front_open(rank, 0);
    EXPECT(pthread_create(&thread, NULL, abort_when_known, &comm) == 0);
    EXPECT(ncclCommInitRank(&comm, 2, shared_id(rank), 0) != ncclSuccess);
    pthread_join(thread, NULL);

    config.blocking = 0;
    EXPECT_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(rank), 0, &config), ncclInProgress);
    NCCL(ncclCommGetAsyncError(comm, &state));
    EXPECT(state == ncclInProgress);
    NCCL(ncclCommAbort(comm));

    setenv("COLLD_NCCL_TIMEOUT", "50ms", 1);
    EXPECT_RESULT(ncclCommInitRank(&comm, 2, shared_id(rank), 0), ncclRemoteError);
    EXPECT_SAID("rank 1");
    EXPECT(!comm);
    rig_close(rank);
}

START_TEST(a_join_ends_with_an_abort_or_a_timeout_that_was_asked_for)
{
    run_job("", (struct job_spec){.layout = "0", .run = wait_for_a_rank_that_never_comes});
}
END_TEST

#define REFUSED(call, result, part) (EXPECT_RESULT(call, result), EXPECT_SAID(part))
#define INVALID(call, part) REFUSED(call, ncclInvalidArgument, part)

static void refuse_bad_inits(const struct rank *rank)
{
    ncclComm_t comm;
    ncclUniqueId id = shared_id(rank);
    INVALID(ncclCommInitRank(&comm, 1, (ncclUniqueId){{1}}, 0), "not from colld's");
    INVALID(ncclCommInitRank(&comm, 1, id, 1), "rank 1 is not in a group of size 1");
    INVALID(ncclCommInitRankConfig(&comm, 1, id, 0, &(ncclConfig_t){0}), "INITIALIZER");
    setenv("COLLD_NCCL_GRACE", "soon", 1);
    INVALID(ncclCommInitRank(&comm, 1, id, 0), "COLLD_NCCL_GRACE is \"soon\"");
    unsetenv("COLLD_NCCL_GRACE");
    id.internal[16] ^= 1; /* the daemon listens on loopback, and this is its host's mark */
    REFUSED(ncclCommInitRank(&comm, 1, id, 0), ncclInvalidUsage, "another host");
}

static void make_bad_calls(struct rank *rank)
{
    CUstream stream;
    CUgraph graph;
    ncclRedOp_t op = ncclSum;
    int32_t host = 2;
    front_open(rank, 0);
    stream = rig.stream;
    refuse_bad_inits(rank);
    ncclComm_t comm = comm_open(rank);
    int32_t *x = numbers_of(0, 8);
    INVALID(ncclAllReduce(x, x, 8, ncclInt32, ncclSum, NULL, stream), "is NULL");
    INVALID(ncclAllReduce(x, x, 8, ncclNumTypes, ncclSum, comm, stream), "not a data type");
    INVALID(ncclAllReduce(&host, x, 1, ncclInt32, ncclSum, comm, stream), "host memory");
    INVALID(ncclAllGather(x, x, SIZE_MAX / 2, ncclInt32, comm, stream), "too large");
    INVALID(ncclRecv(x, 8, ncclInt32, -1, comm, stream), "no rank -1");
    INVALID(ncclRedOpCreatePreMulSum(&op, &host, ncclInt32, 5, comm), "residence");
    INVALID(ncclAllReduce(x, x, 8, ncclInt32, op, comm, stream), "not an operator");
    NCCL(ncclRedOpCreatePreMulSum(&op, &host, ncclInt32, ncclScalarDevice, comm));
    INVALID(ncclAllReduce(x, x, 8, ncclFloat, op, comm, stream), "for type f32");
    INVALID(ncclAllReduce(x, x, 8, ncclInt32, op, comm, stream), "the scale (");
    INVALID(ncclCommShrink(comm, (int[]){0}, 1, &(ncclComm_t){0}, NULL, 0), "not the one that");
    INVALID(ncclMemFree(x), "not from ncclMemAlloc");
    REFUSED(ncclGroupEnd(), ncclInvalidUsage, "not in a group");
    CU(StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    INVALID(ncclAllReduce(x, x, 8, ncclInt32, ncclSum, comm, stream), "graph capture");
    CU(StreamEndCapture(stream, &graph));
    CU(GraphDestroy(graph));

    /* This receive would wait for ever. */
    for (int simulate = 0; simulate < 2; simulate++) {
        NCCL(ncclGroupStart());
        NCCL(ncclRecv(x, 8, ncclInt32, 0, comm, stream));
        if (simulate) {
            REFUSED(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "not supported");
        } else {
            INVALID(ncclSend(x, 8, ncclInt32, 1, comm, stream), "no rank 1");
            EXPECT_RESULT(ncclGroupEnd(), ncclInvalidArgument);
        }
    }
    expect_sums(x, 8, 1);
    sum_on(comm);
    NCCL(ncclCommDestroy(comm));
    INVALID(ncclCommCount(comm, &host), "has been destroyed");
    rig_close(rank);
}

START_TEST(bad_input_is_refused_and_changes_nothing)
{
    run_job("", (struct job_spec){.layout = "0", .run = make_bad_calls});
}
END_TEST

START_TEST(the_daemon_does_not_take_the_front_for_nccl)
{
    /* Not LD_PRELOAD, which a sanitizer's runtime wants for itself. */
    struct output output = shell("LD_LIBRARY_PATH='%s':$LD_LIBRARY_PATH timeout 60 colld --socket "
                                 "/tmp/colld-front-%d.sock --gpu-engine nccl",
                                 build_path("lib/colld").chars, getpid());
    ck_assert_int_eq(output.status, 2);
    ck_assert_msg(strstr(output.text, "libnccl.so.2 is colld's own"), "%s", output.text);
    free(output.text);
}
END_TEST

SUITE(communicators)
{
    use_front(tests);
    tcase_add_test(tests, one_thread_can_be_several_ranks_of_several_communicators);
    tcase_add_loop_test(tests, a_split_and_a_shrink_leave_the_parent_working, 0, 2);
    tcase_add_test(tests, collctl_and_errors_show_the_name_and_the_ranks_in_the_job);
    tcase_add_test(tests, a_join_ends_with_an_abort_or_a_timeout_that_was_asked_for);
    tcase_add_test(tests, bad_input_is_refused_and_changes_nothing);
    tcase_add_test(tests, the_daemon_does_not_take_the_front_for_nccl);
}
