/* A collective, a send or a receive, from its checked arguments to its end. */
#pragma once

#include "client/nccl/comm.h"
#include "proto/shape.h"

struct call {
    STAILQ_ENTRY(call) node; /* in its batch */
    const char *function;
    enum call_kind kind;
    ncclComm_t handle;
    const void *in;
    void *out;
    size_t count;
    colld_type type;
    colld_op op;
    struct scalar scalar; /* its type is zero unless the input is multiplied */
    int peer;             /* or the root */
    CUstream stream;
    CUevent launch_event;

    struct comm *comm;
    struct flight flight;
    _Atomic unsigned references; /* the batch's, and libcolld's */
    bool fails;                  /* it was not submitted, and its stream must not go on */
};
STAILQ_HEAD(calls, call);

/* Both empty the list. */
ncclResult_t calls_run(struct calls *calls);
void calls_drop(struct calls *calls);
