/* After a failure no work runs on the call's output, until the program ends the communicator. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/front/front.h"

#define COUNT ((size_t)5000)

/* Stands for the work that reads a call's output. */
static volatile uint32_t *enqueue_consumer(void)
{
    CUdeviceptr word;
    CU(MemHostGetDevicePointer(&word, (void *)rig.gate, 0));
    CU(StreamWriteValue32(rig.stream, word, 1, 0));
    return rig.gate;
}

/* A stream that had been released would need far less time than this. */
static void expect_held(const volatile uint32_t *consumed)
{
    usleep(50000);
    EXPECT(!*consumed);
}

enum fault { MISMATCH, RANK_DIES, DAEMON_DIES, BAD_SECOND_CALL, FAULTS };
enum ending { ABORT, REVOKE, SHRINK, DESTROY, ENDINGS };

static void end_communicator(const struct rank *rank, ncclComm_t comm, enum ending ending,
                             const volatile uint32_t *consumed)
{
    ncclComm_t survivors = NULL;
    if (ending == REVOKE)
        NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    if (ending == SHRINK && rank->rank != 2)
        NCCL(ncclCommShrink(comm, (int[]){2}, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
    if (ending == REVOKE || survivors) {
        AWAIT(*consumed);
        NCCL(comm_await(comm));
        EXPECT_RESULT(ncclSend(NULL, 0, ncclInt32, 0, comm, rig.stream), ncclInvalidUsage);
    }
    NCCL(ending == DESTROY ? ncclCommDestroy(comm) : ncclCommAbort(comm));
    AWAIT(*consumed);
    if (survivors)
        sum_on(survivors);
    NCCL(ncclCommDestroy(survivors));
}

static void suffer_a_fault(struct rank *rank)
{
    static const ncclResult_t results[] = {ncclInvalidUsage, ncclRemoteError, ncclRemoteError,
                                           ncclRemoteError};
    int variant = shared_state_of(rank)->variant;
    enum fault fault = variant % FAULTS;
    bool culprit = rank->rank == 2;
    front_open(rank, 0);
    ncclComm_t comm = comm_open(rank);
    void *buffer = numbers_of(rank->rank, COUNT);
    void *registration;
    if (rank->rank == 1)
        NCCL(ncclCommRegister(comm, buffer, COUNT * 4, &registration));
    sum_on(comm);
    meet(rank);
    if (!culprit || fault == MISMATCH)
        NCCL(ncclAllReduce(buffer, buffer, COUNT - culprit, ncclInt32, ncclSum, comm, rig.stream));
    arrive(rank);
    await_phase(rank, 1);
    if (culprit && fault == BAD_SECOND_CALL) {
        NCCL(ncclGroupStart());
        NCCL(ncclRecv(buffer, 1, ncclInt32, 0, comm, rig.stream));
        NCCL(ncclAllReduce(&variant, buffer, 1, ncclInt32, ncclSum, comm, rig.stream));
        EXPECT_RESULT(ncclGroupEnd(), ncclInvalidUsage);
    } else if (culprit && fault == DAEMON_DIES) {
        EXPECT_RESULT(comm_await_failure(comm), ncclSystemError);
        EXPECT_RESULT(ncclAllReduce(buffer, buffer, 1, ncclInt32, ncclSum, comm, rig.stream),
                      ncclSystemError);
    } else if (culprit && fault == RANK_DIES) {
        wait_to_be_killed();
    }
    volatile uint32_t *consumed = enqueue_consumer();
    ncclResult_t result = comm_await_failure(comm);
    if (!culprit) {
        EXPECT_RESULT(result, results[fault]);
        EXPECT_SAID("rank 2 (");
    }
    expect_held(consumed);
    end_communicator(rank, comm, (variant + variant / FAULTS) % ENDINGS, consumed);
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(a_failure_names_the_rank_and_holds_the_stream)
{
    enum fault fault = _i % FAULTS;
    struct job_spec spec = {.layout = _i < FAULTS && fault != DAEMON_DIES ? "000" : "001",
                            .run = suffer_a_fault};
    struct scenario scenario = scenario_start_job("", spec, _i);
    await_arrivals(&scenario, 6);
    if (fault == RANK_DIES)
        job_kill(&scenario.job, 2);
    if (fault == DAEMON_DIES)
        cluster_end_daemon(scenario.cluster, 1, SIGKILL);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
    char *output = front_output();
    ck_assert_msg(strstr(output, "rank 2 ("), "the ranks printed: %s", output);
    free(output);
}
END_TEST

static void outlive_the_daemon(struct rank *rank)
{
    front_open(rank, 0);
    ncclComm_t comm = comm_open(rank);
    void *buffer = numbers_of(0, COUNT);
    NCCL(ncclRecv(buffer, COUNT, ncclInt32, 0, comm, rig.stream));
    volatile uint32_t *consumed = enqueue_consumer();
    arrive(rank);
    EXPECT_RESULT(comm_await_failure(comm), ncclSystemError);
    await_phase(rank, 1);
    expect_held(consumed);
    NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    AWAIT(*consumed);
    ncclComm_t next;
    NCCL(ncclCommInitAll(&next, 1, &rig.device));
    sum_on(next);
    NCCL(ncclCommDestroy(next));
    NCCL(ncclCommDestroy(comm));
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(a_dead_daemon_holds_the_stream_and_its_successor_serves_the_next_communicator)
{
    struct scenario scenario = scenario_start("", "0", outlive_the_daemon);
    await_arrivals(&scenario, 1);
    cluster_end_daemon(scenario.cluster, 0, SIGKILL);
    cluster_restart_daemon(scenario.cluster, 0);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void ask_or_not(struct rank *rank)
{
    /* Rank 1 has asked before its call is refused, and so before its grace begins. */
    setenv("COLLD_NCCL_GRACE", "20ms", 1);
    front_open(rank, 0);
    ncclComm_t comm = comm_open(rank);
    void *buffer = numbers_of(rank->rank, COUNT);
    if (rank->rank == 0) {
        NCCL(ncclSend(buffer, 1, ncclInt32, 0, comm, rig.stream));
        arrive(rank);
        CU(StreamSynchronize(rig.stream));
        exit(2);
    }
    EXPECT_RESULT(comm_await_failure(comm), ncclRemoteError);
    EXPECT_RESULT(ncclBcast(buffer, 1, ncclInt32, 0, comm, rig.stream), ncclRemoteError);
    volatile uint32_t *consumed = enqueue_consumer();
    await_phase(rank, 1);
    expect_held(consumed);
    NCCL(ncclCommAbort(comm));
    device_memory.free(buffer);
    rig_close(rank);
}

START_TEST(only_a_program_that_never_asks_is_ended)
{
    struct scenario scenario = scenario_start("", "00", ask_or_not);
    await_arrivals(&scenario, 1);
    const char *socket = scenario.cluster->daemons[0].socket;
    struct output aborted = shell("collctl --socket %s abort $(collctl --socket %s groups | "
                                  "grep -o 'nccl-[0-9a-f]*' | head -n 1)",
                                  socket, socket);
    ck_assert_msg(!aborted.status, "%s", aborted.text);
    free(aborted.text);
    ck_assert_int_eq(wait_for_exit(scenario.job.pids[0]), EXIT_FAILURE);
    scenario.job.pids[0] = 0;
    set_phase(&scenario, 1);
    scenario_end(&scenario);
    char *output = front_output();
    ck_assert_msg(strstr(output, "ending process") && strstr(output, "in the 20ms"), "%s", output);
    free(output);
}
END_TEST

static void abort_when_done(struct rank *rank)
{
    front_open(rank, 0);
    ncclComm_t comm = comm_open(rank);
    sum_on(comm);
    if (rank->rank == 0)
        NCCL(ncclCommAbort(comm));
    meet(rank);
    if (rank->rank == 1) {
        NCCL(comm_await(comm));
        NCCL(ncclCommDestroy(comm));
    }
    rig_close(rank);
}

START_TEST(an_abort_with_nothing_in_flight_harms_nobody)
{
    struct scenario scenario = scenario_start("", "00", abort_when_done);
    scenario_end(&scenario);
}
END_TEST

SUITE(failures)
{
    use_front(tests);
    tcase_add_loop_test(tests, a_failure_names_the_rank_and_holds_the_stream, 0, 2 * FAULTS);
    tcase_add_test(tests,
                   a_dead_daemon_holds_the_stream_and_its_successor_serves_the_next_communicator);
    tcase_add_test(tests, only_a_program_that_never_asks_is_ended);
    tcase_add_test(tests, an_abort_with_nothing_in_flight_harms_nobody);
}
