#include "daemon/forming/join.h"

#include <stdlib.h>

#include "daemon/forming/parent.h"
#include "daemon/forming/presence.h"
#include "proto/support/clock.h"

#define RETRY_MS 100
/* The coordinator applies the timeout, since it knows who is missing. This allows for its answer.
 */
#define ANSWER_GRACE_MS 1000
/* Each level of the tree that installs a roster may take one peer_timeout. */
#define INSTALL_LEVELS_MAX 10
#define WEIGHT_MAX 100

static void on_timer_closed(uv_handle_t *timer)
{
    struct join *join = timer->data;
    free((char *)join->request.name);
    free((char *)join->request.coordinator);
    free(join);
}

static void join_free(struct join *join)
{
    list_remove(&join->node);
    map_remove(&join->service->joins_by_ticket, &join->by_ticket);
    roster_release(join->roster);
    quota_return(&join->charge);
    lineage_free(join->request.lineage);
    roll_changed(join->service);
    uv_close((uv_handle_t *)&join->retry, on_timer_closed);
}

static void leave_seat(struct join *join, enum departure how, const char *abandoned)
{
    if (!join->seat)
        return;
    if (join->owner)
        join->owner->lose_seat(join);
    seat_depart(join->seat, how, abandoned);
    roster_release(join->roster);
    join->seat = NULL;
    join->roster = NULL;
}

void join_vacate(struct join *join, const char *reason)
{
    leave_seat(join, DEPARTURE_LEFT, reason);
}

struct join *join_find_waiting(struct service *service, uint64_t ticket)
{
    struct map_node *node = map_find(&service->joins_by_ticket, ticket);
    struct join *join = node ? container_of(node, struct join, by_ticket) : NULL;
    return join && join->owner && join->call ? join : NULL;
}

void join_on_verify(void *context, struct rpc_incoming *call, const void *request)
{
    struct service *service = context;
    const PeerVerifyRequest *verify = request;
    PeerVerifyReply reply = COLLD__PEER__VERIFY_REPLY__INIT;
    reply.waiting =
        verify->daemon == service->self->id && join_find_waiting(service, verify->ticket);
    rpc_reply(call, &reply);
}

static void conclude(struct join *join, colld_status status, const char *error)
{
    if (join->request.lineage)
        lineage_conclude(join, status);
    if (status == COLLD_OK) {
        join->formed = true;
        seat_start(join->seat);
    } else {
        join_vacate(join, error);
    }
    if (join->owner) {
        join->owner->finished(join, status, error);
    } else {
        leave_seat(join, join->departure, NULL);
        join_free(join);
    }
}

static void claim(uv_timer_t *timer);

static void begin_attempt(struct join *join)
{
    int32_t timeout_ms = join->request.timeout_ms;
    join->ticket = ++join->service->tickets;
    join->deadline = timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
    map_insert(&join->service->joins_by_ticket, &join->by_ticket, join->ticket);
    claim(&join->retry);
}

/* One of the parent's daemons was to coordinate, and is gone. */
static void on_member_lost(struct join *join, const struct rpc_result *result)
{
    struct text error;
    if (!lineage_move_on(join, result, &error)) {
        conclude(join, COLLD_ERR_LOST, error.chars);
        return;
    }
    /* A roster that the last one sent may still be on its way, and must find nobody. */
    map_remove(&join->service->joins_by_ticket, &join->by_ticket);
    begin_attempt(join);
}

static void on_unanswered(struct join *join, const struct rpc_result *result)
{
    uint64_t now = clock_now();
    if (join->owner && result->code == RPC_UNAVAILABLE && now < join->deadline) {
        join_vacate(join, "its coordinator was lost");
        uv_timer_start(&join->retry, claim,
                       min_u64(RETRY_MS, div_up(join->deadline - now, MILLISECOND)), 0);
        return;
    }
    bool late = result->code == RPC_UNAVAILABLE || result->code == RPC_DEADLINE_EXCEEDED;
    const char *coordinator = join->request.coordinator;
    struct text error;
    text_set(&error, "group \"%s\": %s the coordinator at %s: %s", join->request.name,
             late ? "timed out waiting for an answer from" : "cannot join through",
             *coordinator ? coordinator : "this daemon", result->error);
    colld_status failure = result->code == RPC_UNAUTHENTICATED ? COLLD_ERR_DENIED : COLLD_ERR_LOST;
    conclude(join, late ? COLLD_ERR_TIMEOUT : failure, error.chars);
}

static void on_answer(void *user, const struct rpc_result *result)
{
    struct join *join = user;
    const PeerJoinReply *reply = result->reply;
    join->call = NULL;
    if (!reply && lineage_meets_at_member(join->request.lineage))
        on_member_lost(join, result);
    else if (!reply)
        on_unanswered(join, result);
    else if (reply->status > COLLD_PENDING)
        conclude(join, reply->status, reply->error);
    else if (join->roster && join->roster->id == reply->group)
        conclude(join, COLLD_OK, "");
    else
        conclude(join, COLLD_ERR_INTERNAL, "the coordinator formed a group that never got here");
}

