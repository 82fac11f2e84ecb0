/* Handing agreed operations to the fabric (fabric.h).
 *
 * Whether it can take one depends on where each rank's buffers are, so every host casts a vote in
 * the agreement. The operation then starts in the order that host 0 announces: on the fabric if no
 * host declined, and otherwise as a plan. */
#ifndef CORE_OFFLOAD_H
#define CORE_OFFLOAD_H

#include "daemon/core/reader.h"
#include "daemon/seam/offload.h"

struct group;
struct op;

/* A group's part. Zero until it has a team. */
struct handoff {
    struct team *team;
    struct teammate *mates;
    uint32_t voters; /* operations that have voted for it, and not ended */
    bool used, has_id, aborted;
    uint8_t id[FABRIC_ID_BYTES];
    struct fabric_job ask;
    struct task_queue waiting; /* for the id */
};

/* An operation's part. */
struct handed {
    struct op *op;
    struct fabric_job job;
    bool started;
};

/* For a matched operation. Returns whether it is put to the vote; if the call named the fabric and
 * this host cannot use it, breaks the group as well. */
bool handoff_vote(struct op *op);
/* Calls op_ran() later. */
void handoff_start(struct op *op);
/* Returns whether the operation has yet to hear from the fabric. */
bool handoff_cancel(struct op *op);
void handoff_forget(struct op *op);

bool handoff_on_id(struct group *group, uint32_t from, struct reader *reader);
void handoff_fini(struct group *group);

#endif
