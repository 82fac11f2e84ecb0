#include "daemon/forming/join.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/forming/newcomer.h"
#include "daemon/forming/parent.h"

#define RETRY_DELAY_MIN (100 * MILLISECOND)
#define RETRY_DELAY_MAX (2 * SECOND)
/* The coordinator applies the timeout, since it knows who is missing. This allows for its answer.
 */
#define ANSWER_GRACE_MS 1000
/* Each level of the tree that installs a roster may take one peer_timeout. */
#define INSTALL_LEVELS_MAX 10
#define WEIGHT_MAX 100

static void wake_at(struct join *join, uint64_t time, void (*fired)(struct timer *))
{
    join->timer.fired = fired;
    join->forming->io->set_timer(join->forming, &join->timer, time);
}

static void join_free(struct join *join)
{
    list_remove(&join->node);
    if (join->ticket)
        map_remove(&join->forming->joins_by_ticket, &join->by_ticket);
    roster_release(join->roster);
    join->forming->io->dismiss(join->charge);
    parent_free(join->request.parent);
    forming_ranks_changed(join->forming);
    wake_at(join, NEVER, NULL);
    free(join->newcomer);
    free((char *)join->request.name);
    free((char *)join->request.coordinator);
    free(join);
}

static void depart(struct join *join, enum departure how, const char *abandoned)
{
    if (!join->attachment)
        return;
    if (join->owner)
        join->owner->lose_attachment(join);
    join->forming->io->depart(join->attachment, how, abandoned);
    roster_release(join->roster);
    join->attachment = NULL;
    join->roster = NULL;
}

void join_detach(struct join *join, const char *reason)
{
    depart(join, DEPARTURE_LEFT, reason);
}

struct join *join_find_waiting(struct forming *forming, uint64_t ticket)
{
    struct map_node *node = map_find(&forming->joins_by_ticket, ticket);
    struct join *join = node ? container_of(node, struct join, by_ticket) : NULL;
    return join && join->owner && join->call ? join : NULL;
}

void join_on_verify(void *owner, struct rpc_incoming *call, const void *request)
{
    struct forming *forming = owner;
    const PeerVerifyRequest *verify = request;
    PeerVerifyReply reply = COLLD__PEER__VERIFY_REPLY__INIT;
    reply.waiting =
        verify->daemon == forming->self->id && join_find_waiting(forming, verify->ticket);
    forming->io->reply(call, &reply);
}

static void conclude(struct join *join, colld_status status, const char *error)
{
    if (join->request.parent)
        parent_conclude(join, status);
    if (!status && parent_shrinks(join->request.parent))
        forming_ranks_changed(join->forming);
    if (status == COLLD_OK) {
        join->formed = true;
        join->request.rank = join->place;
        join->request.size = join->roster->layout.size;
        join->forming->io->start(join->attachment);
    } else {
        join_detach(join, status == JOIN_NOBODY_CAME ? "its newcomers have gone" : error);
    }
    if (join->owner) {
        join->owner->finished(join, status, error);
    } else {
        depart(join, join->departure, NULL);
        join_free(join);
    }
}

static void claim(struct join *join);

static void take_ticket(struct join *join)
{
    if (join->ticket)
        map_remove(&join->forming->joins_by_ticket, &join->by_ticket);
    join->ticket = ++join->forming->tickets;
    map_insert(&join->forming->joins_by_ticket, &join->by_ticket, join->ticket);
}

/* The last claim may still stand at the coordinator, and a roster that answers it may be on
 * its way. Under a new ticket, neither is taken for this one's. */
static void claim_anew(struct timer *timer)
{
    struct join *join = container_of(timer, struct join, timer);
    if (newcomer_waits(join)) {
        join->newcomer->recalled = false;
        uint64_t now = forming_now(join->forming);
        if (join->forming->in_recess && now < join->deadline) {
            wake_at(join, min_u64(now + RETRY_DELAY_MIN, join->deadline), claim_anew);
            return;
        }
    }
    take_ticket(join);
    claim(join);
}

static void begin_attempt(struct join *join)
{
    int32_t timeout_ms = join->request.timeout_ms;
    join->deadline =
        timeout_ms < 0 ? NEVER : forming_now(join->forming) + (uint64_t)timeout_ms * MILLISECOND;
    claim_anew(&join->timer);
}

/* One of the parent's daemons was to coordinate, and is gone. */
static void on_member_lost(struct join *join, const struct rpc_result *result)
{
    struct text error;
    if (parent_move_on(join, result, &error))
        begin_attempt(join);
    else
        conclude(join, COLLD_ERR_LOST, error.chars);
}

/* The jitter keeps a job's ranks from all trying at one moment. */
static uint64_t back_off(struct join *join)
{
    join->retry_delay = min_u64(max_u64(2 * join->retry_delay, RETRY_DELAY_MIN), RETRY_DELAY_MAX);
    return join->retry_delay / 2 +
           join->forming->io->random(join->forming) % (join->retry_delay / 2);
}

