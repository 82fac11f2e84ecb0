/* One worker's side of the GPUs: its handles to them, and the chains that it has on their streams.
 */
#pragma once

#include "daemon/device/cuda/gpu.h"
#include "daemon/device/cuda/kernel_launch.h"

/* Chains that a worker has on one GPU at once. The rest wait, and groups take turns by weight. */
#define LAUNCHES 32
/* Moves between GPUs without peer access that a worker has under way at once. */
#define BOUNCES 4

struct launch {
    struct list node;
    CUevent event;
    struct chain *chain;
    uint64_t gpus; /* a bit for each that has work of it */

    /* After an error, the GPUs' thread waits for its streams. */
    char *error;
    struct gpu_set *set;
    struct task drain;
    _Atomic bool draining;
};

struct handle {
    struct device device;
    struct runner *runner;
    struct gpu *gpu;
    struct list node; /* among its runner's busy handles */
    uint32_t launched;
    /* Launches with an error that their run has yet to hear of. It may go on to its last chain, so
     * chains that come or wait meanwhile store no words. */
    uint32_t failing;
    struct fair_queue waiting;
    struct launch *launches;
    struct list spare;
    struct list on_stream[ALL_STREAMS]; /* oldest first */

    /* For the chain that is being enqueued. A wait holds on to the record that it found, so the
     * next chain can use the same events. */
    CUevent *events;
    size_t event_count, event_capacity, events_used;
    uint32_t streams_used; /* a bit for each */
};

/* A stream of a GPU. */
struct position {
    struct handle *handle;
    uint32_t stream;
};

struct runner {
    alignas(64) struct worker *worker;
    struct poller poller;
    struct list busy;
    struct handle handles[GPUS_MAX];

    /* For the chain that is being enqueued. */
    uint64_t gpus_used;
    struct handle *current; /* whose context is */
    struct step_end {
        struct position position; /* no handle until the step is enqueued */
        CUevent event;            /* if a step on another stream follows */
    } * ends;
    size_t end_capacity;

    struct gpu *bounce_owner; /* whose context the pinned memory came from */
    char *bounces;
    struct handle *bounced_to[BOUNCES]; /* whose upload read each buffer last */
    uint32_t next_bounce;
};

/* runner.c */
void runners_new(struct gpu_set *set);
void runners_free(struct gpu_set *set);
/* On the GPUs' thread, with the GPU's context current. */
bool runners_init(struct gpu *gpu, struct text *why);
void runners_fini(struct gpu *gpu);

/* chain.c */
/* Enqueues every step, and records the launch's event after them all, on the stream of `home` that
 * it returns in `stream`. Even if this fails, some of the steps may be on their streams. */
bool chain_enqueue(struct handle *home, struct launch *launch, uint32_t *stream, struct text *why);
/* Makes its context current, and counts the stream among the chain's. NULL if that fails. */
CUstream chain_enter(struct position position, struct text *why);
/* Has the work from now on at `later` wait for the work so far at `earlier`. */
bool chain_order(struct position earlier, struct position later, struct text *why);

/* launch.c */
uint64_t pass_bytes(const struct pass *pass, uint32_t operand);
/* With the operands as `gpu` addresses them. */
bool launch_prepare(struct gpu *gpu, const struct pass *pass, struct kernel_launch *launch,
                    struct text *why);
bool launch_kernel(struct gpu *gpu, struct kernel_launch *launch, CUstream stream,
                   struct text *why);
bool launch_copy(struct position position, struct job_operand source, struct job_operand target,
                 uint64_t bytes, struct text *why);
void launch_count(struct position position, uint64_t bytes);

/* bounce.c */
/* On the GPUs' thread, before the first such move. Repeatable. */
bool bounces_init(struct gpu *gpu, struct text *why);
void bounces_fini(struct gpu *gpu);
/* Starts on the source's download stream, and ends on the target's upload stream. */
bool bounce_enqueue(struct runner *runner, const struct pass *move, struct text *why);
