/* grpc.health.v1. The daemon and its services are SERVING while it takes new jobs. */
#include <stdlib.h>
#include <string.h>

#include "daemon/api/api.h"
#include "standard/health.pb-c.h"

typedef Grpc__Health__V1__HealthCheckRequest Request;
typedef Grpc__Health__V1__HealthCheckResponse Response;

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

struct watch {
    struct api *api;
    struct rpc_incoming *call;
    struct list node;
    bool known;
    int told;
};

/* The empty name stands for the whole daemon. */
static bool is_known(const struct api *api, const char *name)
{
    size_t length = strlen(name);
    for (const struct rpc_method *method = api->methods; method->path; method++)
        if (strncmp(method->path + 1, name, length) == 0 && method->path[1 + length] == '/')
            return true;
    return !length;
}

static Response response_for(const struct api *api, bool known)
{
    Response response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    bool serving = api->context->phase == PHASE_SERVING && !api->context->cordon.note.length;
    response.status = serving ? STATUS(SERVING) : STATUS(NOT_SERVING);
    if (!known)
        response.status = STATUS(SERVICE_UNKNOWN);
    return response;
}

void health_on_check(void *owner, struct rpc_incoming *call, const void *request)
{
    Response response = response_for(owner, true);
    if (is_known(owner, ((const Request *)request)->service))
        rpc_reply(call, &response);
    else
        rpc_refuse(call, RPC_NOT_FOUND, "there is no such service");
}

static void update(void *user)
{
    struct watch *watch = user;
    Response response = response_for(watch->api, watch->known);
    if ((int)response.status == watch->told || !rpc_can_write(watch->call))
        return;
    watch->told = response.status;
    rpc_write(watch->call, &response);
}

void health_changed(struct api *api)
{
    list_each (node, &api->health_watches)
        update(container_of(node, struct watch, node));
}

static void on_broken(void *user, bool stopping)
{
    (void)stopping;
    struct watch *watch = user;
    list_remove(&watch->node);
    free(watch);
}

static void on_received(void *user, const void *message)
{
    struct watch *watch = user;
    const Request *request = message;
    if (!request) {
        rpc_finish(watch->call, RPC_INVALID_ARGUMENT, "the request is missing");
        free(watch);
        return;
    }
    watch->known = is_known(watch->api, request->service);
    list_push(&watch->api->health_watches, &watch->node);
    update(watch);
}

void health_open_watch(void *owner, struct rpc_incoming *call)
{
    static const struct rpc_stream_hooks hooks = {on_received, update, on_broken};
    struct watch *watch = xmalloc(sizeof(*watch));
    *watch = (struct watch){.api = owner, .call = call};
    list_init(&watch->node);
    rpc_stream(call, &hooks, watch);
    rpc_read(call);
}
