/* Only a worker may touch its groups. A tour visits every worker in turn, on that worker's thread,
 * and comes back to the control thread. Visits never overlap, so they share data without a lock. */
#ifndef CONTEXT_EACH_WORKER_H
#define CONTEXT_EACH_WORKER_H

#include "daemon/context/context.h"

struct tour {
    void (*visit)(struct tour *tour, struct engine *engine);
    void (*done)(struct tour *tour); /* may free the tour */

    struct service *service;
    uint32_t stop;
    struct task task;
};

void tour_start(struct tour *tour, struct service *service);

#endif
