/* What the control thread's parts share. Nothing here is touched from a worker. */
#ifndef CONTEXT_CONTEXT_H
#define CONTEXT_CONTEXT_H

#include "daemon/config/config.h"
#include "daemon/context/quota.h"
#include "daemon/loop/acceptor.h"
#include "daemon/loop/worker.h"
#include "daemon/process/activation.h"
#include "daemon/seam/gpus.h"
#include "proto/rpc/rpc.h"

struct service {
    uv_loop_t *loop;
    struct mailbox *mailbox;
    struct rpc *rpc;
    const struct config *config;
    const struct host *self;
    struct worker *workers;
    struct gpus *gpus; /* NULL in a build for host memory only */
    uint64_t started;
    struct link_totals (*link_totals)(const struct service *service);
    void (*probe_links)(const struct service *service);
    void (*stop)(struct service *service); /* the daemon, at once */
    struct activation activation;

    int lock; /* keeps a second daemon off the socket */
    struct acceptor client_door, control_door;
    uv_timer_t pulse, stall_timer;
    struct list sessions;
    uint32_t session_count;
    _Atomic uint64_t mapped_bytes;

    struct list accounts, admissions;
    uint64_t refusals;   /* by a quota */
    struct drain *drain; /* NULL until the daemon drains */
    struct scrape_port *scrape;

    struct list health_watches;
    int streams_owing; /* gRPC ranks whose results are still on their way out */

    struct list joins;
    struct map joins_by_ticket;
    uint64_t tickets;
    struct list formations; /* the groups that this daemon is coordinating */
    uint32_t slots;
    struct list roll_calls; /* that wait for a change */

    _Atomic bool closing; /* workers may read this too */
    uint32_t busy;        /* objects that a worker has yet to hand back */
    void (*closed)(struct service *service);
};

/* The caller fills in the fields above `lock`. */
void service_init(struct service *service);
/* What other daemons may call. */
struct rpc_service service_for_peers(struct service *service);
/* Creates the sockets, which tells clients that the daemon is ready. */
bool service_open(struct service *service, struct text *why);
/* Drops every client. `closed` runs once the workers have let go of them all. */
void service_close(struct service *service, void (*closed)(struct service *service));
void service_fini(struct service *service);

void service_hold(struct service *service);
void service_release(struct service *service);

#endif
