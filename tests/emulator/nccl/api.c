/* The calls, and the rules for making them. With EMULATED_NCCL_ABORT_HANGS set, an abort does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/cuda/state.h"
#include "tests/emulator/nccl/comm.h"

static _Thread_local struct {
    int depth, count;
    ncclComm_t comms[RANKS_MAX];
} group;

static atomic_int live_comms;

void require(bool condition, const char *rule)
{
    if (condition)
        return;
    fprintf(stderr, "emulated NCCL: %s\n", rule);
    abort();
}

void expect_launch(struct ncclComm *comm, bool due)
{
    if (atomic_exchange(&comm->launch_due, due) != due)
        cuEmulatorExpectLaunches(due ? 1 : -1);
}

__attribute__((destructor)) static void check_leaks(void)
{
    require(!live_comms, "a communicator was never freed");
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION(2, 18, 0); /* the oldest that colld takes */
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError ? "remote process exited" : "invalid usage";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return "";
}

/* The id is the path of a memfd, which like NCCL's bootstrap listener stays with this process. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    const char *ras = getenv("NCCL_RAS_ENABLE");
    require(ras && strcmp(ras, "0") == 0, "without NCCL_RAS_ENABLE=0 a port would open");
    int fd = memfd_create("emulated-nccl", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, sizeof(struct clique)))
        return ncclSystemError;
    *uniqueId = (ncclUniqueId){0};
    snprintf(uniqueId->internal, sizeof(uniqueId->internal), "/proc/%d/fd/%d", getpid(), fd);
    return ncclSuccess;
}

static ncclResult_t add_to_group(ncclComm_t comm)
{
    require(group.depth > 0, "a thread that serves several ranks must use group calls");
    for (int i = 0; i < group.count; i++)
        require(group.comms[i]->started == comm->started && group.comms[i] != comm,
                "a group call mixes initialisation with collectives, or has two for one rank");
    group.comms[group.count++] = comm;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    require(group.depth > 0, "ncclGroupEnd without ncclGroupStart");
    if (--group.depth || !group.count)
        return ncclSuccess;
    while (group.count) {
        ncclComm_t comm = group.comms[--group.count];
        comm->state = ncclInProgress;
        if (atomic_exchange(&comm->started, true))
            comm->called++;
        else
            require(pthread_create(&comm->thread, NULL, comm_run, comm) == 0, "out of threads");
    }
    return ncclInProgress;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    require(config && config->size == sizeof(*config), "the config needs NCCL_CONFIG_INITIALIZER");
    require(config->blocking == 0, "a blocking communicator cannot be aborted while it connects");
    if (nranks > RANKS_MAX || rank < 0 || rank >= nranks)
        return ncclInvalidArgument;
    ncclComm_t made = calloc(1, sizeof(*made));
    if (!made)
        return ncclSystemError;
    *made = (struct ncclComm){.id = commId, .rank = rank, .size = nranks};
    require(!cuCtxGetCurrent(&made->context) && !cuCtxGetDevice(&made->device),
            "no GPU is current");
    live_comms++;
    *comm = made;
    return add_to_group(made);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    while (getenv("EMULATED_NCCL_ABORT_HANGS"))
        pause();
    comm->aborted = true;
    if (comm->started)
        pthread_join(comm->thread, NULL);
    expect_launch(comm, false);
    live_comms--;
    free(comm);
    return ncclSuccess;
}

static ncclResult_t enqueue(ncclComm_t comm, struct operation operation)
{
    CUcontext context;
    require(comm->state != ncclInProgress, "a call came while the last one was in progress");
    require(!cuStreamGetCtx(operation.stream, &context) && context == comm->context,
            "the stream is not on the communicator's GPU");
    require(element_bytes(operation.signature.type) && operation.signature.op <= ncclAvg,
            "bad type or op");
    const char *indirect = getenv("NCCL_P2P_DIRECT_DISABLE");
    require(!group.count || (indirect && strcmp(indirect, "1") == 0),
            "before 2.23, ranks in one process need NCCL_P2P_DIRECT_DISABLE=1");
    comm->next = operation;
    expect_launch(comm, true);
    return comm->state ? comm->state : add_to_group(comm);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    return enqueue(
        comm, (struct operation){{count, ALL_REDUCE, datatype, op, 0}, sendbuff, recvbuff, stream});
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(
        comm, (struct operation){{count, REDUCE, datatype, op, root}, sendbuff, recvbuff, stream});
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    return enqueue(comm,
                   (struct operation){
                       {recvcount, REDUCE_SCATTER, datatype, op, 0}, sendbuff, recvbuff, stream});
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, (struct operation){
                             {sendcount, ALL_GATHER, datatype, 0, 0}, sendbuff, recvbuff, stream});
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, (struct operation){
                             {count, BROADCAST, datatype, 0, root}, sendbuff, recvbuff, stream});
}
