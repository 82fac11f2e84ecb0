/* Asks each worker in turn how many calls it has in flight. An answer also shows that no worker is
 * stuck. */
#ifndef PROCESS_COUNT_CALLS_H
#define PROCESS_COUNT_CALLS_H

#include "daemon/context/each_worker.h"

struct call_count {
    struct context *context;
    void (*done)(struct call_count *count); /* on the control thread; the daemon may be stopping */
    uint64_t before;                        /* later calls do not count */
    uint64_t calls;

    bool running;
    struct each_worker each;
};

/* The caller fills in the fields above `calls`. Does nothing if this count is still running. */
void count_calls(struct call_count *count);

#endif
