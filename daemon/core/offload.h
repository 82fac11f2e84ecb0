/* Offloading agreed operations to NCCL (seam/offload.h).
 *
 * Whether it can take one depends on where each rank's buffers are, so every host casts a vote in
 * the agreement. The operation then starts in the order that host 0 announces: on NCCL if no
 * host declined, and otherwise as a plan. */
#pragma once

#include "daemon/core/reader.h"
#include "daemon/seam/offload.h"

struct group;
struct op;

/* A group's part. Zero until it has a team. */
struct group_offload {
    struct team *team;
    struct nccl_rank *ranks;
    uint32_t voters; /* operations that have voted for it, and not ended */
    bool used, has_id, aborted;
    uint8_t id[OFFLOAD_ID_BYTES];
    struct offload_job ask;
    struct task_queue waiting; /* for the id */
};

/* An operation's part. */
struct op_offload {
    struct op *op;
    struct offload_job job;
};

/* For a matched operation. Returns whether it is put to the vote; if the call named NCCL and
 * this host cannot use it, breaks the group as well. */
bool offload_vote(struct op *op);
void offload_start(struct op *op, void (*done)(struct offload_job *, const char *));
/* NCCL cannot drop one operation and keep the rest, so this fails all that have started. */
void offload_abort(struct group *group);
void offload_forget(struct op *op);

bool offload_on_id(struct group *group, uint32_t from, struct reader *reader);
/* This host has no rank left. */
void offload_release(struct group *group);
void offload_fini(struct group *group);
