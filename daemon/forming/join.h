/* One local rank's way into a group: its daemon claims the rank at the coordinator, takes an
 * attachment when the roster is installed, and answers the client when the coordinator commits. */
#pragma once

#include "daemon/forming/forming.h"

/* In place of a status, for a growth that has formed no group, through no fault. */
#define JOIN_NOBODY_CAME COLLD_PENDING

struct join;

/* What a kind of client does for a join. */
struct join_owner {
    /* Returns NULL and the sentence for a COLLD_ERR_LIMIT. It may be asked again, if forming starts
     * over. */
    struct attachment *(*make_attachment)(struct join *join, const struct roster *roster,
                                          struct text *why);
    /* The attachment is no longer this join's. */
    void (*lose_attachment)(struct join *join);
    /* Runs once, never from within join_start(). After a failure, join_close() is still due. */
    void (*finished)(struct join *join, colld_status status, const char *error);
};

struct join_request {
    const char *name;
    const char *coordinator; /* "" for this daemon */
    uint64_t scope;
    uint32_t uid, pid, rank, size, flags, weight;
    int32_t timeout_ms;
    bool labels_types;
    bool has_other_groups; /* its client has */
    char description[LABEL_MAX_BYTES + 1];
    uint32_t global_rank;  /* plus one; zero if it has none */
    bool is_newcomer;      /* then rank and size are zero, until a group invites it */
    struct parent *parent; /* for a split, a shrink or a growth; join_start() takes it over */
};

struct join {
    const struct join_owner *owner; /* NULL once closed */
    void *user;
    struct roster *roster; /* these three are set from the installation on */
    struct attachment *attachment;
    uint32_t place; /* its rank there, which becomes the request's once the group has formed */
    bool formed;
    bool succeeded;         /* this rank is counted in a successor, and may not shrink this group */
    bool shrinking;         /* it has begun to, so this group can no longer grow */
    uint32_t growths_ended; /* the number of the last growth that the rank's part is over in */
    uint32_t passed_hosts;  /* of this group, as coordinators of the shrink that the rank is in */
    const PeerJoinReply *refusal; /* the coordinator's, or NULL; only for `finished` */

    struct forming *forming;
    struct list node;
    struct map_node by_ticket;
    struct join_request request;
    struct newcomer *newcomer;
    struct charge *charge;
    uint64_t started, ticket, deadline, retry_delay;
    enum departure departure;
    struct rpc_outgoing *call;
    struct timer timer; /* for the next attempt, or the end of waiting for an answer */
};

/* Returns NULL, with a status and a sentence, for a request that cannot succeed. */
struct join *join_start(struct forming *forming, const struct join_request *request,
                        const struct join_owner *owner, void *user, colld_status *status,
                        struct text *why);
/* A join that had formed in the last binary. NULL and the reason if it cannot be admitted. */
struct join *join_restore(struct forming *forming, const struct join_request *request,
                          const struct join_owner *owner, void *user, struct roster *roster,
                          struct attachment *attachment, struct text *why);
/* Withdraws, or leaves the group. The owner's last use of the join. */
void join_close(struct join *join, enum departure how);

/* Checks a client's choice of coordinator, and gives the address to call. */
colld_status join_find_coordinator(const struct forming *forming, const char *choice,
                                   char address[ADDRESS_MAX], struct text *why);
/* Where its claim goes now; "" for this daemon. */
const char *join_coordinator(const struct join *join);
/* The join that still waits under this ticket, or NULL. */
struct join *join_find_waiting(struct forming *forming, uint64_t ticket);
/* Gives up the attachment of an attempt at forming that came to nothing, if there is one. */
void join_detach(struct join *join, const char *reason);

void join_on_verify(void *owner, struct rpc_incoming *call, const void *request);
