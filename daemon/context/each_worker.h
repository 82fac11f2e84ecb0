/* Only a worker may touch its groups. This runs `visit` on every worker's thread in turn, and then
 * `done` on the control thread. Visits never overlap, so they share data without a lock. */
#pragma once

#include "daemon/context/context.h"

struct each_worker {
    void (*visit)(struct each_worker *each, struct engine *engine);
    void (*done)(struct each_worker *each); /* may free this */

    struct context *context;
    uint32_t next;
    struct task task;
};

void each_worker_start(struct each_worker *each, struct context *context);
