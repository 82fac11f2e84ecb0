/* Copies an engine's groups into a snapshot, on the engine's thread. */
#pragma once

#include "daemon/core/engine.h"
#include "daemon/diagnosis/views.h"

/* Of each rank's pending calls. */
#define CAPTURE_CALLS_MAX 64

static inline bool request_covers(const SnapshotRequest *request, uint32_t uid)
{
    return request->any_uid || request->uid == uid;
}

/* Ages count back from `moment`, so that those of several engines compare. */
void capture_engine(struct arena *arena, Snapshot *snapshot, const SnapshotRequest *request,
                    struct engine *engine, uint64_t moment);
/* For qsort() on a request's subjects. */
int compare_u64(const void *a, const void *b);
