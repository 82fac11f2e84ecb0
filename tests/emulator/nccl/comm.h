/* An emulated libnccl.so.2, on the emulated CUDA driver. It shows that the daemon keeps to NCCL's
 * rules, and nothing about speed. A broken rule aborts the process.
 *
 * Each communicator has a thread that finishes its calls a little later, as NCCL does when it must
 * not block. An operation is a download, a wait on the stream, and an upload; in between, the
 * thread meets the other ranks in shared memory. */
#pragma once

#include <cuda.h>
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* nccl.h declares these two without prototypes. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

#define RANKS_MAX 16
#define BUFFER_MAX_BYTES (4U << 20)

enum kind { ALL_REDUCE = 1, REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST };

/* What all ranks must agree on. */
struct signature {
    uint64_t count;
    int32_t kind, type, op, root;
};

struct operation {
    struct signature signature;
    const void *in;
    void *out;
    CUstream stream;
};

/* The shared memory behind a unique id. */
struct clique {
    struct seat {
        _Atomic int pid;
        CUuuid gpu;
        _Atomic uint32_t posted, finished;
        struct signature signature;
    } seats[RANKS_MAX];
    char inputs[RANKS_MAX][BUFFER_MAX_BYTES];
};

struct ncclComm {
    ncclUniqueId id;
    int rank, size;
    CUcontext context;
    CUdevice device;
    struct clique *clique;
    pthread_t thread;
    _Atomic ncclResult_t state;
    atomic_bool aborted, started, launch_due;

    struct operation next;
    _Atomic uint32_t called; /* operations that have left their group call */
    struct pinned {
        _Atomic uint32_t downloaded, released;
        char data[BUFFER_MAX_BYTES];
    } * pinned; /* room for one input or output */
};

void require(bool condition, const char *rule);
void expect_launch(struct ncclComm *comm, bool due);
size_t element_bytes(ncclDataType_t type);

/* The communicator's thread. */
void *comm_run(void *argument);
/* Computes this rank's output from every rank's input. */
void compute(const struct ncclComm *comm, const struct signature *signature, char *out);
