/* One plan, being carried out. */
#pragma once

#include "daemon/algo/cost.h"
#include "daemon/exec/executor.h"

/* What one of the plan's parties brings. */
struct run_party {
    struct party party;
    char *in, *out; /* unless staged */
    const uint64_t *counts;
    uint64_t bytes;
    struct window *window;
    void *call;              /* the owner's name for it, in errors and copies */
    struct stream_word done; /* optional */
};

struct run {
    /* From the owner. */
    struct workspace *workspace;
    const struct run_party *parties;
    uint32_t party_count;
    char *payload;
    uint64_t operation; /* in the tags of its chunks */
    enum lane_id lane;
    bool ends_calls; /* nothing comes after it, so its last step may store the parties' `done` */
    bool restarts;   /* the last binary had begun it, and may have given credit for its chunks */
    void (*started)(struct run *run); /* optional: its first slice holds its registers */
    /* Runs once, as one of the executor's tasks, when no step touches a buffer any more. */
    void (*done)(struct run *run);

    bool active, failed;
    uint64_t place_in_lane;              /* higher than that of any run before it */
    uint64_t bytes_sent, bytes_received; /* over every plan that this has run */

    /* The executor's. */
    struct call_spec spec;
    enum plan_part part;
    struct choice choice;
    struct cached_plan *cached; /* NULL while it waits far back in its lane */
    struct list node;
    struct task task;
    uint64_t next_slice, next_batch, begun, footprint;
    uint32_t next_strand;
    uint32_t live;     /* slices, batches and reservations */
    uint32_t working;  /* steps and chains in flight, other than transfers */
    bool irreversible; /* before `ends_calls`: a chunk has travelled, or an input is overwritten */
};

void run_start(struct run *run, const struct call_spec *spec, enum plan_part part,
               struct choice choice);
/* False if it is not active, or only waits in its lane, so that it could as well start again. */
bool run_has_begun(const struct run *run);
/* For one that runs ahead of its agreement: whether it only waits for other hosts, and has done
 * nothing that it could not do again. */
bool run_can_restart(const struct run *run);
/* Starts no more steps. Harmless on a run that is not active. */
void run_cancel(struct run *run);
/* Ends a run that only waits in its lane, at once and with no `done`. False for any other. */
bool run_withdraw(struct run *run);

/* Starts what queued behind cancelled runs, or was held. */
void workspace_resume(struct workspace *workspace);
/* Frees its plans and its scratch. No run may be active. Repeatable. */
void workspace_clear(struct workspace *workspace);
