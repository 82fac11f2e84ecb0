#include "daemon/service/diagnose.h"

#include "daemon/diagnosis/listing.h"
#include "daemon/service/snapshot.h"

static void reply_with_groups(void *call, struct arena *arena, const Snapshot *snapshot)
{
    rpc_reply(call, list_groups(arena, snapshot, false));
}

static void reply_with_all_groups(void *call, struct arena *arena, const Snapshot *snapshot)
{
    rpc_reply(call, list_groups(arena, snapshot, true));
}

void diagnose_on_groups(void *context, struct rpc_incoming *call, const void *request)
{
    const Colld__V1__GroupsRequest *groups = request;
    SnapshotRequest visible = snapshot_request_for(rpc_caller_uid(call));
    snapshot_take(context, &visible, groups->gone ? reply_with_all_groups : reply_with_groups,
                  call);
}
