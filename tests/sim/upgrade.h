/* An upgrade of a simulated host, in the steps of daemon/process/upgrade.c. Its group and its
 * wires go through the packed state, and nothing else of them is kept. */
#pragma once

#include "daemon/base/handover.h"
#include "tests/sim/job.h"

struct sim_upgrade {
    struct sim_job *job;
    struct sim_host *host;

    enum hold hold;
    struct obstacle found;
    /* A bit for each phase of an operation, and each place of a posting, that it has carried. */
    unsigned phases, places;
    size_t promises;
    bool gated, broken; /* and whether a call that waited for its stream, and a broken group */
};

/* Call it between events. Returns whether the upgrade has happened, and may then start the next. */
bool sim_upgrade_try(struct sim_upgrade *upgrade);
/* Lets the host go on without it. */
void sim_upgrade_give_up(struct sim_upgrade *upgrade);
