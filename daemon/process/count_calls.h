/* Asks each worker in turn how many calls it has in flight. An answer also shows that no worker is
 * stuck. */
#ifndef PROCESS_COUNT_CALLS_H
#define PROCESS_COUNT_CALLS_H

#include "daemon/context/each_worker.h"

struct census {
    struct service *service;
    void (*done)(struct census *census); /* on the control thread; the service may be closing */
    uint64_t before;                     /* later calls do not count */
    uint64_t calls;

    bool running;
    struct tour tour;
};

/* The caller fills in the fields above `calls`. Does nothing if this census is still running. */
void census_start(struct census *census);

#endif
