/* Where ranks meet. The coordinator holds their claims until every rank has one, has the roster
 * installed on all their daemons, and only then answers. After that it has no role. */
#ifndef SERVICE_COORDINATOR_H
#define SERVICE_COORDINATOR_H

#include "daemon/service/peer_api.h"
#include "daemon/service/service.h"

struct claim {
    struct formation *formation;
    struct list node; /* while it is queued */
    struct rpc_incoming *call;
    const PeerClaim *message;
    uint64_t deadline;
    bool placed, withdrawn;
};

struct formation {
    struct service *service;
    struct list node;
    char *name;
    uint32_t uid;
    uint64_t scope;

    uint32_t size, flags, count;
    struct claim **claims; /* by rank; NULL while there is none */
    struct list queue;     /* claims that have yet to be placed */
    bool calling;          /* a daemon has yet to answer, and nothing moves until it has */
    struct claim *doubted; /* the claim that is being verified */
    uint64_t group;        /* the id that is being installed */
    uint64_t deadline;     /* no later than the earliest claim's */
    uv_timer_t timer;
};

void coordinator_on_claim(void *context, struct rpc_incoming *call, const void *request);

/* coordinator_text.c */
void formation_describe_conflict(struct text *text, const struct claim *first,
                                 const struct claim *second);
void formation_describe_missing(struct text *text, const struct formation *formation);

#endif
