#include "daemon/forming/coordinator.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/forming/awaited_ranks.h"
#include "daemon/forming/growth.h"
#include "daemon/forming/install.h"
#include "daemon/forming/locate.h"
#include "daemon/forming/presence.h"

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
    reply.missing = formation->missing;
    reply.n_missing = status == COLLD_ERR_TIMEOUT ? formation->missing_count : 0;
    if (claim->placed) {
        formation->claims[claim->message->rank] = NULL;
        formation->count--;
        if (claim_is_invited(claim->message))
            formation->newcomers--;
        else if (formation->awaited)
            awaited_dismiss(formation->awaited, claim->message->rank);
    } else {
        formation->queued--;
    }
    list_remove(&claim->node);
    formation->forming->io->reply(claim->call, &reply);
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
    if (claim->placed && claim->formation->awaited && !claim_is_invited(claim->message))
        awaited_give_up(claim->formation->awaited, claim->message->rank, "has died or withdrawn");
    answer(claim, COLLD_ERR_LOST, "the coordinator has lost touch with this rank's daemon");
}

static void mark_withdrawn(struct claim *claim)
{
    if (claim->placed && !claim->withdrawn)
        list_push(&claim->formation->withdrawn, &claim->node);
    claim->withdrawn = true;
}

/* Returns whether there were any. */
static bool withdraw_marked(struct formation *formation)
{
    bool any = !list_empty(&formation->withdrawn);
    while (!list_empty(&formation->withdrawn))
        withdraw(list_first(&formation->withdrawn, struct claim, node));
    return any;
}

static void on_cancelled(void *user)
{
    struct claim *claim = user;
    struct formation *formation = claim->formation;
    mark_withdrawn(claim);
    if (formation->calling)
        return;
    withdraw(claim);
    advance(formation);
}

/* ---- Installing ---- */

/* A shrink or a growth leaves gaps among the claims, and none among the new ranks. */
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
            mark_withdrawn(claims[reply->withdrawn[i]]);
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
        roster->labels_types &= claim->labels_types;
        roster->pids[rank] = claim->pid;
        roster->tickets[rank] = claim->ticket;
        roster->claimed[rank] = claim->rank;
    }
    map_fini(&seen);
    free(nodes);
}

static void list_global_ranks(struct claim *const *claims, uint32_t size, PeerRoster *roster)
{
    bool all = true;
    bool differ = false;
    roster->global_ranks = xcalloc(size, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < size; rank++) {
        roster->global_ranks[rank] = claims[rank]->message->global_rank - 1;
        all &= roster->global_ranks[rank] <= INT32_MAX;
        differ |= roster->global_ranks[rank] != rank;
    }
    roster->n_global_ranks = all && differ ? size : 0;
}

static void install(struct formation *formation)
{
    struct forming *forming = formation->forming;
    struct claim **claims = claims_in_order(formation);
    const PeerClaim *first = claims[0]->message;
    uint32_t size = formation->count;
    PeerTuning tuning = peer_tuning_from(forming->tuning);
    PeerRoster roster = COLLD__PEER__ROSTER__INIT;
    formation->group = forming->io->random(forming);
    roster.id = formation->group;
    roster.name = formation->name;
    roster.uid = formation->uid;
    roster.flags = first->flags;
    roster.labels_types = true;
    roster.weight = first->weight;
    roster.slot = forming->slots++;
    roster.protocol = PEER_PROTOCOL;
    roster.tuning = &tuning;
    roster.n_host_of = roster.n_pids = roster.n_tickets = size;
    roster.hosts = xcalloc(size, sizeof(PeerHost *));
    roster.host_of = xcalloc(size, sizeof(uint32_t));
    roster.pids = xcalloc(size, sizeof(uint32_t));
    roster.tickets = xcalloc(size, sizeof(uint64_t));
    roster.claimed = xcalloc(size, sizeof(uint32_t));
    roster.n_claimed = formation->kind == FORMATION_SHRINK || formation->growth ? size : 0;
    locate_neighbours(claims, size);
    list_hosts(claims, size, &roster);
    roster.description = (char *)formation_description(formation);
    list_global_ranks(claims, size, &roster);
    formation->calling = true;
    install_send(forming, &roster, 0, (uint32_t)roster.n_hosts, on_installed, formation);
    free(roster.hosts);
    free(roster.host_of);
    free(roster.pids);
    free(roster.tickets);
    free(roster.claimed);
    free(roster.global_ranks);
    free(claims);
}

/* ---- Conflicts ---- */

/* The claim may be left over from a job that has died, so its daemon is asked first. */
static void on_verified(void *user, const struct rpc_result *result)
{
    struct formation *formation = user;
    const PeerVerifyReply *reply = result->reply;
    struct claim *rival = formation->rival;
    struct claim *newcomer = list_first(&formation->queue, struct claim, node);
    formation->calling = false;
    if (!reply || !reply->waiting)
        mark_withdrawn(formation->doubted);
    if (!rival->withdrawn && !newcomer->withdrawn) {
        formation->conflict = xmalloc(sizeof(struct text));
        formation_describe_conflict(formation->conflict, rival, newcomer);
        formation->conflict_size = (uint32_t)max_u64(formation->size, newcomer->message->size);
        formation->conflict_until = forming_now(formation->forming) + CONFLICT_LINGER;
    }
    withdraw_marked(formation);
    advance(formation);
}

