/* What the subsystems of the control thread share. Each keeps its own state elsewhere. This folder
 * runs on the control thread, but for the functions that say that they run on a worker. */
#pragma once

#include "daemon/base/task_thread.h"
#include "daemon/context/cordon.h"
#include "daemon/context/quota.h"
#include "daemon/forming/forming.h"
#include "daemon/link/mesh.h"
#include "daemon/loop/chores.h"
#include "daemon/seam/gpus.h"
#include "proto/rpc/rpc.h"

#define HOST_ONLY_BUILD "the daemon was built without the CUDA Toolkit, for host memory only"

enum phase {
    PHASE_SERVING,
    PHASE_DRAINING, /* groups carry on, but no rank may join one */
    PHASE_STOPPING,
};

struct context {
    uv_loop_t *loop;
    struct mailbox *mailbox;
    struct rpc *rpc;
    const struct config *config;
    const struct host *self;
    struct worker *workers;
    struct task_thread *background; /* frees memory, which can take many seconds */
    struct task_thread *inspector;  /* reads /proc for snapshots, which must not wait for that */
    struct mesh *mesh;
    struct gpus *gpus;                        /* NULL in a build for host memory only */
    void (*stopped)(struct context *context); /* after context_stop(), once nothing is held */

    uint64_t started;
    _Atomic enum phase phase; /* workers may read it */
    uint32_t holds;
    uint64_t upgrades;
    uint64_t stuck_since[WORKERS_MAX]; /* zero for a worker that moves; see each_worker.h */
    struct task trim;
    _Atomic bool trim_due;
    struct chores chores;
    struct reserve reserve;
    struct quotas quotas;
    struct cordon cordon;
    struct ledger ledger;       /* what has been collected from the workers' */
    int64_t certificate_expiry; /* in seconds since 1970; zero without TLS */
    struct forming forming;
    struct api *api; /* for the methods that peers call, whose owner is `forming` */
};

/* The caller fills in the fields above `started`. */
void context_init(struct context *context);
/* Sets `forming` up. */
void forming_io_init(struct context *context);
/* Cancels every gRPC call. The phase is PHASE_STOPPING by now. */
void context_stop(struct context *context);
void context_fini(struct context *context);

/* Round the time that an object spends on another thread, which the daemon must outlast. */
void context_hold(struct context *context);
void context_release(struct context *context);

/* On any thread, after freeing much: soon gives the heap's free pages back to the system. */
void context_trim(struct context *context);

/* The calls that have ended, on all workers. */
uint64_t context_calls(const struct context *context);

static inline struct context *context_of(struct forming *forming)
{
    return container_of(forming, struct context, forming);
}