static void on_unanswered(struct join *join, const struct rpc_result *result)
{
    uint64_t now = forming_now(join->forming);
    bool recalled = newcomer_waits(join) && join->newcomer->recalled;
    if (join->owner && (recalled || (result->code == RPC_UNAVAILABLE && now < join->deadline))) {
        join_detach(join, "its coordinator was lost");
        wake_at(join, min_u64(now + back_off(join), join->deadline), claim_anew);
        return;
    }
    bool is_older = newcomer_waits(join) && result->code == RPC_UNIMPLEMENTED;
    bool late = result->code == RPC_UNAVAILABLE || result->code == RPC_DEADLINE_EXCEEDED;
    const char *coordinator = join->request.coordinator;
    struct text error;
    text_set(&error, "group \"%s\": %s the coordinator at %s: %s", join->request.name,
             late ? "timed out waiting for an answer from" : "cannot join through",
             *coordinator ? coordinator : "this daemon",
             is_older ? "it is older than colld_grow" : result->error);
    colld_status failure = result->code == RPC_UNAUTHENTICATED ? COLLD_ERR_DENIED
                           : is_older                          ? COLLD_ERR_UNSUPPORTED
                                                               : COLLD_ERR_LOST;
    conclude(join, late ? COLLD_ERR_TIMEOUT : failure, error.chars);
}

static void on_invited(struct join *join, const PeerInvitation *invitation)
{
    if (join->owner && invitation && newcomer_accept(join, invitation))
        claim_anew(&join->timer);
    else
        conclude(join, COLLD_ERR_INTERNAL, "the coordinator's invitation is not valid");
}

/* The growth that invited a newcomer has failed, or has gone ahead without it. */
static void on_left_out(struct join *join, const char *reason)
{
    struct text error;
    if (newcomer_go_back(join, reason, &error) && join->owner) {
        join_detach(join, error.chars);
        claim_anew(&join->timer);
    } else {
        conclude(join, COLLD_ERR_LOST, error.chars);
    }
}

static void on_refused(struct join *join, const PeerJoinReply *reply)
{
    join->refusal = reply;
    conclude(join, reply->status, reply->error);
}

static void on_answer(void *user, const struct rpc_result *result)
{
    struct join *join = user;
    const PeerJoinReply *reply = result->reply;
    join->call = NULL;
    if (newcomer_is_invited(join) && (!reply || reply->status == COLLD_ERR_LOST))
        on_left_out(join, reply ? reply->error : result->error);
    else if (!reply && parent_meets_at_member(join->request.parent))
        on_member_lost(join, result);
    else if (!reply)
        on_unanswered(join, result);
    else if (reply->status > COLLD_PENDING)
        on_refused(join, reply);
    else if (reply->status == JOIN_NOBODY_CAME && parent_grows(join->request.parent))
        conclude(join, JOIN_NOBODY_CAME, "");
    else if (newcomer_waits(join))
        on_invited(join, reply->invitation);
    else if (join->roster && join->roster->id == reply->group)
        conclude(join, COLLD_OK, "");
    else
        conclude(join, COLLD_ERR_INTERNAL, "the coordinator formed a group that never got here");
}

const char *join_coordinator(const struct join *join)
{
    return newcomer_is_invited(join) ? join->newcomer->address : join->request.coordinator;
}

static void claim(struct join *join)
{
    const struct join_request *request = &join->request;
    uint64_t left = join->deadline - min_u64(join->deadline, forming_now(join->forming));
    PeerHost host = peer_host_from(join->forming->self);
    PeerClaim message = COLLD__PEER__CLAIM__INIT;
    message.name = (char *)request->name;
    message.scope = request->scope;
    message.uid = request->uid;
    message.pid = request->pid;
    message.rank = request->rank;
    message.size = request->size;
    message.flags = request->flags;
    message.labels_types = request->labels_types;
    message.description = (char *)request->description;
    message.global_rank = request->global_rank;
    message.weight = request->weight;
    message.timeout_ms = request->timeout_ms < 0 ? -1 : (int32_t)div_up(left, MILLISECOND);
    message.host = &host;
    message.ticket = join->ticket;
    message.parent = request->parent ? parent_claim(join) : NULL;
    if (newcomer_is_invited(join))
        message.parent = &join->newcomer->parent;
    join->call = join->forming->io->call(
        join->forming,
        &(struct rpc_request){.address = join_coordinator(join),
                              .path = newcomer_waits(join) ? PEER_WAIT : PEER_JOIN,
                              .message = &message,
                              .reply = &colld__peer__join_reply__descriptor,
                              .timeout_ms = message.timeout_ms < 0
                                                ? -1
                                                : (int64_t)message.timeout_ms + ANSWER_GRACE_MS,
                              .done = on_answer,
                              .user = join,
                              .uid = request->uid});
}

