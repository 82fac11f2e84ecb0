/* One worker's side of the GPUs: its handles to them, and the jobs that it has on their streams. */
#pragma once

#include "daemon/device/cuda/gpu.h"

/* Jobs that a worker has on one GPU at once. The rest wait, and groups take turns by weight. */
#define LAUNCHES 32
/* Moves between GPUs without peer access that a worker has under way at once. */
#define BOUNCES 8

struct launch {
    struct list node;
    CUevent event;
    struct job *job;
    char *error; /* if it could not be launched; the stream has drained then */
};

struct handle {
    struct device device;
    struct runner *runner;
    struct gpu *gpu;
    struct list node; /* among its runner's busy handles */
    uint32_t launched;
    struct fair_queue waiting;
    struct launch *launches;
    struct list spare;
    struct list on_stream[GPU_STREAMS]; /* oldest first */
};

/* A move that goes down to pinned memory and up again, piece by piece. */
struct bounce {
    struct list node;
    struct runner *runner;
    char *buffer;
    struct job *move;
    uint64_t moved;
    struct job leg;
    struct job_operand operands[2];
};

struct runner {
    alignas(64) struct worker *worker;
    struct poller poller;
    struct list busy;
    struct handle handles[GPUS_MAX];

    struct gpu *bounce_owner; /* whose context the pinned memory came from */
    struct bounce bounces[BOUNCES];
    struct list spare_bounces;
    struct fair_queue waiting_moves;
};

/* runner.c */
void runners_new(struct gpu_set *set);
/* On the GPUs' thread, with the GPU's context current. */
bool runners_init(struct gpu *gpu, struct text *why);
void runners_fini(struct gpu *gpu);
void handle_submit(struct handle *handle, struct job *job);

/* bounce.c */
/* On the GPUs' thread, before the first such move. Repeatable. */
bool bounces_init(struct gpu *gpu, struct text *why);
void bounces_fini(struct gpu *gpu);
void bounce_submit(struct runner *runner, struct job *move);
