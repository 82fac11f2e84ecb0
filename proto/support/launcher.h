/* A rank's identity, from what its launcher has put in the environment. */
#pragma once

#include <stdbool.h>

#include "proto/support/text.h"

struct launched {
    int rank, size;
    struct text name;        /* the same on all ranks of a job, and on no other job's */
    struct text coordinator; /* empty for this host's daemon */
};

/* Whether a launcher has started this process, or one of its ancestors. */
bool launcher_is_present(void);
/* `coordinator` is the caller's own choice, or NULL. */
bool launcher_read(struct launched *launched, const char *coordinator, struct text *why);
