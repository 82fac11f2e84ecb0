/* The methods of colld.v1.Cluster that take a list of hosts (proto/cluster.proto). The other
 * daemons pick out the groups that the caller may see, so no others come here. */
#include <stdlib.h>

#include "daemon/api/api.h"
#include "daemon/diagnosis/listing.h"
#include "daemon/diagnosis/merge.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/inspect/inquiry.h"
#include "daemon/inspect/snapshot.h"
#include "daemon/inspect/survey.h"
#include "proto/cluster.pb-c.h"

#define ERRANDS_PER_USER 8

struct view {
    struct errand errand;
    struct survey survey;
    struct arena arena;
    const Colld__V1__ClusterRequest *request;
    Colld__V1__ClusterReply reply;
    SnapshotRequest visible;
    struct merge merge;
    size_t silent;
};

bool errand_begin(struct errand *errand, struct api *api, struct rpc_incoming *call)
{
    uint32_t running = 0;
    list_each (node, &api->errands)
        running +=
            rpc_caller_uid(container_of(node, struct errand, node)->call) == rpc_caller_uid(call);
    if (running >= ERRANDS_PER_USER) {
        rpc_refuse(call, RPC_RESOURCE_EXHAUSTED,
                   "too many of your questions to other hosts are under way; try again");
        return false;
    }
    errand->call = call;
    list_push(&api->errands, &errand->node);
    return true;
}

static void view_free(struct view *view)
{
    list_remove(&view->errand.node);
    arena_fini(&view->arena);
    free(view);
}

static void send_reply(struct survey *survey)
{
    struct view *view = container_of(survey, struct view, survey);
    rpc_reply(view->errand.call, &view->reply);
    view_free(view);
}

/* NULL if it has refused the call. */
static struct view *view_new(struct api *api, struct rpc_incoming *call,
                             const Colld__V1__ClusterRequest *request)
{
    if (!request->n_hosts || request->n_hosts > SURVEY_HOSTS_MAX) {
        struct text error;
        text_set(&error, "list 1 to %d hosts", SURVEY_HOSTS_MAX);
        rpc_refuse(call, RPC_INVALID_ARGUMENT, error.chars);
        return NULL;
    }
    for (size_t i = 0; i < request->n_hosts; i++)
        if (!survey_check_address(api->context, call, request->hosts[i]))
            return NULL;
    struct view *view = xcalloc(1, sizeof(*view));
    if (!errand_begin(&view->errand, api, call)) {
        free(view);
        return NULL;
    }
    view->request = request;
    view->survey =
        (struct survey){api->context, rpc_caller_uid(call), request->hosts, request->n_hosts};
    colld__v1__cluster_reply__init(&view->reply);
    for (size_t i = 0; i < request->n_hosts; i++) {
        Colld__V1__HostReport *host =
            message_new(&view->arena, &colld__v1__host_report__descriptor);
        host->address = arena_string(&view->arena, request->hosts[i]);
        APPEND(&view->arena, &view->reply, hosts) = host;
    }
    return view;
}

static void note_silence(struct view *view, size_t host, const char *error)
{
    view->reply.hosts[host]->error = arena_string(&view->arena, *error ? error : "it refused");
    view->silent++;
}

static void take_status(struct survey *survey, size_t host, const void *status, const char *error)
{
    struct view *view = container_of(survey, struct view, survey);
    if (status)
        view->reply.hosts[host]->status = message_copy(&view->arena, status);
    else
        note_silence(view, host, error);
}

void cluster_on_status(void *owner, struct rpc_incoming *call, const void *request)
{
    static const Colld__V1__StatusRequest question = COLLD__V1__STATUS_REQUEST__INIT;
    struct view *view = view_new(owner, call, request);
    if (!view)
        return;
    view->survey.path = SURVEY_STATUS;
    view->survey.question = &question;
    view->survey.reply = &colld__v1__status_reply__descriptor;
    view->survey.answered = take_status;
    view->survey.done = send_reply;
    survey_start(&view->survey);
}

static void take_snapshot(struct survey *survey, size_t host, const void *snapshot,
                          const char *error)
{
    struct view *view = container_of(survey, struct view, survey);
    if (snapshot)
        merge_add(&view->merge, snapshot, survey->hosts[host]);
    else
        note_silence(view, host, error);
}

static void gather_snapshots(struct view *view, bool detailed, void (*done)(struct survey *survey))
{
    if (!view)
        return;
    merge_init(&view->merge, &view->arena, view->survey.context->self->id);
    view->visible = snapshot_request_for(rpc_caller_uid(view->errand.call));
    view->visible.detailed = detailed;
    view->survey.path = PEER_INSPECT;
    view->survey.question = &view->visible;
    view->survey.reply = &colld__peer__snapshot__descriptor;
    view->survey.answered = take_snapshot;
    view->survey.done = done;
    survey_start(&view->survey);
}

static void reply_with_groups(struct survey *survey)
{
    struct view *view = container_of(survey, struct view, survey);
    const Colld__V1__GroupsReply *listing =
        list_groups(&view->arena, merge_finish(&view->merge), view->request->gone);
    view->reply.groups = listing->groups;
    view->reply.n_groups = listing->n_groups;
    send_reply(survey);
}

void cluster_on_groups(void *owner, struct rpc_incoming *call, const void *request)
{
    gather_snapshots(view_new(owner, call, request), false, reply_with_groups);
}

static void reply_with_verdicts(void *user, struct arena *arena, const struct findings *findings)
{
    struct view *view = user;
    const Colld__V1__WhyReply *why = judge(arena, findings);
    if (*view->request->group && !why->n_verdicts && !view->silent) {
        struct text error;
        text_set(&error, "those hosts have no group \"%s\" that you may see", view->request->group);
        text_clean(error.chars);
        rpc_refuse(view->errand.call, RPC_NOT_FOUND, error.chars);
        view_free(view);
        return;
    }
    view->reply.verdicts = why->verdicts;
    view->reply.n_verdicts = why->n_verdicts;
    send_reply(&view->survey);
}

/* One inquiry covers them all, so a group that spans the hosts is judged once. */
static void inquire(struct survey *survey)
{
    struct view *view = container_of(survey, struct view, survey);
    inquiry_start(survey->context,
                  &(struct inquiry_request){.caller = rpc_caller_uid(view->errand.call),
                                            .among = merge_finish(&view->merge),
                                            .group = view->request->group,
                                            .records = VERDICT_RECORDS,
                                            .records_in_all = VERDICT_RECORDS_IN_ALL,
                                            .follows = true,
                                            .done = reply_with_verdicts,
                                            .user = view});
}

void cluster_on_why(void *owner, struct rpc_incoming *call, const void *request)
{
    gather_snapshots(view_new(owner, call, request), true, inquire);
}
