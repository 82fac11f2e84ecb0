#include "daemon/forming/growth.h"

#include "daemon/forming/join.h"

/* Only a newcomer that dies or is cut off just as it is invited makes the group wait this long. One
 * that is merely slow goes back to the lobby. */
#define PATIENCE (5 * SECOND)

struct growth {
    struct formation *formation;
    void (*answered)(struct formation *formation);
    uint64_t invitation; /* zero until the lobby is called */
    uint32_t invited, arrived;
    uint64_t deadline;
    colld_status status;
    struct text error;
};

struct growth *growth_new(struct formation *formation,
                          void (*answered)(struct formation *formation))
{
    struct growth *growth = xmalloc(sizeof(*growth));
    *growth = (struct growth){.formation = formation, .answered = answered, .deadline = NEVER};
    return growth;
}

bool growth_expects(const struct growth *growth, const PeerClaim *message)
{
    if (!growth)
        return false;
    const struct formation *formation = growth->formation;
    return formation->count && message->parent->growth->invitation == growth->invitation &&
           message->size == formation->size && message->flags == formation->flags &&
           message->rank < formation->required + growth->invited &&
           !formation->claims[message->rank];
}

void growth_admit(struct growth *growth)
{
    growth->arrived++;
}

uint64_t growth_deadline(const struct growth *growth)
{
    return growth ? growth->deadline : NEVER;
}

bool growth_expire(struct growth *growth)
{
    growth->deadline = 0;
    return growth->invitation;
}

static const PeerClaim *first_claim(const struct growth *growth)
{
    return growth->formation->claims[0]->message;
}

static void describe_silence(struct growth *growth, const struct rpc_result *result)
{
    const char *lobby = first_claim(growth)->parent->growth->lobby;
    bool is_older = result->code == RPC_UNIMPLEMENTED;
    text_set(&growth->error,
             "group \"%s\" cannot grow: cannot ask the coordinator at %s who waits: %s; the "
             "options can name another",
             growth->formation->name, *lobby ? lobby : growth->formation->forming->self->name,
             is_older ? "it is older than colld_grow" : result->error);
    growth->status = is_older                              ? COLLD_ERR_UNSUPPORTED
                     : result->code == RPC_UNAUTHENTICATED ? COLLD_ERR_DENIED
                                                           : COLLD_ERR_LOST;
}

static void on_invited(void *user, const struct rpc_result *result)
{
    struct growth *growth = user;
    struct formation *formation = growth->formation;
    struct forming *forming = formation->forming;
    const PeerInviteReply *reply = result->reply;
    if (reply)
        growth->invited = (uint32_t)min_u64(reply->count, formation->size - formation->required);
    else
        describe_silence(growth, result);
    growth->deadline = forming_now(forming) + min_u64(PATIENCE, forming->peer_timeout);
    growth->answered(formation);
}

static void invite(struct growth *growth)
{
    struct formation *formation = growth->formation;
    struct forming *forming = formation->forming;
    PeerHost host = peer_host_from(forming->self);
    PeerInvitation first = COLLD__PEER__INVITATION__INIT;
    PeerInviteRequest request = COLLD__PEER__INVITE_REQUEST__INIT;
    first.id = growth->invitation = forming->io->random(forming) | 1;
    first.scope = formation->scope;
    first.growth = formation->growth_number;
    first.rank = first.parent_size = formation->required;
    first.size = formation->size;
    request.name = formation->name;
    request.uid = formation->uid;
    request.flags = formation->flags;
    request.host = &host;
    request.first = &first;
    formation->calling = true;
    forming->io->call(
        forming, &(struct rpc_request){.address = first_claim(growth)->parent->growth->lobby,
                                       .path = PEER_INVITE,
                                       .message = &request,
                                       .reply = &colld__peer__invite_reply__descriptor,
                                       .timeout_ms = (int64_t)(forming->peer_timeout / MILLISECOND),
                                       .done = on_invited,
                                       .user = growth,
                                       .uid = formation->uid});
}

enum growth_verdict growth_judge(struct growth *growth, colld_status *status, struct text *why)
{
    const struct formation *formation = growth->formation;
    if (!growth->invitation) {
        invite(growth);
        return GROWTH_WAIT;
    }
    if (growth->arrived < growth->invited && forming_now(formation->forming) < growth->deadline)
        return GROWTH_WAIT;
    if (formation->newcomers)
        return GROWTH_COMPLETE;
    *status = growth->status ? growth->status : JOIN_NOBODY_CAME;
    *why = growth->error;
    return GROWTH_FAILED;
}
