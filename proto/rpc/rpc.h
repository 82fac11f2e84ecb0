/* gRPC calls on a libuv loop, with protobuf-c messages. This folder is the only user of gRPC's
 * core. Everything here, callbacks included, runs on the loop's thread. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "proto/rpc/types.h"

struct rpc;
struct rpc_server;
struct rpc_channel;

struct rpc *rpc_open(uv_loop_t *loop);
/* Cancels what is in flight, and closes every server. Handlers must still answer the calls that
 * they hold. The loop ends once all that has drained, and then rpc_free() may follow. */
void rpc_close(struct rpc *rpc);
void rpc_free(struct rpc *rpc);

/* ---- Serving ---- */

struct rpc_service {
    const struct rpc_method *methods;
    void *context;
};

/* Serves the TCP connection `socket`, whose bytes the caller relays to and from the descriptor
 * that this returns. -1 if there are no descriptors left. */
int rpc_serve_relayed(struct rpc *rpc, int socket, struct rpc_service service);
/* Serves one accepted Unix connection until it closes. Takes `fd` over. `closed` runs then, or at
 * once if it cannot be served. */
void rpc_serve_connection(struct rpc *rpc, int fd, struct ucred caller, struct rpc_service service,
                          void (*closed)(void *user), void *user);
/* Makes the address "" lead to this service, with no port involved. */
bool rpc_serve_self(struct rpc *rpc, struct rpc_service service);
/* Makes it lead to whatever is behind this connection. Takes `fd` over. */
void rpc_adopt_connection(struct rpc *rpc, int fd);

void rpc_reply(struct rpc_incoming *call, const void *reply);
void rpc_refuse(struct rpc_incoming *call, enum rpc_code code, const char *message);
/* `cancelled` runs if the caller gives up before the answer. The call still needs one. */
void rpc_on_cancel(struct rpc_incoming *call, void (*cancelled)(void *user), void *user);
/* Of the process at the other end of a Unix connection; otherwise (uid_t)-1. */
uid_t rpc_caller_uid(const struct rpc_incoming *call);
pid_t rpc_caller_pid(const struct rpc_incoming *call);

const struct rpc_route *rpc_caller_route(const struct rpc_incoming *call);

/* ---- Serving a stream ---- */

/* None of these runs from within a call to this file, nor after rpc_finish(). */
struct rpc_stream_hooks {
    /* Answers rpc_read(). The message lasts for the callback; NULL: the client has sent all. */
    void (*received)(void *user, const void *message);
    /* Answers rpc_write(). */
    void (*sent)(void *user);
    /* The client has gone or sent garbage, or this process is `stopping`. The call is over, as if
     * by rpc_finish(). */
    void (*broken)(void *user, bool stopping);
};

void rpc_stream(struct rpc_incoming *call, const struct rpc_stream_hooks *hooks, void *user);
/* One read and one write may be under way at a time. A write copies its message. */
void rpc_read(struct rpc_incoming *call);
void rpc_write(struct rpc_incoming *call, const void *message);
bool rpc_can_write(const struct rpc_incoming *call);
/* The last use of the call. A write that is under way goes out first. */
void rpc_finish(struct rpc_incoming *call, enum rpc_code code, const char *message);

/* ---- Calling ---- */

/* The handle lasts until `done`. Calls in flight to one address share a connection. */
struct rpc_outgoing *rpc_call(struct rpc *rpc, const struct rpc_request *request);
void rpc_cancel(struct rpc_outgoing *call);

/* While a connection has calls, the other end is pinged at this interval. */
#define RPC_PING_MS 5000

/* Makes connections in the core's place, and ends those that fall silent. */
struct rpc_dialer {
    /* Takes `fd` over, and relays its bytes to and from `address`. */
    void (*dial)(struct rpc_dialer *dialer, struct rpc_channel *channel, const char *address,
                 uint32_t uid, int fd);
};

void rpc_set_dialer(struct rpc *rpc, struct rpc_dialer *dialer);
/* The dialer's last use of `channel`, before it closes `fd`. Unless `reason` is empty, it and the
 * code are what the unanswered calls fail with. */
void rpc_channel_ended(struct rpc_channel *channel, enum rpc_code code, const char *reason);
