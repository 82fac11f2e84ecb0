/* The control plane's connections. gRPC's core sees only socket pairs, and a tunnel carries each
 * pair's bytes on a stream. So both ports share one TLS and one listener, a failure has its true
 * reason, and the core's own listener, which strangers could exhaust, is not used.
 * All of it runs on the control thread. */
#pragma once

#include "daemon/loop/chores.h"
#include "daemon/net/listener.h"
#include "daemon/net/resolver.h"
#include "proto/rpc/rpc.h"

struct tunnels {
    uv_loop_t *loop;
    struct chores *chores;
    struct rpc *rpc;
    struct rpc_service service;
    struct listener listener;
    struct address own; /* as it listens */
    struct rpc_dialer dialer;
    struct resolver resolver;
    struct list all;
    uint32_t accepted, dialled; /* of those */
};

/* Serves `service` at `address`, and carries `rpc`'s calls to other daemons from now on. `fd` is as
 * for listener_open(). */
bool tunnels_open(struct tunnels *tunnels, struct chores *chores, struct rpc *rpc,
                  struct rpc_service service, struct tls *tls, uint64_t patience_ms, int fd,
                  struct address *address, struct text *why);
/* Harmless on one that is zeroed. */
void tunnels_close(struct tunnels *tunnels);