colld_status join_find_coordinator(const struct forming *forming, const char *choice,
                                   char address[ADDRESS_MAX], struct text *why)
{
    struct endpoint endpoint;
    *address = '\0';
    if (!*choice)
        return COLLD_OK;
    if (!endpoint_parse(&endpoint, choice) || !endpoint.port) {
        text_set(why, "the coordinator \"%s\" is not of the form host[:port]", choice);
        return COLLD_ERR_INVALID;
    }
    if (!*forming->self->address) {
        text_set(why,
                 "this host's daemon has no network port, so it cannot join through %s; start it "
                 "with --listen, or name no coordinator",
                 choice);
        return COLLD_ERR_UNSUPPORTED;
    }
    endpoint_format(&endpoint, address);
    if (strcmp(address, forming->self->address) == 0)
        *address = '\0';
    return COLLD_OK;
}

static colld_status check_request(const struct forming *forming, const struct join_request *request,
                                  char coordinator[ADDRESS_MAX], struct text *why)
{
    if (!*request->name || strlen(request->name) > NAME_MAX_BYTES) {
        text_set(why, "a group's name has 1 to %d bytes", NAME_MAX_BYTES);
    } else if (request->size > GROUP_MAX_SIZE) {
        text_set(why, "a group has at most %d ranks", GROUP_MAX_SIZE);
        return COLLD_ERR_LIMIT;
    } else if (request->is_newcomer ? request->parent || request->rank || request->size
                                    : request->rank >= request->size) {
        text_set(why, "rank %u is not in a group of size %u", request->rank, request->size);
    } else if (request->weight < 1 || request->weight > WEIGHT_MAX) {
        text_set(why, "the weight must be 1 to %d", WEIGHT_MAX);
    } else if (request->flags & ~COLLD_REPRODUCIBLE) {
        text_set(why, "flags 0x%x are unknown", request->flags & ~COLLD_REPRODUCIBLE);
    } else {
        return join_find_coordinator(forming, request->coordinator, coordinator, why);
    }
    return COLLD_ERR_INVALID;
}

static struct join *join_new(struct forming *forming, const struct join_request *request,
                             const char *coordinator, const struct join_owner *owner, void *user,
                             struct charge *charge)
{
    struct join *join = xcalloc(1, sizeof(*join));
    join->started = forming_now(forming);
    join->charge = charge;
    join->owner = owner;
    join->user = user;
    join->forming = forming;
    join->request = *request;
    join->request.name = xstrdup(request->name);
    join->request.coordinator = xstrdup(coordinator);
    join->newcomer = request->is_newcomer ? xcalloc(1, sizeof(struct newcomer)) : NULL;
    list_push(&forming->joins, &join->node);
    return join;
}

struct join *join_start(struct forming *forming, const struct join_request *request,
                        const struct join_owner *owner, void *user, colld_status *status,
                        struct text *why)
{
    char coordinator[ADDRESS_MAX] = "";
    struct charge *charge;
    *status = check_request(forming, request, coordinator, why);
    if (!*status)
        *status = forming->io->admit(forming, request, &charge, why);
    if (*status) {
        parent_free(request->parent);
        return NULL;
    }
    struct join *join = join_new(forming, request, coordinator, owner, user, charge);
    begin_attempt(join);
    return join;
}

struct join *join_restore(struct forming *forming, const struct join_request *request,
                          const struct join_owner *owner, void *user, struct roster *roster,
                          struct attachment *attachment, struct text *why)
{
    struct charge *charge;
    if (forming->io->admit(forming, request, &charge, why))
        return NULL;
    struct join *join = join_new(forming, request, "", owner, user, charge);
    take_ticket(join);
    join->roster = roster_hold(roster);
    join->attachment = attachment;
    join->formed = true;
    return join;
}

static void stop_waiting(struct timer *timer)
{
    struct join *join = container_of(timer, struct join, timer);
    if (join->call)
        join->forming->io->cancel(join->call);
}

void join_close(struct join *join, enum departure how)
{
    if (join->attachment)
        join->owner->lose_attachment(join);
    join->owner = NULL;
    join->departure = how;
    if (!join->call) {
        depart(join, how, NULL);
        join_free(join);
    } else if (!join->attachment) {
        /* By the timer, since one client may end thousands of joins at once. */
        wake_at(join, forming_now(join->forming), stop_waiting);
    } else {
        /* With an attachment, the answer is awaited. Only then is it certain that every other
         * daemon has the group, and will hear that this rank has gone. But if that attempt came to
         * nothing, none may ever come. */
        uint64_t limit = INSTALL_LEVELS_MAX * join->forming->peer_timeout;
        wake_at(join, forming_now(join->forming) + limit, stop_waiting);
    }
}
