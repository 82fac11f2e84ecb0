/* A group that a coordinator is putting together, and the sentences for why it did not form. */
#pragma once

#include "daemon/forming/forming.h"

enum formation_kind { FORMATION_JOIN, FORMATION_SPLIT, FORMATION_SHRINK, FORMATION_GROWTH };

struct claim {
    struct formation *formation;
    struct list node; /* in the formation's `queue`, or in its `withdrawn` */
    struct rpc_incoming *call;
    const PeerClaim *message;
    const struct rpc_route *route; /* that it came by */
    uint64_t deadline;
    struct roster *parent; /* if it has one, and this daemon does too */
    bool placed, withdrawn;
};

struct formation {
    struct forming *forming;
    struct list node;
    char *name;
    uint32_t uid;
    uint64_t scope, started;
    enum formation_kind kind; /* in a shrink, `size` and the ranks are the parent's */
    uint32_t growth_number;

    uint32_t size, flags, count;
    uint32_t required;     /* the ranks that it waits for; in a growth, newcomers have the rest */
    uint32_t newcomers;    /* their part of `count` */
    struct claim **claims; /* by rank; NULL while there is none */
    struct list queue;     /* claims that have yet to be placed */
    uint32_t queued;
    struct list withdrawn; /* placed claims that have gone while it was calling */
    bool calling;          /* a daemon has yet to answer, and nothing moves until it has */
    struct claim *rival;   /* of the first in the queue */
    struct claim *doubted; /* the one of those two that is being verified */
    uint64_t group;        /* the id that is being installed */
    uint64_t deadline;     /* no later than the earliest claim's */
    struct timer timer;

    struct awaited_ranks *awaited; /* of the parent's ranks, if the claims have a parent */
    struct growth *growth;
    /* The verdict, while ranks that are just behind are given time to hear it. */
    struct text *conflict;
    uint32_t conflict_size;
    uint64_t conflict_until;
    uint32_t missing[CULPRITS_MAX], missing_count; /* at the last timeout */
};

enum formation_kind formation_kind_of(const PeerClaim *message);

static inline bool claim_is_invited(const PeerClaim *message)
{
    return formation_kind_of(message) == FORMATION_GROWTH && message->parent->growth->invitation;
}

void formation_describe_conflict(struct text *text, const struct claim *first,
                                 const struct claim *second);
/* Also lists them in `missing`. */
void formation_describe_missing(struct text *text, struct formation *formation);
/* That of the lowest claim that has one, or "". */
const char *formation_description(const struct formation *formation);
