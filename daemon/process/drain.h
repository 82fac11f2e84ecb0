/* A gentle stop. From its start no rank may join a group. The groups that exist carry on, since a
 * call in flight may need others' next calls, until the calls made before the start have ended or
 * drain_timeout has passed. */
#pragma once

#include "daemon/api/api.h"
#include "daemon/context/each_worker.h"

/* Stopping cancels gRPC calls, so the answer to a request to drain gets this long to leave. */
#define DRAIN_ANSWER_MS 200

struct drain {
    struct api *api;
    void (*done)(struct drain *drain);

    struct each_worker count;
    uint64_t calls, before; /* later calls do not count */
    uv_timer_t timer;
    uint64_t deadline;
    unsigned settling; /* rounds before the count means anything */
};

/* The caller fills in the fields above `count`. */
void drain_open(struct drain *drain);
/* Repeatable. `done` runs no sooner than `delay_ms` from now. */
void drain_start(struct drain *drain, const char *cause, uint64_t delay_ms);
void drain_close(struct drain *drain);
