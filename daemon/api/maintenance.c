#include "daemon/api/maintenance.h"

#include <stdlib.h>

#include "daemon/base/arena.h"
#include "proto/support/clock.h"

struct drain_waiter {
    struct list node;
    struct rpc_incoming *call;
};

static uint32_t count_groups(const struct context *context)
{
    struct arena arena = {0};
    struct map seen = {0};
    list_each (node, &context->forming.joins) {
        const struct join *join = container_of(node, struct join, node);
        if (join->formed && !map_find(&seen, join->roster->id))
            map_insert(&seen, arena_alloc(&arena, 1, sizeof(struct map_node)), join->roster->id);
    }
    uint32_t count = (uint32_t)seen.count;
    map_fini(&seen);
    arena_fini(&arena);
    return count;
}

static uint32_t count_ranks(const struct context *context)
{
    uint32_t count = 0;
    list_each (node, &context->forming.joins)
        count++;
    return count;
}

void maintenance_fill_status(const struct context *context, Colld__V1__StatusReply *reply)
{
    reply->state = context->phase != PHASE_SERVING ? COLLD__V1__DAEMON_STATE__DAEMON_STATE_DRAINING
                   : context->cordon.note.length   ? COLLD__V1__DAEMON_STATE__DAEMON_STATE_CORDONED
                                                   : COLLD__V1__DAEMON_STATE__DAEMON_STATE_SERVING;
    reply->cordon = (char *)context->cordon.note.chars;
    reply->groups = count_groups(context);
    reply->ranks = count_ranks(context);
}

/* Refuses the call if it is not. */
static bool is_operators(struct rpc_incoming *call, const char *action)
{
    uid_t uid = rpc_caller_uid(call);
    if (uid == 0 || uid == geteuid())
        return true;
    struct text error;
    text_set(&error, "only root and the daemon's own user may %s it", action);
    rpc_refuse(call, RPC_PERMISSION_DENIED, error.chars);
    return false;
}

static void report_cordon(struct api *api, struct rpc_incoming *call, const char *warning)
{
    struct text clean = text_cleaned(warning);
    Colld__V1__CordonReply reply = COLLD__V1__CORDON_REPLY__INIT;
    reply.host = (char *)api->context->self->name;
    reply.cordon = api->context->cordon.note.chars;
    reply.ranks = count_ranks(api->context);
    reply.warning = clean.chars;
    rpc_reply(call, &reply);
    health_changed(api);
}

void maintenance_on_cordon(void *owner, struct rpc_incoming *call, const void *request)
{
    struct api *api = owner;
    const char *reason = ((const Colld__V1__CordonRequest *)request)->reason;
    struct text why;
    if (!is_operators(call, "cordon"))
        return;
    if (strlen(reason) > CORDON_REASON_MAX) {
        text_set(&why, "the reason may have up to %d bytes", CORDON_REASON_MAX);
        rpc_refuse(call, RPC_INVALID_ARGUMENT, why.chars);
        return;
    }
    bool lasts = cordon_set(&api->context->cordon, rpc_caller_uid(call), reason, &why);
    report_cordon(api, call, lasts ? "" : why.chars);
}

void maintenance_on_uncordon(void *owner, struct rpc_incoming *call, const void *request)
{
    (void)request;
    struct api *api = owner;
    struct text why;
    if (is_operators(call, "uncordon"))
        report_cordon(api, call, cordon_lift(&api->context->cordon, &why) ? "" : why.chars);
}

static void on_waiter_gone(void *user)
{
    struct drain_waiter *waiter = user;
    list_remove(&waiter->node);
    rpc_refuse(waiter->call, RPC_UNAVAILABLE, "it stopped before the drain was over");
    free(waiter);
}

void maintenance_on_drain(void *owner, struct rpc_incoming *call, const void *request)
{
    struct api *api = owner;
    if (!is_operators(call, "drain"))
        return;
    struct text cause;
    text_set(&cause, "a request from uid %u", rpc_caller_uid(call));
    uint64_t deadline = api->drain(api, cause.chars);
    if (((const Colld__V1__DrainRequest *)request)->wait) {
        struct drain_waiter *waiter = xcalloc(1, sizeof(*waiter));
        waiter->call = call;
        list_push(&api->drain_waiters, &waiter->node);
        rpc_on_cancel(call, on_waiter_gone, waiter);
        return;
    }
    Colld__V1__DrainReply reply = COLLD__V1__DRAIN_REPLY__INIT;
    reply.limit_ms = div_up(deadline - min_u64(deadline, clock_now()), MILLISECOND);
    rpc_reply(call, &reply);
}

bool maintenance_report_drained(struct api *api)
{
    Colld__V1__DrainReply reply = COLLD__V1__DRAIN_REPLY__INIT;
    reply.broken_groups = count_groups(api->context);
    bool awaited = !list_empty(&api->drain_waiters);
    /* With waiters, this is called again once they have their answers. */
    if (reply.broken_groups && !awaited)
        log_warning("the drain breaks %u %s", reply.broken_groups,
                    reply.broken_groups == 1 ? "group" : "groups");
    while (!list_empty(&api->drain_waiters)) {
        struct drain_waiter *waiter = list_take(&api->drain_waiters, struct drain_waiter, node);
        rpc_reply(waiter->call, &reply);
        free(waiter);
    }
    return awaited;
}

void maintenance_on_upgrade(void *owner, struct rpc_incoming *call, const void *request)
{
    struct api *api = owner;
    if (is_operators(call, "upgrade"))
        api->upgrade(api, call, request);
}
