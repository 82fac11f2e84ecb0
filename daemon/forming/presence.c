#include "daemon/forming/presence.h"

#include <stdlib.h>

#include "daemon/forming/parent.h"

#define ANSWERS_PER_TIMEOUT 5
#define NOTHING_KNOWN UINT32_MAX

/* ---- Answering ---- */

struct roll_call {
    struct list node;
    struct service *service;
    struct rpc_incoming *call;
    const PeerRollRequest *request;
    uv_timer_t hold;
};

struct roster *roll_find_group(struct service *service, uint64_t group)
{
    list_each (node, &service->joins) {
        uint32_t rank;
        struct roster *roster =
            lineage_place_in(container_of(node, struct join, node), group, &rank);
        if (roster)
            return roster;
    }
    return NULL;
}

/* A rank that is on its way to another group is listed twice. The caller frees the ranks. */
static PeerRollReply take_roll(struct service *service, uint64_t group)
{
    PeerRollReply reply = COLLD__PEER__ROLL_REPLY__INIT;
    size_t capacity = 0;
    list_each (node, &service->joins) {
        const struct join *join = container_of(node, struct join, node);
        uint32_t rank;
        if (!lineage_place_in(join, group, &rank) || (join->succeeded && join->roster->id == group))
            continue;
        reply.ranks = xreserve(reply.ranks, &capacity, reply.n_ranks + 1, sizeof(uint32_t));
        reply.ranks[reply.n_ranks++] = rank;
    }
    return reply;
}

static void free_owner(uv_handle_t *handle)
{
    free(handle->data);
}

static void answer(struct roll_call *roll, bool only_news)
{
    PeerRollReply reply = take_roll(roll->service, roll->request->group);
    if (!only_news || reply.n_ranks != roll->request->known) {
        list_remove(&roll->node);
        rpc_reply(roll->call, &reply);
        uv_close((uv_handle_t *)&roll->hold, free_owner);
    }
    free(reply.ranks);
}

static void on_cancelled(void *user)
{
    answer(user, false);
}

static void on_held(uv_timer_t *timer)
{
    answer(timer->data, false);
}

void roll_on_request(void *context, struct rpc_incoming *call, const void *request)
{
    struct service *service = context;
    const PeerRollRequest *message = request;
    if (message->daemon != service->self->id) {
        rpc_refuse(call, RPC_NOT_FOUND, "another daemon now has its address");
        return;
    }
    struct roll_call *roll = xmalloc(sizeof(*roll));
    *roll = (struct roll_call){.service = service, .call = call, .request = message};
    list_push(&service->roll_calls, &roll->node);
    uv_timer_init(service->loop, &roll->hold);
    roll->hold.data = roll;
    uv_timer_start(&roll->hold, on_held, message->hold_ms, 0);
    rpc_on_cancel(call, on_cancelled, roll);
    answer(roll, true);
}

void roll_changed(struct service *service)
{
    list_each (node, &service->roll_calls)
        answer(container_of(node, struct roll_call, node), true);
}

/* ---- Asking ---- */

struct roll_watch {
    struct service *service;
    struct rpc_outgoing *call; /* NULL after the last report */
    PeerRollRequest request;
    char address[ADDRESS_MAX];
    uint32_t host;
    roll_heard *heard; /* NULL once stopped */
    void *user;
};

static void ask(struct roll_watch *watch);

static void on_answer(void *user, const struct rpc_result *result)
{
    struct roll_watch *watch = user;
    const PeerRollReply *reply = result->reply;
    watch->call = NULL;
    if (!watch->heard) {
        free(watch);
        return;
    }
    if (result->code == RPC_CANCELLED && !watch->service->client_door.accepted)
        return; /* it is this daemon that is stopping */
    if (reply) {
        watch->request.known = (uint32_t)reply->n_ranks;
        ask(watch);
    }
    bool silent = result->code == RPC_DEADLINE_EXCEEDED;
    watch->heard(watch->user, watch->host, reply,
                 silent ? "it has been silent for peer_timeout" : result->error);
}

static void ask(struct roll_watch *watch)
{
    uint64_t timeout_ms = watch->service->config->peer_timeout / MILLISECOND;
    watch->request.hold_ms = (uint32_t)(timeout_ms / ANSWERS_PER_TIMEOUT);
    watch->call =
        rpc_call(watch->service->rpc,
                 &(struct rpc_request){.address = watch->address,
                                       .path = PEER_ROLL,
                                       .message = &watch->request,
                                       .reply = &colld__peer__roll_reply__descriptor,
                                       .timeout_ms = *watch->address ? (int64_t)timeout_ms : -1,
                                       .done = on_answer,
                                       .user = watch});
}

struct roll_watch *roll_watch_start(struct service *service, const struct roster *roster,
                                    uint32_t host, roll_heard *heard, void *user)
{
    struct roll_watch *watch = xmalloc(sizeof(*watch));
    *watch = (struct roll_watch){.service = service,
                                 .request = COLLD__PEER__ROLL_REQUEST__INIT,
                                 .host = host,
                                 .heard = heard,
                                 .user = user};
    if (host != roster->self)
        memcpy(watch->address, roster->hosts[host].address, sizeof(watch->address));
    watch->request.daemon = roster->hosts[host].id;
    watch->request.group = roster->id;
    watch->request.known = NOTHING_KNOWN;
    ask(watch);
    return watch;
}

void roll_watch_stop(struct roll_watch *watch)
{
    if (!watch || !watch->call) {
        free(watch);
        return;
    }
    watch->heard = NULL;
    rpc_cancel(watch->call);
}
