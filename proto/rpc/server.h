/* What server.c, which takes connections, shares with incoming.c, which runs their calls. */
#pragma once

#include "proto/rpc/runtime.h"

struct rpc_server {
    LIST_ENTRY(rpc_server) node;
    struct rpc *rpc;
    grpc_server *core;
    struct rpc_service service;
    struct ucred caller;
    void (*closed)(void *user);
    void *user;
    struct rpc_route route;
    int watched; /* a duplicate of the one connection */
    uv_poll_t watch;
    bool closing;
    unsigned handling; /* unary calls whose answers have yet to leave */
    STAILQ_HEAD(, rpc_incoming) waiting;
    unsigned references; /* its calls, its watch, and one until it has shut down */
    struct rpc_tag shut;
};

void rpc_server_release(struct rpc_server *server);
void rpc_await_call(struct rpc_server *server);
