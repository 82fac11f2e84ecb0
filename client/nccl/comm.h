/* A communicator: one rank's membership of a colld group, on one GPU.
 *
 * Any thread may abort it while others are inside calls. So a function finds it by its handle, and
 * counts as a user until it returns. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "client/nccl/connection.h"

/* Guards the list of communicators, and their fields from `users` on. */
extern pthread_mutex_t comms_lock;
/* Broadcast when a user leaves, a call ends, or a communicator fails or stops. */
extern pthread_cond_t comms_changed;

struct settings {
    bool blocking;
    char name[64];
    int timeout_ms; /* negative: none */
    uint64_t grace; /* zero: none */
};

/* A call that libcolld may have in flight. */
struct flight {
    TAILQ_ENTRY(flight) node;
    colld_request *request; /* NULL while it is being submitted */
};

/* An operator from ncclRedOpCreatePreMulSum(). */
struct scalar {
    colld_type type;    /* zero if it is free */
    const void *on_gpu; /* NULL if `bits` have the value */
    uint64_t bits;
};

/* What a rank knows of a larger communicator while it waits to learn the id. */
struct growth {
    ncclUniqueId id;
    int size;
    struct settings settings;
};

struct comm {
    TAILQ_ENTRY(comm) node;
    ncclComm_t handle, parent;
    struct connection *connection;
    struct gpu gpu;
    struct settings settings;
    colld_group *group;
    colld_request *join;
    bool joins_later;     /* its parent, or with none it itself, does not block */
    ncclUniqueId next_id; /* from ncclCommGetUniqueId(), until a growth uses it; else zeros */
    struct growth growth;

    unsigned users;
    TAILQ_HEAD(, flight) flights;
    colld_request *side_call; /* for its last split without a color, or its last growth */
    struct scalar *scalars;
    size_t scalar_count;
    bool finalized;
    bool stopped; /* by its own rank, which takes no interest in failures from then on */

    ncclResult_t failure;
    struct text cause;
    bool asked; /* ncclCommGetAsyncError() has returned the failure */
    bool grace_runs;
};

/* comm.c */
/* With no group yet. It takes the reference to the connection, even if it fails. */
struct comm *comm_new(struct connection *connection, struct gpu gpu, struct settings settings);
/* Gives it a handle, once it has a group. */
ncclComm_t comm_publish(struct comm *comm);
void comm_free(struct comm *comm);
/* Under the lock. NULL if there is none. */
struct comm *comm_find(ncclComm_t handle);
/* Reports and returns NULL if there is none, which is ncclInvalidArgument. */
struct comm *comm_enter(const char *function, ncclComm_t handle);
void comm_exit(struct comm *comm);
/* Under the lock: whether it, or a communicator that is being made from it, has yet to form. */
bool comm_is_forming(const struct comm *comm);
/* Under the lock: ends the calls that streams have passed already. Returns whether any is left. */
bool comm_settle(const struct comm *comm);
void comms_settle(void);
/* Takes it off the list, waits for its other users, and frees it. The caller is a user. */
void comm_close(struct comm *comm);

/* failure.c */
/* Prints and keeps the first failure. Returns that one. */
ncclResult_t comm_fail(struct comm *comm, colld_status status, const char *sentence);
/* A stream is held for the failure, so end the process unless it asks or aborts in time. */
void comm_start_grace(struct comm *comm);
/* Ends its calls, and lets its streams go on. The caller is a user. */
void comm_stop(struct comm *comm, const char *reason);
ncclResult_t comm_abort(ncclComm_t handle);

/* settings.c */
/* From the environment and the config, which may be NULL. `parent` may be NULL too. */
ncclResult_t settings_read(const struct comm_config *config, const struct settings *parent,
                           struct settings *settings);

/* memory.c */
/* Drops the registrations of a communicator that has no call in flight. */
void registrations_drop(const struct comm *comm);
/* Takes back from the daemon the ranges that were deregistered while calls used them. */
void registrations_sweep(void);
