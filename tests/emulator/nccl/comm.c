/* A communicator's thread. With EMULATED_NCCL_STALLS set, its operations never end. */
#include "tests/emulator/nccl/comm.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NAP_US 200
#define GPUS_MAX 64

/* Which clique has kernels on each of this process's GPUs. */
static _Atomic(const struct clique *) spinning[GPUS_MAX];

static void check(CUresult result)
{
    require(result == CUDA_SUCCESS, "a CUDA call failed, as it does on a bad buffer or stream");
}

/* Returns false once waiting is pointless. As with NCCL, only a peer's exit gets noticed. */
static bool nap(struct ncclComm *comm, const struct seat *awaited)
{
    usleep(NAP_US);
    if (awaited && awaited->pid && kill(awaited->pid, 0) != 0)
        comm->state = ncclRemoteError;
    return !comm->aborted;
}

static bool meet(struct ncclComm *comm)
{
    int fd = open(comm->id.internal, O_RDWR | O_CLOEXEC);
    void *shared = mmap(NULL, sizeof(struct clique), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd >= 0)
        close(fd);
    if (shared == MAP_FAILED) {
        comm->state = ncclRemoteError;
        return false;
    }
    comm->clique = shared;
    struct seat *own = &comm->clique->seats[comm->rank];
    check(cuDeviceGetUuid(&own->gpu, comm->device));
    require(atomic_exchange(&own->pid, getpid()) == 0, "two communicators have one rank");
    for (const struct seat *seat = comm->clique->seats; seat < comm->clique->seats + comm->size;
         seat++) {
        while (!seat->pid)
            if (!nap(comm, NULL))
                return false;
        if (seat != own && memcmp(&seat->gpu, &own->gpu, sizeof(own->gpu)) == 0)
            comm->state = ncclInvalidUsage; /* one rank for each GPU */
    }
    return atomic_compare_exchange_strong(&comm->state, &(ncclResult_t){ncclInProgress},
                                          ncclSuccess);
}

static bool await_all(struct ncclComm *comm, size_t counter, uint32_t value)
{
    for (const struct seat *seat = comm->clique->seats; seat < comm->clique->seats + comm->size;
         seat++)
        while (*(const _Atomic uint32_t *)((const char *)seat + counter) < value ||
               getenv("EMULATED_NCCL_STALLS"))
            if (!nap(comm, seat))
                return false;
    return true;
}

static void exchange(struct ncclComm *comm, const struct signature *signature, size_t in_bytes,
                     uint32_t number)
{
    struct seat *own = &comm->clique->seats[comm->rank];
    if (!await_all(comm, offsetof(struct seat, finished), number - 1))
        return;
    memcpy(comm->clique->inputs[comm->rank], comm->pinned->data, in_bytes);
    own->signature = *signature;
    own->posted = number;
    if (!await_all(comm, offsetof(struct seat, posted), number))
        return;
    for (int rank = 0; rank < comm->size; rank++)
        require(memcmp(&comm->clique->seats[rank].signature, signature, sizeof(*signature)) == 0,
                "ranks issued different operations, or issued them in different orders");
    compute(comm, signature, comm->pinned->data);
    own->finished = number;
}

static void run_operation(struct ncclComm *comm, struct operation operation, uint32_t number)
{
    const struct signature *signature = &operation.signature;
    bool is_root = comm->rank == signature->root;
    size_t bytes = signature->count * element_bytes(signature->type);
    size_t in_bytes = bytes * (signature->kind == REDUCE_SCATTER ? (size_t)comm->size : 1);
    size_t out_bytes = bytes * (signature->kind == ALL_GATHER ? (size_t)comm->size : 1);
    CUdeviceptr flags;
    CUstream stream = operation.stream;
    require(in_bytes <= BUFFER_MAX_BYTES && out_bytes <= BUFFER_MAX_BYTES,
            "the emulation takes buffers of up to 4 MiB");
    check(cuMemHostGetDevicePointer(&flags, comm->pinned, 0));
    require(!atomic_exchange(&spinning[comm->device], comm->clique),
            "two communicators spin on one GPU");

    usleep(NAP_US); /* an event that is recorded meanwhile fires too early */
    if (signature->kind != BROADCAST || is_root)
        check(cuMemcpyDtoHAsync(comm->pinned->data, (CUdeviceptr)operation.in, in_bytes, stream));
    check(cuStreamWriteValue32(stream, flags + offsetof(struct pinned, downloaded), number, 0));
    check(cuStreamWaitValue32(stream, flags + offsetof(struct pinned, released), number,
                              CU_STREAM_WAIT_VALUE_GEQ));
    if (signature->kind != REDUCE || is_root)
        check(cuMemcpyHtoDAsync((CUdeviceptr)operation.out, comm->pinned->data, out_bytes, stream));
    expect_launch(comm, false);
    comm->state = ncclSuccess;

    while (comm->pinned->downloaded != number)
        usleep(NAP_US);
    exchange(comm, signature, in_bytes, number);
    spinning[comm->device] = NULL;
    comm->pinned->released = number;
    check(cuStreamSynchronize(stream));
}

void *comm_run(void *argument)
{
    struct ncclComm *comm = argument;
    check(cuCtxSetCurrent(comm->context));
    check(cuMemHostAlloc((void **)&comm->pinned, sizeof(struct pinned), CU_MEMHOSTALLOC_DEVICEMAP));
    comm->pinned->downloaded = comm->pinned->released = 0;
    bool connected = meet(comm);
    for (uint32_t done = 0; connected && !comm->aborted;) {
        if (comm->called > done)
            run_operation(comm, comm->next, ++done);
        else
            nap(comm, NULL);
    }
    check(cuMemFreeHost(comm->pinned));
    if (comm->clique)
        munmap(comm->clique, sizeof(struct clique));
    return NULL;
}
