/* Takes a snapshot of this daemon: its workers' groups, and the groups that are forming.
 * This folder is the I/O for diagnosis/. It runs on the control thread, and visits the workers. */
#pragma once

#include "daemon/context/context.h"
#include "daemon/diagnosis/views.h"

/* The request for the groups that a local user may see and abort. */
SnapshotRequest snapshot_request_for(uid_t caller);

/* `done` runs once, later, on the control thread. The snapshot is in `arena`, which `done` may use
 * too, and lasts until it returns. */
void snapshot_take(struct context *context, const SnapshotRequest *request,
                   void (*done)(void *user, struct arena *arena, const Snapshot *snapshot),
                   void *user);
