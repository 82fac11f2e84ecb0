/* The methods of colld.v1.Control that show and explain groups (proto/diagnosis.proto). */
#include <stdlib.h>

#include "daemon/api/api.h"
#include "daemon/core/history.h"
#include "daemon/diagnosis/listing.h"
#include "daemon/diagnosis/reports.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/inspect/inquiry.h"
#include "daemon/inspect/snapshot.h"

/* An answer that left a stuck worker's groups out would mislead. */
static void reply_unless_stuck(struct rpc_incoming *call, const Snapshot *snapshot,
                               const void *reply)
{
    if (*snapshot->stuck)
        rpc_refuse(call, RPC_FAILED_PRECONDITION, snapshot->stuck);
    else
        rpc_reply(call, reply);
}

static void reply_with_groups(void *call, struct arena *arena, const Snapshot *snapshot)
{
    reply_unless_stuck(call, snapshot, list_groups(arena, snapshot, false));
}

static void reply_with_all_groups(void *call, struct arena *arena, const Snapshot *snapshot)
{
    reply_unless_stuck(call, snapshot, list_groups(arena, snapshot, true));
}

void diagnose_on_groups(void *owner, struct rpc_incoming *call, const void *request)
{
    const Colld__V1__GroupsRequest *groups = request;
    SnapshotRequest visible = snapshot_request_for(rpc_caller_uid(call));
    snapshot_take(((struct api *)owner)->context, &visible,
                  groups->gone ? reply_with_all_groups : reply_with_groups, call);
}

void diagnose_refuse_unknown(struct rpc_incoming *call, const char *group)
{
    struct text error;
    text_set(&error, "this host has no group \"%s\" that you may see; try `collctl groups --all`",
             group);
    rpc_refuse(call, RPC_NOT_FOUND, error.chars);
}

struct pending {
    struct rpc_incoming *call;
    const char *group;
    report_fn *report;
};

static const void *verdicts_of(struct arena *arena, const struct findings *findings)
{
    if (!*findings->subjects->stuck)
        return judge(arena, findings);
    Colld__V1__WhyReply *reply = message_new(arena, &colld__v1__why_reply__descriptor);
    Colld__V1__Verdict *verdict = message_new(arena, &colld__v1__verdict__descriptor);
    verdict->kind = COLLD__V1__VERDICT_KIND__VERDICT_KIND_STUCK_DAEMON;
    APPEND(arena, verdict, lines) = findings->subjects->stuck;
    APPEND(arena, verdict, lines) =
        "no rank is at fault; restart the daemon if it does not recover";
    APPEND(arena, reply, verdicts) = verdict;
    return reply;
}

static void reply_with_report(void *user, struct arena *arena, const struct findings *findings)
{
    struct pending *pending = user;
    const Snapshot *subjects = findings->subjects;
    if (*subjects->stuck && pending->report != verdicts_of)
        reply_unless_stuck(pending->call, subjects, NULL);
    else if (!*subjects->stuck && *pending->group && !subjects->n_groups && !subjects->n_joins &&
             !subjects->n_formations)
        diagnose_refuse_unknown(pending->call, pending->group);
    else
        rpc_reply(pending->call, pending->report(arena, findings));
    free(pending);
}

static void inquire(struct api *api, struct rpc_incoming *call, struct inquiry_request request,
                    report_fn *report)
{
    struct pending pending = {call, request.group, report};
    request.caller = rpc_caller_uid(call);
    request.done = reply_with_report;
    request.user = xmemdup(&pending, sizeof(pending));
    inquiry_start(api->context, &request);
}

void diagnose_on_ops(void *owner, struct rpc_incoming *call, const void *request)
{
    const Colld__V1__OpsRequest *ops = request;
    inquire(owner, call, (struct inquiry_request){.group = ops->group}, report_ops);
}

void diagnose_on_peers(void *owner, struct rpc_incoming *call, const void *request)
{
    (void)request;
    inquire(owner, call, (struct inquiry_request){.group = ""}, report_peers);
}

void diagnose_on_why(void *owner, struct rpc_incoming *call, const void *request)
{
    const Colld__V1__WhyRequest *why = request;
    inquire(owner, call,
            (struct inquiry_request){.group = why->group,
                                     .records = VERDICT_RECORDS,
                                     .records_in_all = VERDICT_RECORDS_IN_ALL,
                                     .follows = true},
            verdicts_of);
}

void diagnose_on_trace(void *owner, struct rpc_incoming *call, const void *request)
{
    const Colld__V1__TraceRequest *trace = request;
    inquire(owner, call, (struct inquiry_request){.group = trace->group, .records = HISTORY_CALLS},
            report_trace);
}
