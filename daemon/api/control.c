#include "daemon/api/control.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/api/diagnose.h"
#include "daemon/api/grpc_rank.h"
#include "daemon/api/health.h"
#include "daemon/api/metrics.h"
#include "daemon/api/reflection.h"
#include "daemon/clients/gpu_requests.h"
#include "daemon/forming/join.h"
#include "daemon/process/drain.h"
#include "proto/collective.pb-c.h"
#include "proto/control.pb-c.h"
#include "proto/support/clock.h"
#include "standard/health.pb-c.h"
#include "standard/reflection.pb-c.h"

static uint32_t count_groups(const struct service *service)
{
    struct map seen = {0};
    struct map_node *nodes = xcalloc(service->joins_by_ticket.count, sizeof(*nodes));
    list_each (node, &service->joins) {
        const struct join *join = container_of(node, struct join, node);
        if (join->formed && !map_find(&seen, join->roster->id))
            map_insert(&seen, &nodes[seen.count], join->roster->id);
    }
    uint32_t count = (uint32_t)seen.count;
    map_fini(&seen);
    free(nodes);
    return count;
}

static void on_status(void *context, struct rpc_incoming *call, const void *request)
{
    (void)request;
    const struct service *service = context;
    const struct host *self = service->self;
    struct link_totals links = service->link_totals(service);
    char id[17];
    snprintf(id, sizeof(id), "%016" PRIx64, self->id);
    Colld__V1__StatusReply reply = COLLD__V1__STATUS_REPLY__INIT;
    reply.version = COLLD_VERSION_STRING;
    reply.id = id;
    reply.host = (char *)self->name;
    reply.pid = (uint32_t)getpid();
    reply.uptime_ms = (clock_now() - service->started) / MILLISECOND;
    reply.address = (char *)self->address;
    reply.workers = self->workers;
    reply.simd = (char *)service->config->simd;
    reply.clients = service->session_count;
    reply.groups = count_groups(service);
    reply.links = links.links;
    reply.mapped_bytes = service->mapped_bytes;
    reply.link_bytes_sent = links.bytes_sent;
    reply.link_bytes_received = links.bytes_received;
    for (uint32_t i = 0; i < self->workers; i++)
        reply.calls += service->workers[i].calls;
    rpc_reply(call, &reply);
}

const struct rpc_method control_methods[] = {
    {"/colld.v1.Collectives/Participate", &colld__v1__rank_request__descriptor,
     .open = participant_open},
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
    {"/colld.v1.Control/Drain", &colld__v1__drain_request__descriptor, drain_on_request},
    {"/colld.v1.Control/Metrics", &colld__v1__metrics_request__descriptor, metrics_on_request},
    {"/colld.v1.Control/Groups", &colld__v1__groups_request__descriptor, diagnose_on_groups},
    {"/colld.v1.Control/Why", &colld__v1__why_request__descriptor, diagnose_on_why},
    {"/colld.v1.Control/Ops", &colld__v1__ops_request__descriptor, diagnose_on_ops},
    {"/colld.v1.Control/Peers", &colld__v1__peers_request__descriptor, diagnose_on_peers},
    {"/colld.v1.Control/Trace", &colld__v1__trace_request__descriptor, diagnose_on_trace},
    {"/colld.v1.Control/Abort", &colld__v1__abort_request__descriptor, diagnose_on_abort},
    {0},
};
