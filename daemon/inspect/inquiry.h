/* Asks the daemons of some groups for snapshots, and gathers them into findings. */
#pragma once

#include "daemon/context/context.h"
#include "daemon/diagnosis/findings.h"

#define PEER_INSPECT "/colld.peer.Peer/Inspect"
/* A daemon that takes longer counts as unreachable. */
#define INQUIRY_ANSWER_LIMIT (3 * SECOND)

struct inquiry_request {
    uid_t caller;
    const Snapshot *among;   /* where to look for the group, if not on this daemon */
    const char *group;       /* as in diagnosis.proto */
    uint32_t records;        /* finished calls of each rank */
    uint32_t records_in_all; /* fewer of each, if there would be more than this; zero: no limit */
    bool follows; /* also asks the daemons of other groups that are stalled on those hosts */
    /* Runs once, within a few seconds, and with `among` perhaps at once. It may use the arena,
     * which lasts until it returns. */
    void (*done)(void *user, struct arena *arena, const struct findings *findings);
    void *user;
};

void inquiry_start(struct context *context, const struct inquiry_request *question);
/* Why a call to another daemon has no reply, for people. */
const char *inquiry_silence(const struct rpc_result *result);

/* `owner` is the `struct forming`, as in the other methods of proto/peer.proto. */
void inquiry_on_inspect(void *owner, struct rpc_incoming *call, const void *request);
