/* Asks the daemons of some groups for snapshots, and gathers them into findings. */
#pragma once

#include "daemon/context/context.h"
#include "daemon/diagnosis/findings.h"

#define PEER_INSPECT "/colld.peer.Peer/Inspect"

struct inquiry_request {
    uid_t caller;
    const char *group; /* as in diagnosis.proto */
    uint32_t records;  /* finished calls of each rank */
    bool follows;      /* also asks the daemons of other groups that are stalled on those hosts */
    /* Runs once, later, within a few seconds. It may use the arena, which lasts until it returns.
     */
    void (*done)(void *user, struct arena *arena, const struct findings *findings);
    void *user;
};

void inquiry_start(struct context *context, const struct inquiry_request *question);

/* `owner` is the `struct forming`, as in the other methods of proto/peer.proto. */
void inquiry_on_inspect(void *owner, struct rpc_incoming *call, const void *request);
