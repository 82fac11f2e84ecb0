/* A team's communicators, on the NCCL thread. */
#pragma once

#include "daemon/device/cuda/gpu.h"
#include "daemon/device/nccl/library.h"
#include "daemon/seam/offload.h"

struct communicator {
    uint32_t rank;
    struct gpu *gpu;
    ncclComm_t comm;
    CUstream stream;
    CUevent event;
};

enum team_phase {
    TEAM_IDLE,
    TEAM_CONNECTING,
    TEAM_ISSUING, /* NCCL has yet to put the job's kernels on the streams */
    TEAM_RUNNING,
    TEAM_FAILING, /* NCCL has reported an error, whose true cause the core may be about to learn */
    TEAM_ABORTING,
    TEAM_ABORTED
};

struct team {
    /* Under the engine's lock. */
    struct list node, jobs;
    bool abort_wanted, released, close_wanted;

    struct nccl_engine *engine;
    struct worker *worker;
    uint32_t size, count;
    uint64_t patience;

    /* The thread's. */
    const struct nccl *nccl;
    enum team_phase phase;
    bool connected;
    bool holds_gpus; /* their `no_nccl` */
    bool wedged;     /* its abort never returned */
    uint64_t deadline;
    struct text failure;
    struct abort_request *abort;
    struct communicator ranks[];
};

enum team_progress { TEAM_WAITS, TEAM_MOVED, TEAM_JOB_DONE, TEAM_JOB_FAILED };

/* Takes the oldest job, or with NULL only the abort, as far as it goes without blocking. */
enum team_progress team_advance(struct team *team, struct offload_job *job, bool aborts);
