/* An operator's abort. It breaks the group here, and the fault floods to the other hosts. */
#include <stdlib.h>

#include "daemon/api/api.h"
#include "daemon/context/each_worker.h"
#include "daemon/diagnosis/findings.h"
#include "daemon/inspect/snapshot.h"

struct abort_request {
    struct each_worker each;
    struct context *context;
    struct rpc_incoming *call;
    const Colld__V1__AbortRequest *message;
    uid_t caller;
    uint64_t group;
    char name[NAME_MAX_BYTES + 1];
};

static void break_group(struct each_worker *each, struct engine *engine)
{
    const struct abort_request *request = container_of(each, struct abort_request, each);
    engine_abort_group(engine, request->group, request->caller, request->message->reason);
}

static void confirm(struct each_worker *each)
{
    struct abort_request *request = container_of(each, struct abort_request, each);
    struct arena arena = {0};
    Colld__V1__AbortReply reply = COLLD__V1__ABORT_REPLY__INIT;
    reply.id = id_string(&arena, request->group);
    reply.name = request->name;
    rpc_reply(request->call, &reply);
    arena_fini(&arena);
    free(request);
}

/* The one working group among the subjects, or NULL and the reason. */
static const GroupView *single_out(struct arena *arena, const Snapshot *subjects, struct text *why)
{
    const GroupView *chosen = NULL;
    size_t working = 0;
    text_set(why, "several groups have that name, so give one of their ids:");
    for (size_t i = 0; i < subjects->n_groups; i++) {
        if (subjects->groups[i]->status)
            continue;
        chosen = subjects->groups[i];
        working++;
        text_add(why, " %.8s", id_string(arena, chosen->id));
    }
    if (!working && subjects->n_groups)
        text_set(why, "it is broken already: %s", subjects->groups[0]->cause);
    else if (!working)
        text_set(why, "that group has not formed yet; end its processes to withdraw them");
    return working == 1 ? chosen : NULL;
}

static void on_snapshot(void *user, struct arena *arena, const Snapshot *snapshot)
{
    struct abort_request *request = user;
    const Snapshot *subjects = choose_subjects(arena, snapshot, request->message->group);
    struct text why;
    const GroupView *group = single_out(arena, subjects, &why);
    if (group) {
        request->group = group->id;
        snprintf(request->name, sizeof(request->name), "%s", group->name);
        each_worker_start(&request->each, request->context);
        return;
    }
    if (*snapshot->stuck)
        rpc_refuse(request->call, RPC_FAILED_PRECONDITION, snapshot->stuck);
    else if (subjects->n_groups || subjects->n_joins || subjects->n_formations)
        rpc_refuse(request->call, RPC_INVALID_ARGUMENT, why.chars);
    else
        diagnose_refuse_unknown(request->call, request->message->group);
    free(request);
}

void abort_on_request(void *owner, struct rpc_incoming *call, const void *message)
{
    struct abort_request request = {.each = {break_group, confirm},
                                    .context = ((struct api *)owner)->context,
                                    .call = call,
                                    .message = message,
                                    .caller = rpc_caller_uid(call)};
    if (!*request.message->group) {
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "name the group to abort");
        return;
    }
    SnapshotRequest visible = snapshot_request_for(request.caller);
    snapshot_take(request.context, &visible, on_snapshot, xmemdup(&request, sizeof(request)));
}
