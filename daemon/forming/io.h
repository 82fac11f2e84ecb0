/* The seam between forming and the rest of the daemon: time, calls to other daemons, and workers.
 * context/forming_io.c is the real one, and the simulator has another. No callback runs from within
 * one of these functions. */
#pragma once

#include "colld.h"
#include "daemon/algo/roster.h"
#include "proto/rpc/types.h"

struct attachment; /* what connects a local rank's client to its group */
struct charge;
struct forming;
struct join_request;

/* Zero but for `fired` is a timer that is not set. */
struct timer {
    void (*fired)(struct timer *timer);
    void *handle; /* for the seam's use */
};

struct forming_io {
    uint64_t (*now)(struct forming *forming);
    /* Fires once, at about that time. NEVER stops it, and then its memory may be freed. */
    void (*set_timer)(struct forming *forming, struct timer *timer, uint64_t at);
    uint64_t (*random)(struct forming *forming);

    /* As in proto/rpc/rpc.h. The address "" is this daemon. */
    struct rpc_outgoing *(*call)(struct forming *forming, const struct rpc_request *request);
    void (*cancel)(struct rpc_outgoing *call);
    void (*reply)(struct rpc_incoming *call, const void *reply);
    void (*refuse)(struct rpc_incoming *call, enum rpc_code code, const char *message);
    void (*on_cancel)(struct rpc_incoming *call, void (*cancelled)(void *user), void *user);
    const struct rpc_route *(*caller_route)(const struct rpc_incoming *call);
    /* A daemon that stops cancels all its calls, and makes its ranks depart. */
    bool (*is_stopping)(struct forming *forming);

    /* Whether the daemon has the memory for one more claim. */
    bool (*has_room)(struct forming *forming, struct text *why);
    /* Whether the user may have one more rank in a group. If so, `dismiss` gets the charge back. */
    colld_status (*admit)(struct forming *forming, const struct join_request *request,
                          struct charge **charge, struct text *why);
    void (*dismiss)(struct charge *charge);

    /* Makes the group on its worker, with one attachment for each local rank. Both are borrowed
     * until `done`. */
    void (*install)(struct roster *roster, struct attachment *const *attachments,
                    void (*done)(void *user), void *user);
    /* Every daemon has the group. */
    void (*start)(struct attachment *attachment);
    /* The last use of an installed attachment. With `abandoned`, the group breaks for that reason.
     */
    void (*depart)(struct attachment *attachment, enum departure how, const char *abandoned);
    /* The last use of one that was never installed. */
    void (*discard)(struct attachment *attachment);
};
