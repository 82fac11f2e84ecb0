#include "daemon/forming/coordinator.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/forming/install.h"
#include "daemon/forming/locate.h"
#include "daemon/forming/presence.h"
#include "proto/support/clock.h"

/* Ranks that start together arrive a moment apart, and should all hear of a conflict. */
#define CONFLICT_LINGER (250 * MILLISECOND)

static void advance(struct formation *formation);

static void answer(struct claim *claim, colld_status status, const char *error)
{
    struct formation *formation = claim->formation;
    PeerJoinReply reply = COLLD__PEER__JOIN_REPLY__INIT;
    reply.status = status;
    reply.error = (char *)error;
    reply.group = status ? 0 : formation->group;
    if (claim->placed) {
        formation->claims[claim->message->rank] = NULL;
        formation->count--;
    }
    list_remove(&claim->node);
    rpc_reply(claim->call, &reply);
    roster_release(claim->parent);
    free(claim);
}

static void answer_placed(struct formation *formation, colld_status status, const char *error)
{
    for (uint32_t rank = 0; formation->count; rank++)
        if (formation->claims[rank])
            answer(formation->claims[rank], status, error);
}

static void withdraw(struct claim *claim)
{
    if (claim->placed && claim->formation->muster)
        muster_give_up(claim->formation->muster, claim->message->rank, "has died or withdrawn");
    answer(claim, COLLD_ERR_LOST, "the coordinator has lost touch with this rank's daemon");
}

/* Returns whether there were any. */
static bool withdraw_marked(struct formation *formation)
{
    uint32_t before = formation->count;
    for (uint32_t rank = 0; rank < formation->size; rank++)
        if (formation->claims[rank] && formation->claims[rank]->withdrawn)
            withdraw(formation->claims[rank]);
    return formation->count < before;
}

static void on_cancelled(void *user)
{
    struct claim *claim = user;
    struct formation *formation = claim->formation;
    claim->withdrawn = true;
    if (formation->calling)
        return;
    withdraw(claim);
    advance(formation);
}

/* ---- Installing ---- */

/* A shrink leaves gaps among the claims, and none among the new ranks. */
static struct claim **claims_in_order(const struct formation *formation)
{
    struct claim **claims = xcalloc(formation->count, sizeof(struct claim *));
    for (uint32_t rank = 0, count = 0; count < formation->count; rank++)
        if (formation->claims[rank])
            claims[count++] = formation->claims[rank];
    return claims;
}

static void on_installed(void *user, const PeerInstallReply *reply)
{
    struct formation *formation = user;
    formation->calling = false;
    struct claim **claims = claims_in_order(formation);
    for (size_t i = 0; i < reply->n_withdrawn; i++)
        if (reply->withdrawn[i] < formation->count)
            claims[reply->withdrawn[i]]->withdrawn = true;
    free(claims);
    bool gone = withdraw_marked(formation);
    if (!gone && reply->status) {
        struct text error;
        text_set(&error, "group \"%s\" could not form: %s", formation->name, reply->error);
        answer_placed(formation, reply->status, error.chars);
    } else if (!gone) {
        answer_placed(formation, COLLD_OK, "");
    }
    advance(formation);
}

/* Numbers the hosts in the order of their lowest ranks. */
static void list_hosts(struct claim *const *claims, uint32_t size, PeerRoster *roster)
{
    struct map seen = {0};
    struct map_node *nodes = xcalloc(size, sizeof(*nodes));
    for (uint32_t rank = 0; rank < size; rank++) {
        const PeerClaim *claim = claims[rank]->message;
        struct map_node *node = map_find(&seen, claim->host->id);
        if (!node) {
            node = &nodes[roster->n_hosts];
            map_insert(&seen, node, claim->host->id);
            roster->hosts[roster->n_hosts++] = claim->host;
            roster->protocol = (uint32_t)min_u64(roster->protocol, claim->host->protocol);
        }
        roster->host_of[rank] = (uint32_t)(node - nodes);
        roster->pids[rank] = claim->pid;
        roster->tickets[rank] = claim->ticket;
        roster->claimed[rank] = claim->rank;
    }
    map_fini(&seen);
    free(nodes);
}

static void install(struct formation *formation)
{
    struct service *service = formation->service;
    struct claim **claims = claims_in_order(formation);
    const PeerClaim *first = claims[0]->message;
    uint32_t size = formation->count;
    PeerTuning tuning = peer_tuning_from(&service->config->tuning);
    PeerRoster roster = COLLD__PEER__ROSTER__INIT;
    random_bytes(&formation->group, sizeof(formation->group));
    roster.id = formation->group;
    roster.name = formation->name;
    roster.uid = formation->uid;
    roster.flags = first->flags;
    roster.weight = first->weight;
    roster.slot = service->slots++;
    roster.protocol = PEER_PROTOCOL;
    roster.tuning = &tuning;
    roster.n_host_of = roster.n_pids = roster.n_tickets = size;
    roster.hosts = xcalloc(size, sizeof(PeerHost *));
    roster.host_of = xcalloc(size, sizeof(uint32_t));
    roster.pids = xcalloc(size, sizeof(uint32_t));
    roster.tickets = xcalloc(size, sizeof(uint64_t));
    roster.claimed = xcalloc(size, sizeof(uint32_t));
    roster.n_claimed = formation->shrinks ? size : 0;
    locate_neighbours(claims, size);
    list_hosts(claims, size, &roster);
    formation->calling = true;
    install_send(service, &roster, 0, (uint32_t)roster.n_hosts, on_installed, formation);
    free(roster.hosts);
    free(roster.host_of);
    free(roster.pids);
    free(roster.tickets);
    free(roster.claimed);
    free(claims);
}

