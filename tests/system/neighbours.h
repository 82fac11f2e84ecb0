/* What the neighbours' soak (neighbours.c) shares with the jobs that it runs (neighbour_jobs.c). */
#pragma once

#include "tests/support/scenario.h"

struct neighbourhood {
    struct cluster *cluster;
    int scale; /* 1 in `make test`, and NEIGHBOURS_FULL_SCALE in the long run */
    struct scenario steady;
    pid_t asker; /* runs `collctl status` again and again */
};

#define NEIGHBOURS_FULL_SCALE 60

/* In a network of the test's own, a name server that never answers. Otherwise -1. */
extern int neighbours_name_server;

/* Returns once the steady job has made more calls, some of them on links that it did not have. */
void steady_await_progress(const struct neighbourhood *place);

/* Each runs to its end, and fails unless it got results or errors that are right for it. */
struct neighbour {
    const char *name;
    void (*run)(const struct neighbourhood *place);
};

/* A NULL name ends it. */
extern const struct neighbour neighbours[];
