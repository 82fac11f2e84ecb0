/* A simulated job: a group, and for each rank a script of calls. A rank submits its script without
 * waiting, checks each result, and departs when all have ended. */
#pragma once

#include "tests/sim/sim.h"

/* A collective, or a send with its receive. */
struct sim_op {
    struct model model;
    char key[16]; /* empty if it has none */
    uint32_t sender;
    uint64_t tag, salt;
};

struct sim_call {
    struct call call;
    struct sim_op *op;
    struct buffers buffers;
    uint32_t *memory;    /* freed when it ends, so that a late access is caught */
    bool ended, in_time; /* the last: it ended while its rank was alive */
};

struct sim_rank {
    struct member_ops ops;
    struct sim_job *job;
    struct sim_host *host;
    struct sim_worker *worker; /* that owns its group there */
    struct member *member;
    uint32_t rank;
    char *windows;
    struct buffer copies;
    struct sim_call *script;
    size_t length, capacity, next, ended;
    enum departure gone; /* zero while it is there */
    bool stopped, released;
    colld_status status; /* the group's failure, if the rank saw one */
    char *cause;
};

struct sim_job {
    struct sim *sim;
    struct roster *roster;
    uint32_t size;
    struct sim_rank *ranks;
    struct sim_op **ops;
    size_t op_count, op_capacity;
    int32_t timeout_ms;
    uint32_t starting;   /* hosts that have yet to start the group */
    bool exits_on_error; /* as soon as one call fails */
    bool lingers;        /* ranks stay until they are killed */
    bool last_waits;     /* a rank makes its last call only when all its others have ended */
};

struct sim_job *sim_job_new(struct sim *sim, const uint32_t *host_of, uint32_t size,
                            unsigned flags);
/* Fails if a call or a member is left. */
void sim_job_free(struct sim_job *job);

/* Appends to every rank's script. Takes the model over. */
struct sim_op *sim_job_add(struct sim_job *job, struct model model, const char *key);
void sim_job_add_message(struct sim_job *job, uint32_t from, uint32_t to, uint64_t tag,
                         uint64_t count, bool any_source);
/* Random ordered, keyed and point-to-point calls, in a different order on each rank. */
void sim_job_add_traffic(struct sim_job *job, uint32_t calls, uint64_t most);
void sim_job_start(struct sim_job *job);

void sim_rank_depart(struct sim_rank *rank, enum departure how);
void sim_rank_kill(struct sim_rank *rank);
/* Stops the host cleanly, with no time for calls to finish. */
void sim_job_stop_host(struct sim_job *job, uint32_t host);
/* Also cuts the host off. */
void sim_job_kill_host(struct sim_job *job, uint32_t host);
/* Whether every call of every rank succeeded. Their results were checked as they ended. */
bool sim_job_succeeded(const struct sim_job *job);

/* rank.c */
void sim_rank_attach(struct sim_rank *rank, struct member *member);
void sim_rank_start(struct sim_rank *rank);
