/* Starting a job on this host: its ranks, and private daemons if it needs them. */
#pragma once

#include <sys/types.h>

#include "proto/support/socket_path.h"
#include "tools/collctl/collctl.h"

#define DAEMONS_MAX 256

struct job {
    const char *socket; /* of the daemon to use, or NULL */
    uint32_t ranks;
    uint32_t daemons;    /* private ones; with zero, one only if no daemon runs */
    bool keep_going;     /* when a rank fails, leave the others to it */
    bool like_torchrun;  /* set its variables too */
    const char *preload; /* a library for the ranks, and not for the daemons; or NULL */
    char **argv;
};

/* Returns the exit status: that of the first rank to fail. */
int launch(const struct job *job);

/* preload.c */
/* Fills in `path`, of PATH_MAX bytes, and returns it. Complains and returns NULL on failure. */
const char *find_nccl_front(char *path);
/* Puts the library first in this process's LD_PRELOAD. */
bool preload_first(const char *library);

/* daemons.c */
struct daemons {
    uint32_t count; /* zero when the job uses a daemon that was running */
    char folder[SOCKET_PATH_MAX - 24];
    char shared_socket[SOCKET_PATH_MAX];
    char coordinator[300];
    pid_t pids[DAEMONS_MAX];
};

/* Complains on failure. daemons_stop() is due either way. */
bool daemons_start(struct daemons *daemons, const struct job *job);
void daemons_socket(const struct daemons *daemons, uint32_t index, char path[SOCKET_PATH_MAX]);
void daemons_stop(struct daemons *daemons);

/* A child that ends when this process does, with `signal`. Returns its pid, zero in it, or -1. */
pid_t fork_child(int signal);
