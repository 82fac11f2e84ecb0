/* What a thread has asked for since its outermost ncclGroupStart(). NCCL calls that a group; here a
 * group is colld's. Outside of one, each function is a batch by itself. */
#pragma once

#include "client/nccl/call.h"

/* It is a user of `comm` when it starts, and must end that. */
typedef ncclResult_t task_function(struct comm *comm, ncclComm_t *out);

void batch_begin(void);
/* `result` is the caller's own. An error drops the batch's calls, as in NCCL. */
ncclResult_t batch_end(ncclResult_t result);
/* Between those two. The call is copied. */
ncclResult_t batch_add_call(const struct call *call);
/* Tasks run in order, after the calls have been enqueued. */
ncclResult_t batch_add_task(const char *function, task_function *run, ncclComm_t handle,
                            ncclComm_t *out);