/* ---- Conflicts ---- */

/* The claim may be left over from a job that has died, so its daemon is asked first. */
static void on_verified(void *user, const struct rpc_result *result)
{
    struct formation *formation = user;
    const PeerVerifyReply *reply = result->reply;
    struct claim *doubted = formation->doubted;
    struct claim *newcomer = list_first(&formation->queue, struct claim, node);
    formation->calling = false;
    doubted->withdrawn |= !reply || !reply->waiting;
    if (!doubted->withdrawn && !newcomer->withdrawn) {
        formation->conflict = xmalloc(sizeof(struct text));
        formation_describe_conflict(formation->conflict, doubted, newcomer);
        formation->conflict_size = (uint32_t)max_u64(formation->size, newcomer->message->size);
        formation->conflict_until = clock_now() + CONFLICT_LINGER;
    }
    withdraw_marked(formation);
    advance(formation);
}

static void verify(struct formation *formation, struct claim *doubted)
{
    struct service *service = formation->service;
    PeerVerifyRequest request = COLLD__PEER__VERIFY_REQUEST__INIT;
    request.daemon = doubted->message->host->id;
    request.ticket = doubted->message->ticket;
    formation->calling = true;
    formation->doubted = doubted;
    rpc_call(service->rpc, &(struct rpc_request){
                               .address = peer_address(doubted->message->host, service->self),
                               .path = PEER_VERIFY,
                               .message = &request,
                               .reply = &colld__peer__verify_reply__descriptor,
                               .timeout_ms = (int64_t)(service->config->peer_timeout / MILLISECOND),
                               .done = on_verified,
                               .user = formation});
}

static struct claim *conflict_with(const struct formation *formation, const PeerClaim *message)
{
    if (!formation->count)
        return NULL;
    if (message->size == formation->size && message->flags == formation->flags)
        return formation->claims[message->rank];
    uint32_t rank = 0;
    while (!formation->claims[rank])
        rank++;
    return formation->claims[rank];
}

/* Returns whether it has been announced. */
static bool announce_conflict(struct formation *formation)
{
    uint32_t waiting = formation->count;
    list_each (node, &formation->queue)
        waiting++;
    if (waiting && waiting < formation->conflict_size && clock_now() < formation->conflict_until)
        return false;
    const char *error = formation->conflict->chars;
    answer_placed(formation, COLLD_ERR_MISMATCH, error);
    while (!list_empty(&formation->queue))
        answer(list_take(&formation->queue, struct claim, node), COLLD_ERR_MISMATCH, error);
    free(formation->conflict);
    formation->conflict = NULL;
    return true;
}

/* ---- Gathering ---- */

static void place(struct formation *formation, struct claim *claim)
{
    if (!formation->count) {
        free(formation->claims);
        formation->size = claim->message->size;
        formation->flags = claim->message->flags;
        formation->claims = xcalloc(formation->size, sizeof(struct claim *));
        formation->deadline = NEVER;
        muster_free(formation->muster);
        formation->muster = claim->parent ? muster_new(formation, claim, advance) : NULL;
    }
    list_remove(&claim->node);
    claim->placed = true;
    formation->claims[claim->message->rank] = claim;
    formation->count++;
    formation->deadline = min_u64(formation->deadline, claim->deadline);
    if (formation->muster)
        muster_admit(formation->muster, claim->message);
}

static void expire(struct formation *formation)
{
    if (formation->shrinks) {
        for (uint32_t rank = 0; rank < formation->size; rank++)
            muster_give_up(formation->muster, rank, "did not call colld_shrink in time");
        return;
    }
    struct text error;
    formation_describe_missing(&error, formation);
    answer_placed(formation, COLLD_ERR_TIMEOUT, error.chars);
}

static void on_timeout(uv_timer_t *timer)
{
    struct formation *formation = timer->data;
    formation->deadline = NEVER;
    for (uint32_t rank = 0; rank < formation->size; rank++)
        if (formation->claims[rank])
            formation->deadline = min_u64(formation->deadline, formation->claims[rank]->deadline);
    if (!formation->conflict && formation->deadline <= clock_now())
        expire(formation);
    advance(formation);
}

static void on_timer_closed(uv_handle_t *timer)
{
    struct formation *formation = timer->data;
    free(formation->claims);
    free(formation->name);
    free(formation);
}

