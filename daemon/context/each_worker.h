/* Only a worker may touch its groups. This runs `visit` on every worker's thread in turn, and then
 * `done` on the control thread. Visits never overlap, so they share data without a lock. A worker
 * that does not start its visit within two seconds is stuck, and is passed over until it moves. */
#pragma once

#include "daemon/context/context.h"

struct each_worker {
    void (*visit)(struct each_worker *each, struct engine *engine); /* optional */
    void (*done)(struct each_worker *each);                         /* may free this */

    bool running;
    bool incomplete; /* a worker was passed over */
    struct context *context;
    uint32_t next;
    struct task task;
};

void each_worker_start(struct each_worker *each, struct context *context);
/* Whether some worker has been stuck for at least that long. If so, `why` says which. */
bool each_worker_find_stuck(const struct context *context, uint64_t duration, struct text *why);