/* Of one daemon's two claims, the older may have come last. */
static void verify(struct formation *formation, struct claim *rival, struct claim *newcomer)
{
    bool overtaken = newcomer->message->host->id == rival->message->host->id &&
                     newcomer->message->ticket < rival->message->ticket;
    struct claim *doubted = overtaken ? newcomer : rival;
    struct forming *forming = formation->forming;
    PeerVerifyRequest request = COLLD__PEER__VERIFY_REQUEST__INIT;
    request.daemon = doubted->message->host->id;
    request.ticket = doubted->message->ticket;
    formation->calling = true;
    formation->rival = rival;
    formation->doubted = doubted;
    forming->io->call(forming, &(struct rpc_request){
                                   .address = peer_address(doubted->message->host, forming->self),
                                   .path = PEER_VERIFY,
                                   .message = &request,
                                   .reply = &colld__peer__verify_reply__descriptor,
                                   .timeout_ms = (int64_t)(forming->peer_timeout / MILLISECOND),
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
    uint32_t waiting = formation->count + formation->queued;
    if (waiting && waiting < formation->conflict_size &&
        forming_now(formation->forming) < formation->conflict_until)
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

static void on_lobby_answered(struct formation *formation)
{
    formation->calling = false;
    withdraw_marked(formation);
    advance(formation);
}

static void take_terms(struct formation *formation, const struct claim *first)
{
    bool grows = formation->kind == FORMATION_GROWTH;
    free(formation->claims);
    free(formation->growth);
    awaited_free(formation->awaited);
    formation->size = first->message->size;
    formation->required = grows ? first->parent->layout.size : formation->size;
    formation->flags = first->message->flags;
    formation->claims = xcalloc(formation->size, sizeof(struct claim *));
    formation->deadline = NEVER;
    formation->awaited = first->parent ? awaited_new(formation, first, advance) : NULL;
    formation->growth = grows ? growth_new(formation, on_lobby_answered) : NULL;
}

static void place(struct formation *formation, struct claim *claim)
{
    if (!formation->count)
        take_terms(formation, claim);
    list_remove(&claim->node);
    formation->queued--;
    claim->placed = true;
    formation->claims[claim->message->rank] = claim;
    formation->count++;
    formation->deadline = min_u64(formation->deadline, claim->deadline);
    if (claim_is_invited(claim->message)) {
        formation->newcomers++;
        growth_admit(formation->growth);
    } else if (formation->awaited) {
        awaited_admit(formation->awaited, claim->message);
    }
}

static void expire(struct formation *formation)
{
    if (formation->growth && growth_expire(formation->growth))
        return;
    if (formation->kind == FORMATION_SHRINK) {
        for (uint32_t rank = 0; rank < formation->size; rank++)
            awaited_give_up(formation->awaited, rank, "did not call colld_shrink in time");
        return;
    }
    struct text error;
    formation_describe_missing(&error, formation);
    answer_placed(formation, COLLD_ERR_TIMEOUT, error.chars);
}

static void on_timeout(struct timer *timer)
{
    struct formation *formation = container_of(timer, struct formation, timer);
    formation->deadline = NEVER;
    for (uint32_t rank = 0; rank < formation->size; rank++)
        if (formation->claims[rank])
            formation->deadline = min_u64(formation->deadline, formation->claims[rank]->deadline);
    if (!formation->conflict && formation->deadline <= forming_now(formation->forming))
        expire(formation);
    advance(formation);
}

static void judge_growth(struct formation *formation)
{
    colld_status status;
    struct text error;
    enum growth_verdict verdict = growth_judge(formation->growth, &status, &error);
    if (verdict == GROWTH_COMPLETE)
        install(formation);
    else if (verdict == GROWTH_FAILED)
        answer_placed(formation, status, error.chars);
}

/* Installs the group, or fails it, if the placed claims allow either. */
static void judge(struct formation *formation)
{
    struct text error;
    for (struct claim *claim;
         formation->awaited && (claim = awaited_take_excluded(formation->awaited, &error));)
        answer(claim, COLLD_ERR_LOST, error.chars);
    if (!formation->count)
        return;
    enum awaited_verdict verdict =
        formation->count == formation->size ? AWAITED_COMPLETE : AWAITED_WAIT;
    if (formation->awaited)
        verdict = awaited_judge(formation->awaited, &error);
    if (verdict == AWAITED_COMPLETE && formation->growth)
        judge_growth(formation);
    else if (verdict == AWAITED_COMPLETE)
        install(formation);
    else if (verdict == AWAITED_FAILED)
        answer_placed(formation, COLLD_ERR_LOST, error.chars);
}

static void wake_at(struct formation *formation, uint64_t time)
{
    formation->forming->io->set_timer(formation->forming, &formation->timer, time);
}

static void advance(struct formation *formation)
{
    wake_at(formation, NEVER);
    if (formation->conflict && !announce_conflict(formation)) {
        wake_at(formation, formation->conflict_until);
        return;
    }
    while (!formation->calling && !list_empty(&formation->queue)) {
        struct claim *claim = list_first(&formation->queue, struct claim, node);
        struct claim *conflict = conflict_with(formation, claim->message);
        if (claim->withdrawn)
            withdraw(claim);
        else if (claim_is_invited(claim->message) &&
                 !growth_expects(formation->growth, claim->message))
            answer(claim, COLLD_ERR_LOST, "the growth that invited it is over");
        else if (conflict && formation->count == formation->size)
            break; /* it belongs to the next group of this name */
        else if (conflict)
            verify(formation, conflict, claim);
        else
            place(formation, claim);
    }
    if (!formation->calling)
        judge(formation);
    if (formation->calling)
        return;
    if (formation->count) {
        wake_at(formation, min_u64(formation->deadline, growth_deadline(formation->growth)));
    } else if (!list_empty(&formation->queue)) {
        wake_at(formation, 0);
    } else {
        awaited_free(formation->awaited);
        list_remove(&formation->node);
        free(formation->growth);
        free(formation->claims);
        free(formation->name);
        free(formation);
    }
}

static uint32_t growth_number(const PeerClaim *message)
{
    return formation_kind_of(message) == FORMATION_GROWTH ? message->parent->growth->number : 0;
}

static struct formation *find_formation(struct forming *forming, const PeerClaim *message)
{
    list_each (node, &forming->formations) {
        struct formation *formation = container_of(node, struct formation, node);
        if (formation->uid == message->uid && formation->scope == message->scope &&
            formation->kind == formation_kind_of(message) &&
            formation->growth_number == growth_number(message) &&
            strcmp(formation->name, message->name) == 0)
            return formation;
    }
    return NULL;
}

static struct formation *formation_new(struct forming *forming, const PeerClaim *message)
{
    struct formation *formation = xcalloc(1, sizeof(*formation));
    formation->forming = forming;
    formation->name = xstrdup(message->name);
    formation->uid = message->uid;
    formation->scope = message->scope;
    formation->started = forming_now(forming);
    formation->kind = formation_kind_of(message);
    formation->growth_number = growth_number(message);
    list_init(&formation->queue);
    list_init(&formation->withdrawn);
    list_push(&forming->formations, &formation->node);
    formation->timer.fired = on_timeout;
    return formation;
}

/* A formation keeps the parent known here after this daemon's own ranks have gone. */
static struct roster *find_parent(struct forming *forming, const struct formation *formation,
                                  const PeerClaim *message)
{
    if (!message->parent)
        return NULL;
    return formation && formation->awaited ? awaited_parent(formation->awaited)
                                           : presence_find_group(forming, message->scope);
}

void coordinator_on_claim(void *owner, struct rpc_incoming *call, const void *request)
{
    struct forming *forming = owner;
    const PeerClaim *message = request;
    if (!peer_host_is_callable(message->host, forming->self) || message->size > GROUP_MAX_SIZE ||
        message->rank >= message->size || message->weight < 1 ||
        strlen(message->name) > NAME_MAX_BYTES) {
        forming->io->refuse(call, RPC_INVALID_ARGUMENT, "the claim is not valid");
        return;
    }
    struct text why;
    if (!forming->io->has_room(forming, &why)) {
        PeerJoinReply reply = COLLD__PEER__JOIN_REPLY__INIT;
        reply.status = COLLD_ERR_LIMIT;
        reply.error = why.chars;
        forming->io->reply(call, &reply);
        return;
    }
    struct formation *formation = find_formation(forming, message);
    struct roster *parent = find_parent(forming, formation, message);
    if (!parent && message->parent &&
        (message->parent->at_member || formation_kind_of(message) != FORMATION_SPLIT)) {
        forming->io->refuse(call, RPC_NOT_FOUND, "all its ranks have died or left");
        return;
    }
    if (parent && !awaited_accepts(message, parent)) {
        forming->io->refuse(call, RPC_INVALID_ARGUMENT, "the claim does not fit the parent group");
        return;
    }
    struct claim *claim = xmalloc(sizeof(*claim));
    *claim = (struct claim){.formation = formation ? formation : formation_new(forming, message),
                            .parent = parent ? roster_hold(parent) : NULL,
                            .call = call,
                            .message = message,
                            .route = forming->io->caller_route(call),
                            .deadline = NEVER};
    if (message->timeout_ms >= 0)
        claim->deadline = forming_now(forming) + (uint64_t)message->timeout_ms * MILLISECOND;
    locate_caller(claim->route, message->host);
    forming->io->on_cancel(call, on_cancelled, claim);
    list_push(&claim->formation->queue, &claim->node);
    claim->formation->queued++;
    advance(claim->formation);
}
