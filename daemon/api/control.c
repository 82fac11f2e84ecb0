/* The tables of what the daemon serves: the public API, and what other daemons may call. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/api/maintenance.h"
#include "daemon/api/metrics.h"
#include "daemon/forming/coordinator.h"
#include "daemon/forming/install.h"
#include "daemon/forming/join.h"
#include "daemon/forming/lobby.h"
#include "daemon/forming/presence.h"
#include "daemon/inspect/inquiry.h"
#include "daemon/inspect/survey.h"
#include "proto/cluster.pb-c.h"
#include "proto/collective.pb-c.h"
#include "proto/control.pb-c.h"
#include "proto/operator.pb-c.h"
#include "proto/support/clock.h"
#include "proto/survey.pb-c.h"
#include "standard/health.pb-c.h"
#include "standard/reflection.pb-c.h"

#define OPERATOR_CONNECTIONS 4

static void on_status(void *owner, struct rpc_incoming *call, const void *request)
{
    (void)request;
    const struct api *api = owner;
    const struct context *context = api->context;
    const struct host *self = context->self;
    struct link_totals links = mesh_totals(context->mesh);
    struct arena arena = {0};
    Colld__V1__StatusReply reply = COLLD__V1__STATUS_REPLY__INIT;
    reply.version = COLLD_VERSION_STRING;
    reply.id = id_string(&arena, self->id);
    reply.host = (char *)self->name;
    reply.pid = (uint32_t)getpid();
    reply.uptime_ms = (clock_now() - context->started) / MILLISECOND;
    reply.address = (char *)self->address;
    reply.workers = self->workers;
    reply.simd = (char *)context->config->simd;
    reply.clients = api->clients->session_count;
    reply.links = links.links;
    reply.mapped_bytes = api->clients->mapped_bytes;
    reply.link_bytes_sent = links.bytes_sent;
    reply.link_bytes_received = links.bytes_received;
    reply.calls = clients_count_calls(api->clients);
    reply.certificate_expiry = context->certificate_expiry;
    maintenance_fill_status(context, &reply);
    rpc_reply(call, &reply);
    arena_fini(&arena);
}

static const struct rpc_method control_methods[] = {
    {"/colld.v1.Collectives/Participate", &colld__v1__rank_request__descriptor,
     .open = grpc_rank_open},
    {"/grpc.health.v1.Health/Check", &grpc__health__v1__health_check_request__descriptor,
     health_on_check},
    {"/grpc.health.v1.Health/Watch", &grpc__health__v1__health_check_request__descriptor,
     .open = health_open_watch},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
     &grpc__reflection__v1__server_reflection_request__descriptor, .open = reflection_open},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
     &grpc__reflection__v1__server_reflection_request__descriptor, .open = reflection_open},
    {"/colld.v1.Control/Status", &colld__v1__status_request__descriptor, on_status},
    {"/colld.v1.Control/Devices", &colld__v1__devices_request__descriptor, devices_on_request},
    {"/colld.v1.Control/Drain", &colld__v1__drain_request__descriptor, maintenance_on_drain},
    {"/colld.v1.Control/Cordon", &colld__v1__cordon_request__descriptor, maintenance_on_cordon},
    {"/colld.v1.Control/Uncordon", &colld__v1__uncordon_request__descriptor,
     maintenance_on_uncordon},
    {"/colld.v1.Control/Upgrade", &colld__v1__upgrade_request__descriptor, maintenance_on_upgrade},
    {"/colld.v1.Control/Metrics", &colld__v1__metrics_request__descriptor, metrics_on_request},
    {"/colld.v1.Control/Groups", &colld__v1__groups_request__descriptor, diagnose_on_groups},
    {"/colld.v1.Control/Why", &colld__v1__why_request__descriptor, diagnose_on_why},
    {"/colld.v1.Control/Ops", &colld__v1__ops_request__descriptor, diagnose_on_ops},
    {"/colld.v1.Control/Peers", &colld__v1__peers_request__descriptor, diagnose_on_peers},
    {"/colld.v1.Control/Trace", &colld__v1__trace_request__descriptor, diagnose_on_trace},
    {"/colld.v1.Control/Abort", &colld__v1__abort_request__descriptor, abort_on_request},
    {"/colld.v1.Cluster/Status", &colld__v1__cluster_request__descriptor, cluster_on_status},
    {"/colld.v1.Cluster/Groups", &colld__v1__cluster_request__descriptor, cluster_on_groups},
    {"/colld.v1.Cluster/Why", &colld__v1__cluster_request__descriptor, cluster_on_why},
    {"/colld.v1.Cluster/Ping", &colld__v1__ping_request__descriptor, ping_on_request},
    {0},
};

static void on_status_for_peer(void *forming, struct rpc_incoming *call, const void *request)
{
    on_status(context_of(forming)->api, call, request);
}

static const struct rpc_method peer_methods[] = {
    {PEER_JOIN, &colld__peer__claim__descriptor, coordinator_on_claim},
    {PEER_INSTALL, &colld__peer__install_request__descriptor, install_on_request},
    {PEER_VERIFY, &colld__peer__verify_request__descriptor, join_on_verify},
    {PEER_INSPECT, &colld__peer__snapshot_request__descriptor, inquiry_on_inspect},
    {PEER_WAIT, &colld__peer__claim__descriptor, lobby_on_wait},
    {PEER_INVITE, &colld__peer__invite_request__descriptor, lobby_on_invite},
    {PEER_PRESENCE, &colld__peer__presence_request__descriptor, presence_on_request},
    {SURVEY_STATUS, &colld__v1__status_request__descriptor, on_status_for_peer},
    {SURVEY_DESCRIBE, &colld__peer__describe_request__descriptor, ping_on_describe},
    {SURVEY_TRIAL, &colld__peer__trial_request__descriptor, ping_on_trial},
    {0},
};

struct rpc_service api_for_peers(struct context *context)
{
    return (struct rpc_service){peer_methods, &context->forming};
}

void api_init(struct api *api)
{
    api->methods = control_methods;
    list_init(&api->health_watches);
    list_init(&api->grpc_ranks);
    list_init(&api->drain_waiters);
    list_init(&api->errands);
    api->context->api = api;
}

bool api_open(struct api *api, struct text *why)
{
    if (rpc_serve_self(api->context->rpc, api_for_peers(api->context)))
        return scrape_open(api, why);
    text_set(why, "cannot make a socket pair: %s", strerror(errno));
    return false;
}

static void on_connection_closed(void *charge)
{
    quota_return(charge);
    free(charge);
}

static bool admit(struct context *context, int fd, uid_t uid, struct charge *charge)
{
    struct text why;
    /* Root is not counted, so that it can always find out what is wrong. */
    if (!quota_take(&context->quotas, uid, QUOTA_CONTROL, uid != 0, charge, &why))
        return false;
    /* Only a user's first few connections may use the reserve, or its gRPC ranks could take it all.
     */
    bool few = !charge->account || charge->account->used[QUOTA_CONTROL] <= OPERATOR_CONNECTIONS;
    if (reserve_allows_descriptor(&context->reserve, fd,
                                  few ? DESCRIPTOR_FOR_OPERATOR : DESCRIPTOR_FOR_JOB, &why))
        return true;
    quota_return(charge);
    return false;
}

void api_serve(struct api *api, int fd)
{
    struct ucred caller;
    struct charge charge;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof(caller)}) ||
        !admit(api->context, fd, caller.uid, &charge))
        close(fd);
    else
        rpc_serve_connection(api->context->rpc, fd, caller,
                             (struct rpc_service){control_methods, api}, on_connection_closed,
                             xmemdup(&charge, sizeof(charge)));
}