static void claim(uv_timer_t *timer)
{
    struct join *join = timer->data;
    const struct join_request *request = &join->request;
    uint64_t left = join->deadline - min_u64(join->deadline, clock_now());
    PeerHost host = peer_host_from(join->service->self);
    PeerClaim message = COLLD__PEER__CLAIM__INIT;
    message.name = (char *)request->name;
    message.scope = request->scope;
    message.uid = request->uid;
    message.pid = request->pid;
    message.rank = request->rank;
    message.size = request->size;
    message.flags = request->flags;
    message.weight = request->weight;
    message.timeout_ms = request->timeout_ms < 0 ? -1 : (int32_t)div_up(left, MILLISECOND);
    message.host = &host;
    message.ticket = join->ticket;
    message.lineage = request->lineage ? lineage_claim(join) : NULL;
    join->call = rpc_call(
        join->service->rpc,
        &(struct rpc_request){.address = request->coordinator,
                              .path = PEER_JOIN,
                              .message = &message,
                              .reply = &colld__peer__join_reply__descriptor,
                              .timeout_ms = message.timeout_ms < 0
                                                ? -1
                                                : (int64_t)message.timeout_ms + ANSWER_GRACE_MS,
                              .done = on_answer,
                              .user = join});
}

static colld_status check_request(const struct service *service, const struct join_request *request,
                                  char coordinator[ADDRESS_MAX], struct text *why)
{
    struct endpoint endpoint;
    if (!*request->name || strlen(request->name) > NAME_MAX_BYTES) {
        text_set(why, "a group's name has 1 to %d bytes", NAME_MAX_BYTES);
    } else if (request->size > GROUP_MAX_SIZE) {
        text_set(why, "a group has at most %d ranks", GROUP_MAX_SIZE);
        return COLLD_ERR_LIMIT;
    } else if (request->rank >= request->size) {
        text_set(why, "rank %u is not in a group of size %u", request->rank, request->size);
    } else if (request->weight < 1 || request->weight > WEIGHT_MAX) {
        text_set(why, "the weight must be 1 to %d", WEIGHT_MAX);
    } else if (request->flags & ~COLLD_REPRODUCIBLE) {
        text_set(why, "flags 0x%x are unknown", request->flags & ~COLLD_REPRODUCIBLE);
    } else if (!*request->coordinator) {
        return COLLD_OK;
    } else if (!endpoint_parse(&endpoint, request->coordinator) || !endpoint.port) {
        text_set(why, "the coordinator \"%s\" is not of the form host[:port]",
                 request->coordinator);
    } else if (!*service->self->address) {
        text_set(why,
                 "this host's daemon has no network port, so it cannot join through %s; start it "
                 "with --listen, or name no coordinator",
                 request->coordinator);
        return COLLD_ERR_UNSUPPORTED;
    } else {
        endpoint_format(&endpoint, coordinator);
        if (strcmp(coordinator, service->self->address) == 0)
            *coordinator = '\0';
        return COLLD_OK;
    }
    return COLLD_ERR_INVALID;
}

static colld_status admit(struct service *service, uint32_t uid, struct charge *charge,
                          struct text *why)
{
    if (service->drain) {
        text_set(why, "the daemon on %s is stopping, and takes no new groups", service->self->name);
        return COLLD_ERR_UNAVAILABLE;
    }
    return quota_take(service, uid, QUOTA_GROUPS, 1, charge, why) ? COLLD_OK : COLLD_ERR_LIMIT;
}

struct join *join_start(struct service *service, const struct join_request *request,
                        const struct join_owner *owner, void *user, colld_status *status,
                        struct text *why)
{
    char coordinator[ADDRESS_MAX] = "";
    struct charge charge;
    *status = check_request(service, request, coordinator, why);
    if (!*status)
        *status = admit(service, request->uid, &charge, why);
    if (*status) {
        lineage_free(request->lineage);
        return NULL;
    }
    struct join *join = xcalloc(1, sizeof(*join));
    join->charge = charge;
    service->probe_links(service);
    join->owner = owner;
    join->user = user;
    join->service = service;
    join->request = *request;
    join->request.name = xstrdup(request->name);
    join->request.coordinator = xstrdup(coordinator);
    list_push(&service->joins, &join->node);
    uv_timer_init(service->loop, &join->retry);
    join->retry.data = join;
    begin_attempt(join);
    return join;
}

static void stop_waiting(uv_timer_t *timer)
{
    struct join *join = timer->data;
    if (join->call)
        rpc_cancel(join->call);
}

void join_close(struct join *join, enum departure how)
{
    if (join->seat)
        join->owner->lose_seat(join);
    join->owner = NULL;
    join->departure = how;
    if (!join->call) {
        leave_seat(join, how, NULL);
        join_free(join);
    } else if (!join->seat) {
        rpc_cancel(join->call);
    } else {
        /* With a seat, the answer is awaited. Only then is it certain that every other daemon has
         * the group, and will hear that this rank has gone. But if that attempt came to nothing,
         * none may ever come. */
        uint64_t limit = INSTALL_LEVELS_MAX * join->service->config->peer_timeout;
        uv_timer_start(&join->retry, stop_waiting, limit / MILLISECOND, 0);
    }
}
