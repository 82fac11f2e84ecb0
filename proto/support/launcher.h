/* A rank's identity, from what its launcher has put in the environment. */
#pragma once

#include <stdbool.h>

#include "proto/support/text.h"

struct launched {
    int rank, size;          /* -1 and 0 for a newcomer */
    struct text name;        /* the same on all ranks of a job, and on no other job's */
    struct text coordinator; /* empty for this host's daemon */
};

/* What a rank knows besides its environment. */
struct launch_site {
    const char *coordinator; /* the caller's own choice, or NULL */
    const char *daemon_address;
    /* Whether it has namespaces apart from its daemon's. A port or a pid may then be another
     * job's too. */
    bool has_own_network, has_own_pids;
};

/* Whether a launcher has started this process, or one of its ancestors. */
bool launcher_is_present(void);
/* Only the rank, or -1. */
int launcher_rank(void);
bool launcher_read(struct launched *launched, const struct launch_site *site, struct text *why);
