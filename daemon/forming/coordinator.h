/* Where ranks meet. The coordinator holds their claims until every rank has one, has the roster
 * installed on all their daemons, and only then answers. After that it has no role. */
#ifndef FORMING_COORDINATOR_H
#define FORMING_COORDINATOR_H

#include "daemon/context/context.h"
#include "daemon/forming/peer_api.h"

struct claim {
    struct formation *formation;
    struct list node; /* while it is queued */
    struct rpc_incoming *call;
    const PeerClaim *message;
    uint64_t deadline;
    struct roster *parent; /* of a split or a shrink, if this daemon has it */
    bool placed, withdrawn;
};

struct formation {
    struct service *service;
    struct list node;
    char *name;
    uint32_t uid;
    uint64_t scope;
    bool shrinks; /* then `size` and the ranks are the parent's */

    uint32_t size, flags, count;
    struct claim **claims; /* by rank; NULL while there is none */
    struct list queue;     /* claims that have yet to be placed */
    bool calling;          /* a daemon has yet to answer, and nothing moves until it has */
    struct claim *doubted; /* the claim that is being verified */
    uint64_t group;        /* the id that is being installed */
    uint64_t deadline;     /* no later than the earliest claim's */
    uv_timer_t timer;

    struct muster *muster; /* of the parent's ranks, if the claims have a parent */
    struct text
        *conflict; /* the verdict, while ranks that are just behind are given time to hear it */
    uint32_t conflict_size;
    uint64_t conflict_until;
};

void coordinator_on_claim(void *context, struct rpc_incoming *call, const void *request);

/* coordinator_muster.c: which of a parent's ranks are still worth waiting for. */
enum muster_verdict { MUSTER_WAIT, MUSTER_COMPLETE, MUSTER_FAILED };
/* Whether a claim's lineage fits its parent. */
bool muster_accepts(const PeerClaim *message, const struct roster *parent);
/* For the formation's first claim. `changed` runs whenever there is news of a rank. */
struct muster *muster_new(struct formation *formation, const struct claim *first,
                          void (*changed)(struct formation *formation));
void muster_free(struct muster *muster);
struct roster *muster_parent(const struct muster *muster);
/* A claim has been placed. */
void muster_admit(struct muster *muster, const PeerClaim *message);
/* Stops waiting for a rank, unless it claims again. `how` is a literal that ends a sentence. */
void muster_give_up(struct muster *muster, uint32_t rank, const char *how);
bool muster_excludes(const struct muster *muster, uint32_t rank, struct text *why);
enum muster_verdict muster_judge(const struct muster *muster, struct text *why);

/* coordinator_text.c */
void formation_describe_conflict(struct text *text, const struct claim *first,
                                 const struct claim *second);
void formation_describe_missing(struct text *text, const struct formation *formation);

#endif
