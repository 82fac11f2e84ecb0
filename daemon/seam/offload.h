/* The seam to a library that runs a whole collective on GPUs by itself: NCCL. Each engine has its
 * own handle, and uses it from its own thread. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/task.h"
#include "proto/shape.h"

#define OFFLOAD_ID_BYTES 128

/* A group's ranks on this host, each on a GPU of its own, and their communicators. */
struct team;

struct nccl_rank {
    uint32_t rank;
    uint8_t place;
};

struct offload_job {
    /* With kind zero, the job is to fill `id` in. Otherwise `id` is the team's. */
    struct shape shape;
    uint8_t *id;
    struct offload_buffers {
        const void *in;
        void *out;
    } * buffers; /* by rank of the team */
    /* Runs once, on the engine's thread, and never from within a call to NCCL. */
    void (*done)(struct offload_job *job, const char *error);

    /* For NCCL's use. */
    struct list node;
    struct task task;
    char *error;
};

struct offload {
    /* Takes the GPUs for this team alone: its kernels spin, so two teams that shared a GPU would
     * need one launch order on every host. NULL and the reason if one is taken. */
    struct team *(*open)(struct offload *offload, uint32_t size, const struct nccl_rank *ranks,
                         uint32_t count, struct text *why);
    /* Jobs run in order, and every host must submit the same ones. */
    void (*submit)(struct team *team, struct offload_job *job);
    /* Fails its jobs, now and later, without waiting for another host. */
    void (*abort)(struct team *team);
    /* It must have no job left. */
    void (*close)(struct team *team);
    /* It has had its last job, so another team may take its GPUs. Its connections stay until it is
     * closed, since other hosts may still be receiving over them. */
    void (*release)(struct team *team);
};
