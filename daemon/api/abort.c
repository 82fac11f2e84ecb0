/* An operator's abort. It breaks the group here, and the fault floods to the other hosts. */
#include <stdlib.h>

#include "daemon/api/diagnose.h"
#include "daemon/context/each_worker.h"
#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/diagnosis/findings.h"
#include "daemon/inspect/snapshot.h"

struct order {
    struct tour tour;
    struct service *service;
    struct rpc_incoming *call;
    const Colld__V1__AbortRequest *request;
    uid_t caller;
    uint64_t group;
    char name[NAME_MAX_BYTES + 1];
};

static void break_group(struct tour *tour, struct engine *engine)
{
    const struct order *order = container_of(tour, struct order, tour);
    struct group *group = engine_find(engine, order->group);
    if (!group)
        return;
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ": aborted by an operator (uid %u on %s)", order->caller,
             group->roster->hosts[group->roster->self].name);
    if (*order->request->reason)
        text_add(&cause, ": %s", order->request->reason);
    fault_raise(group, COLLD_ERR_ABORTED, &cause, SPARE_NONE);
}

static void confirm(struct tour *tour)
{
    struct order *order = container_of(tour, struct order, tour);
    struct arena arena = {0};
    Colld__V1__AbortReply reply = COLLD__V1__ABORT_REPLY__INIT;
    reply.id = id_string(&arena, order->group);
    reply.name = order->name;
    rpc_reply(order->call, &reply);
    arena_fini(&arena);
    free(order);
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
    text_clean(why->chars);
    return working == 1 ? chosen : NULL;
}

static void on_snapshot(void *user, struct arena *arena, const Snapshot *snapshot)
{
    struct order *order = user;
    const Snapshot *subjects = choose_subjects(arena, snapshot, order->request->group);
    struct text why;
    const GroupView *group = single_out(arena, subjects, &why);
    if (group) {
        order->group = group->id;
        snprintf(order->name, sizeof(order->name), "%s", group->name);
        tour_start(&order->tour, order->service);
        return;
    }
    if (subjects->n_groups || subjects->n_joins || subjects->n_formations)
        rpc_refuse(order->call, RPC_INVALID_ARGUMENT, why.chars);
    else
        diagnose_refuse_unknown(order->call, order->request->group);
    free(order);
}

void diagnose_on_abort(void *context, struct rpc_incoming *call, const void *request)
{
    struct order order = {.tour = {break_group, confirm},
                          .service = context,
                          .call = call,
                          .request = request,
                          .caller = rpc_caller_uid(call)};
    if (!*order.request->group) {
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "name the group to abort");
        return;
    }
    SnapshotRequest visible = snapshot_request_for(order.caller);
    snapshot_take(context, &visible, on_snapshot, xmemdup(&order, sizeof(order)));
}
