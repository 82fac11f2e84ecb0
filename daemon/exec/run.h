/* The executor. It runs any plan, slice by slice, on whatever places its operands name. */
#ifndef EXEC_RUN_H
#define EXEC_RUN_H

#include "daemon/core/engine.h"
#include "daemon/exec/cached_plan.h"

struct run {
    /* From the owner. */
    struct group *group;
    struct program *program;   /* a reference, which the run takes over */
    struct call *const *calls; /* by party */
    char *payload;
    uint64_t operation; /* in the tags of its chunks */
    enum lane_id lane;
    void (*started)(struct run *run); /* optional: its first slice holds its registers */
    /* Runs once, from engine_run(), when no step touches a buffer any more. */
    void (*done)(struct run *run);

    bool active, failed;
    uint64_t bytes_sent, bytes_received; /* over every plan that this has run */

    /* The executor's. */
    struct list node;
    struct task task;
    uint64_t next_slice, begun, footprint;
    uint32_t next_strand, live;
};

void run_start(struct run *run);
/* Starts no more steps. Harmless on a run that is not active. */
void run_cancel(struct run *run);
/* After cancelling, starts what queued behind the cancelled runs. */
void run_resume_lanes(struct group *group);

void run_free_slices(struct program *program);
void run_free_lanes(struct group *group);
void run_free_spares(struct engine *engine);

#endif
