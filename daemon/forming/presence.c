#include "daemon/forming/presence.h"

#include <stdlib.h>

#include "daemon/forming/parent.h"

struct presence_request {
    struct list node;
    struct forming *forming;
    struct rpc_incoming *call;
    const PeerPresenceRequest *request;
    struct timer hold;
};

struct roster *presence_find_group(struct forming *forming, uint64_t group)
{
    list_each (node, &forming->joins) {
        uint32_t rank;
        struct roster *roster =
            parent_place_in(container_of(node, struct join, node), group, &rank);
        if (roster)
            return roster;
    }
    return NULL;
}

static bool may_come(const struct join *join, const PeerPresenceRequest *request)
{
    uint64_t group = request->group;
    if (request->growth)
        return parent_may_grow(join, group, request->growth);
    return !(join->succeeded && join->roster->id == group) &&
           !(request->asker && request->asker <= parent_passed_hosts(join, group));
}

/* A rank that is on its way to another group is listed twice. The caller frees the ranks. */
static PeerPresenceReply list_present(struct forming *forming, const PeerPresenceRequest *request)
{
    uint64_t group = request->group;
    PeerPresenceReply reply = COLLD__PEER__PRESENCE_REPLY__INIT;
    size_t capacity = 0;
    list_each (node, &forming->joins) {
        const struct join *join = container_of(node, struct join, node);
        uint32_t rank;
        if (!parent_place_in(join, group, &rank) || !may_come(join, request))
            continue;
        reply.ranks = xreserve(reply.ranks, &capacity, reply.n_ranks + 1, sizeof(uint32_t));
        reply.ranks[reply.n_ranks++] = rank;
    }
    return reply;
}

static void answer(struct presence_request *held, bool only_news)
{
    PeerPresenceReply reply = list_present(held->forming, held->request);
    if (!only_news || reply.n_ranks != held->request->known) {
        list_remove(&held->node);
        held->forming->io->reply(held->call, &reply);
        held->forming->io->set_timer(held->forming, &held->hold, NEVER);
        free(held);
    }
    free(reply.ranks);
}

static void on_cancelled(void *user)
{
    answer(user, false);
}

static void on_held(struct timer *timer)
{
    answer(container_of(timer, struct presence_request, hold), false);
}

static void tell_news(struct timer *timer)
{
    list_each (node, &container_of(timer, struct forming, presence_check)->presence_requests)
        answer(container_of(node, struct presence_request, node), true);
}

void presence_on_request(void *owner, struct rpc_incoming *call, const void *request)
{
    struct forming *forming = owner;
    const PeerPresenceRequest *message = request;
    if (message->daemon != forming->self->id) {
        forming->io->refuse(call, RPC_NOT_FOUND, "another daemon now has its address");
        return;
    }
    struct presence_request *held = xmalloc(sizeof(*held));
    *held = (struct presence_request){.forming = forming, .call = call, .request = message};
    list_push(&forming->presence_requests, &held->node);
    forming->presence_check.fired = tell_news;
    held->hold.fired = on_held;
    forming->io->set_timer(forming, &held->hold,
                           forming_now(forming) + message->hold_ms * MILLISECOND);
    forming->io->on_cancel(call, on_cancelled, held);
    answer(held, true);
}
