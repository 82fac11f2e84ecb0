#include "daemon/forming/lobby.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/forming/locate.h"

#define IN_RECESS "its daemon is being upgraded"

struct waiter {
    struct list node;
    struct forming *forming;
    struct rpc_incoming *call;
    const PeerClaim *message;
    struct timer timer;
};

/* A count that is held back until there is a newcomer. */
struct watcher {
    struct list node;
    struct forming *forming;
    struct rpc_incoming *call;
    const PeerInviteRequest *request;
};

static bool is_wanted(const struct waiter *waiter, const PeerInviteRequest *request)
{
    return waiter->message->uid == request->uid &&
           strcmp(waiter->message->name, request->name) == 0;
}

static void end_watch(void *user)
{
    struct watcher *watcher = user;
    PeerInviteReply reply = COLLD__PEER__INVITE_REPLY__INIT;
    list_remove(&watcher->node);
    watcher->forming->io->reply(watcher->call, &reply);
    free(watcher);
}

static void watch(struct forming *forming, struct rpc_incoming *call,
                  const PeerInviteRequest *request)
{
    struct text why;
    if (!forming->io->has_room(forming, &why)) {
        forming->io->refuse(call, RPC_RESOURCE_EXHAUSTED, why.chars);
        return;
    }
    struct watcher *watcher = xmalloc(sizeof(*watcher));
    *watcher = (struct watcher){.forming = forming, .call = call, .request = request};
    list_push(&forming->lobby_watchers, &watcher->node);
    forming->io->on_cancel(call, end_watch, watcher);
}

/* Without a reply, the newcomer is to come back later. */
static void answer(struct waiter *waiter, const PeerJoinReply *reply)
{
    list_remove(&waiter->node);
    waiter->forming->io->set_timer(waiter->forming, &waiter->timer, NEVER);
    if (reply)
        waiter->forming->io->reply(waiter->call, reply);
    else
        waiter->forming->io->refuse(waiter->call, RPC_UNAVAILABLE, IN_RECESS);
    free(waiter);
}

void lobby_clear(struct forming *forming)
{
    list_each (node, &forming->lobby)
        answer(container_of(node, struct waiter, node), NULL);
    list_each (node, &forming->lobby_watchers)
        end_watch(container_of(node, struct watcher, node));
}

static void turn_away(struct waiter *waiter, colld_status status, const char *how)
{
    struct text error;
    PeerJoinReply reply = COLLD__PEER__JOIN_REPLY__INIT;
    text_set(&error, "group \"%s\": %s", waiter->message->name, how);
    reply.status = status;
    reply.error = error.chars;
    answer(waiter, &reply);
}

static void on_cancelled(void *user)
{
    turn_away(user, COLLD_ERR_LOST, "the coordinator has lost touch with this process's daemon");
}

static void on_timeout(struct timer *timer)
{
    turn_away(container_of(timer, struct waiter, timer), COLLD_ERR_TIMEOUT,
              "timed out waiting to be admitted; a group of that name must call colld_grow, with "
              "the same coordinator");
}

void lobby_on_wait(void *owner, struct rpc_incoming *call, const void *request)
{
    struct forming *forming = owner;
    const PeerClaim *message = request;
    if (!peer_host_is_callable(message->host, forming->self) ||
        strlen(message->name) > NAME_MAX_BYTES) {
        forming->io->refuse(call, RPC_INVALID_ARGUMENT, "the claim is not valid");
        return;
    }
    if (forming->in_recess) {
        forming->io->refuse(call, RPC_UNAVAILABLE, IN_RECESS);
        return;
    }
    struct waiter *waiter = xmalloc(sizeof(*waiter));
    *waiter = (struct waiter){
        .forming = forming, .call = call, .message = message, .timer.fired = on_timeout};
    list_push(&forming->lobby, &waiter->node);
    struct text why;
    if (!forming->io->has_room(forming, &why)) {
        turn_away(waiter, COLLD_ERR_LIMIT, why.chars);
        return;
    }
    if (message->timeout_ms >= 0)
        forming->io->set_timer(forming, &waiter->timer,
                               forming_now(forming) + (uint64_t)message->timeout_ms * MILLISECOND);
    list_each (node, &forming->lobby_watchers) {
        struct watcher *watcher = container_of(node, struct watcher, node);
        if (is_wanted(waiter, watcher->request))
            end_watch(watcher);
    }
    forming->io->on_cancel(call, on_cancelled, waiter);
}

/* Returns whether it has taken the place. */
static bool invite(struct waiter *waiter, const PeerInviteRequest *request, uint32_t before)
{
    if (waiter->message->flags != request->flags) {
        turn_away(waiter, COLLD_ERR_MISMATCH,
                  request->flags & COLLD_REPRODUCIBLE
                      ? "it has COLLD_REPRODUCIBLE, but this process joins without"
                      : "this process joins with COLLD_REPRODUCIBLE, which the group lacks");
        return false;
    }
    PeerInvitation invitation = *request->first;
    PeerJoinReply reply = COLLD__PEER__JOIN_REPLY__INIT;
    invitation.rank += before;
    invitation.daemon = request->host->id;
    invitation.address = (char *)peer_address(request->host, waiter->forming->self);
    reply.invitation = &invitation;
    answer(waiter, &reply);
    return true;
}

void lobby_on_invite(void *owner, struct rpc_incoming *call, const void *request)
{
    struct forming *forming = owner;
    const PeerInviteRequest *message = request;
    const PeerInvitation *first = message->first;
    if (first && (!peer_host_is_callable(message->host, forming->self) ||
                  first->size > GROUP_MAX_SIZE || first->rank > first->size)) {
        forming->io->refuse(call, RPC_INVALID_ARGUMENT, "the invitation is not valid");
        return;
    }
    if (first)
        locate_caller(forming->io->caller_route(call), message->host);
    PeerInviteReply reply = COLLD__PEER__INVITE_REPLY__INIT;
    list_each (node, &forming->lobby) {
        struct waiter *waiter = container_of(node, struct waiter, node);
        if (first && reply.count == first->size - first->rank)
            break;
        if (is_wanted(waiter, message))
            reply.count += !first || invite(waiter, message, reply.count);
    }
    if (message->until_any && !first && !reply.count && !forming->in_recess)
        watch(forming, call, message);
    else
        forming->io->reply(call, &reply);
}
