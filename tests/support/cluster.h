/* Real daemons on loopback, and jobs of real processes on them. */
#pragma once

#include <string.h>

#include "colld.h"
#include "tests/support/process.h"

#define CLUSTER_MAX 64
#define JOB_MAX 1024
/* A flag with which the daemon runs every call, also for a group on one host. */
#define NO_BOARD " --board-limit 0"

struct test_daemon {
    pid_t pid; /* zero once it has been reaped */
    char socket[100], log[100];
    char address[100];
};

struct cluster {
    char folder[64];
    const char *flags;
    const char *program; /* of the daemons that start from now on; NULL is the build's colld */
    int count;
    struct test_daemon daemons[CLUSTER_MAX];
};

/* `flags` are more flags for every daemon, split by the shell; or "". */
struct cluster *cluster_new(int daemons, const char *flags);
/* Stops the daemons that are left, and fails unless they exit cleanly. */
void cluster_free(struct cluster *cluster);
/* Sends a signal that ends the daemon, and returns its exit status. */
int cluster_end_daemon(struct cluster *cluster, int daemon, int signal);
/* On the same socket, and a new port. */
void cluster_restart_daemon(struct cluster *cluster, int daemon);
/* Fails unless `collctl upgrade` succeeds. Returns the pause that it reports, in milliseconds. */
double cluster_upgrade(const struct cluster *cluster, int daemon);
/* With every line that the daemon has logged so far. The caller frees it. */
char *daemon_log(const struct test_daemon *daemon);
/* A number from `collctl status --json`. */
long long cluster_status(const struct cluster *cluster, int daemon, const char *field);

/* What a rank's function gets, in its own process. Use EXPECT there, not Check. */
struct rank {
    const struct cluster *cluster;
    int rank, size, daemon;
    const char *name;
    colld_join_options options;
    colld_client *client; /* disconnected afterwards, unless the function sets it to NULL */
    colld_group *group;
    void *argument;
};

struct job_spec {
    const char *layout;   /* each rank's daemon, as digits: "0102" */
    const int *daemon_of; /* or this, with `size` */
    int size;
    const char *name;           /* default: a fresh one */
    colld_join_options options; /* the coordinator defaults to daemon 0, the timeout to a minute */
    bool unjoined;              /* only connect, and leave the join to the function */
    void (*run)(struct rank *rank);
    void *argument;
};

struct test_job {
    int size;
    pid_t pids[JOB_MAX]; /* zero once reaped */
};

struct test_job job_start(const struct cluster *cluster, struct job_spec spec);
/* Fails unless every rank that is left exits with status zero. */
void job_wait(struct test_job *job);
/* Kills a rank and reaps it. */
void job_kill(struct test_job *job, int rank);
/* job_start() and job_wait(), on a cluster made for the layout. */
void run_job(const char *flags, struct job_spec spec);

void expect_status(const char *file, int line, const char *call, colld_status got,
                   colld_status wanted);
#define EXPECT_STATUS(call, wanted) expect_status(__FILE__, __LINE__, #call, call, wanted)
#define EXPECT_OK(call) expect_status(__FILE__, __LINE__, #call, call, COLLD_OK)
#define EXPECT_ERROR_HAS(part)                                                                     \
    EXPECT_MSG(strstr(colld_last_error(), part), "\"%s\" is not in: %s", part, colld_last_error())