/* Installs the group, or fails it, if the placed claims allow either. */
static void judge(struct formation *formation)
{
    struct text error;
    for (uint32_t rank = 0; formation->shrinks && rank < formation->size; rank++)
        if (formation->claims[rank] && muster_excludes(formation->muster, rank, &error))
            answer(formation->claims[rank], COLLD_ERR_LOST, error.chars);
    if (!formation->count)
        return;
    enum muster_verdict verdict =
        formation->count == formation->size ? MUSTER_COMPLETE : MUSTER_WAIT;
    if (formation->muster)
        verdict = muster_judge(formation->muster, &error);
    if (verdict == MUSTER_COMPLETE)
        install(formation);
    else if (verdict == MUSTER_FAILED)
        answer_placed(formation, COLLD_ERR_LOST, error.chars);
}

static void wake_at(struct formation *formation, uint64_t time)
{
    if (time != NEVER)
        uv_timer_start(&formation->timer, on_timeout,
                       div_up(time - min_u64(time, clock_now()), MILLISECOND), 0);
}

static void advance(struct formation *formation)
{
    uv_timer_stop(&formation->timer);
    if (formation->conflict && !announce_conflict(formation)) {
        wake_at(formation, formation->conflict_until);
        return;
    }
    while (!formation->calling && !list_empty(&formation->queue)) {
        struct claim *claim = list_first(&formation->queue, struct claim, node);
        struct claim *conflict = conflict_with(formation, claim->message);
        if (claim->withdrawn)
            withdraw(claim);
        else if (conflict && formation->count == formation->size)
            break; /* it belongs to the next group of this name */
        else if (conflict)
            verify(formation, conflict);
        else
            place(formation, claim);
    }
    if (!formation->calling)
        judge(formation);
    if (formation->calling)
        return;
    if (formation->count) {
        wake_at(formation, formation->deadline);
    } else if (!list_empty(&formation->queue)) {
        wake_at(formation, 0);
    } else {
        muster_free(formation->muster);
        list_remove(&formation->node);
        uv_close((uv_handle_t *)&formation->timer, on_timer_closed);
    }
}

static bool shrinks(const PeerClaim *message)
{
    return message->lineage && message->lineage->shrinks;
}

static struct formation *find_formation(struct service *service, const PeerClaim *message)
{
    list_each (node, &service->formations) {
        struct formation *formation = container_of(node, struct formation, node);
        if (formation->uid == message->uid && formation->scope == message->scope &&
            formation->shrinks == shrinks(message) && strcmp(formation->name, message->name) == 0)
            return formation;
    }
    return NULL;
}

static struct formation *formation_new(struct service *service, const PeerClaim *message)
{
    struct formation *formation = xcalloc(1, sizeof(*formation));
    formation->service = service;
    formation->name = xstrdup(message->name);
    formation->uid = message->uid;
    formation->scope = message->scope;
    formation->shrinks = shrinks(message);
    list_init(&formation->queue);
    list_push(&service->formations, &formation->node);
    uv_timer_init(service->loop, &formation->timer);
    formation->timer.data = formation;
    return formation;
}

/* A formation keeps the parent known here after this daemon's own ranks have gone. */
static struct roster *find_parent(struct service *service, const struct formation *formation,
                                  const PeerClaim *message)
{
    if (!message->lineage)
        return NULL;
    return formation && formation->muster ? muster_parent(formation->muster)
                                          : roll_find_group(service, message->scope);
}

void coordinator_on_claim(void *context, struct rpc_incoming *call, const void *request)
{
    struct service *service = context;
    const PeerClaim *message = request;
    if (!peer_host_is_valid(message->host) || message->size > GROUP_MAX_SIZE ||
        message->rank >= message->size || message->weight < 1 ||
        strlen(message->name) > NAME_MAX_BYTES ||
        (message->host->id != service->self->id && !*message->host->address)) {
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "the claim is not valid");
        return;
    }
    struct formation *formation = find_formation(service, message);
    struct roster *parent = find_parent(service, formation, message);
    if (!parent && message->lineage && (message->lineage->at_member || shrinks(message))) {
        rpc_refuse(call, RPC_NOT_FOUND, "all its ranks have died or left");
        return;
    }
    if (parent && !muster_accepts(message, parent)) {
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "the claim does not fit the parent group");
        return;
    }
    struct claim *claim = xmalloc(sizeof(*claim));
    *claim = (struct claim){.formation = formation ? formation : formation_new(service, message),
                            .parent = parent ? roster_hold(parent) : NULL,
                            .call = call,
                            .message = message,
                            .deadline = NEVER};
    if (message->timeout_ms >= 0)
        claim->deadline = clock_now() + (uint64_t)message->timeout_ms * MILLISECOND;
    locate_claimant(claim);
    rpc_on_cancel(call, on_cancelled, claim);
    list_push(&claim->formation->queue, &claim->node);
    advance(claim->formation);
}
