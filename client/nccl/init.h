/* The steps that all ways of making a communicator share. `function` is the one that was called. */
#pragma once

#include "client/nccl/batch.h"
#include "client/nccl/id.h"

struct identity {
    const ncclUniqueId *id;
    int rank, size, device;
};

/* All of it, for a communicator without a parent. */
ncclResult_t init_rank(const char *function, ncclComm_t *out, struct identity identity,
                       const struct comm_config *config);
/* For an asynchronous join of the communicator's group. */
colld_join_options init_options(struct comm *comm);
/* Takes the communicator over. `status` is that of starting its join. */
ncclResult_t init_deliver(const char *function, struct comm *comm, colld_status status,
                          ncclComm_t *out);
/* Starts an ordinary join, and delivers. */
ncclResult_t init_join(const char *function, struct comm *comm, const struct meeting *meeting,
                       struct identity identity, ncclComm_t *out);
/* Waits for a request of the communicator's, or for its abort. */
ncclResult_t init_await(struct comm *comm, colld_request *request);
