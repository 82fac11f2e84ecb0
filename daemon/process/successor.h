/* The binary that takes this one's place: trying it out, and becoming it. inheritance.h is the
 * other side. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/base/handover.h"

/* The flag of a trial run, which reads a state from standard input, and if it could take that over,
 * prints this line last. */
#define TRIAL_FLAG "check_upgrade"
#define TRIAL_PASSED "this binary can take over\n"
/* The descriptors of the state and of the old binary. */
#define HANDOVER_VARIABLE "COLLD_HANDOVER"

struct successor {
    const char *path;
    char **argv;

    pid_t trial; /* zero unless that is running */
    int output;
    dev_t device; /* of the file that was tried */
    ino_t inode;
};

/* The caller fills in the fields above `trial`. */
bool successor_start_trial(struct successor *successor, const Handover__State *state,
                           struct text *why);
/* Returns whether the trial has ended, and then `why` is empty if it passed. */
bool successor_poll_trial(struct successor *successor, struct text *why);
/* Harmless if none is running. */
void successor_end_trial(struct successor *successor);

/* Returns only if the old binary goes on. */
void successor_exec(const struct successor *successor, const Handover__State *state,
                    struct text *why);
/* Whether the state's descriptors stay open through an exec. */
void successor_pass_descriptors(const Handover__State *state, bool passed);
