/* The daemon's data links, over TCP, TLS or UCX. Every worker has a hub, which owns that worker's
 * links and is its engine's `struct network`. The control thread accepts connections and hands them
 * to hubs. */
#pragma once

#include "daemon/loop/worker.h"
#include "daemon/net/listener.h"
#include "daemon/seam/network.h"

struct mesh {
    const struct host *self;
    uint64_t peer_timeout;
    uint64_t idle_timeout; /* zero: links stay open. Set before the workers start */
    struct mailbox *control;
    struct listener listener; /* its `tls` serves for dialling too */
    struct ucx *ucx;          /* set before it listens, if links move to UCX once they are open */

    _Atomic uint32_t arriving; /* accepted, and on their way to a hub */
    uint32_t hubs_open;
    void (*closed)(struct mesh *mesh);
    uint32_t hub_count;
    struct hub *hubs;
};

/* Before the workers start. `self` must be filled in before the first link opens. */
void mesh_init(struct mesh *mesh, const struct host *self, uint64_t peer_timeout,
               struct mailbox *control, struct worker *workers, uint32_t count);
/* After they have stopped. */
void mesh_fini(struct mesh *mesh);
struct network *mesh_network(struct mesh *mesh, uint32_t worker);

/* The rest run on the control thread. */
/* A NULL `tls` means plain TCP. `fd` and `address` are as for listener_open(). */
bool mesh_listen(struct mesh *mesh, int fd, struct address *address, struct tls *tls,
                 struct text *why);
/* Pings every idle link, and dials every one that is cut. One that the other end has given up then
 * fails at once, and not under a group that is about to form. */
void mesh_probe(struct mesh *mesh);
/* Flushes and closes every link, giving up on a silent peer after a while. */
void mesh_close(struct mesh *mesh, void (*closed)(struct mesh *mesh));
struct link_totals mesh_totals(const struct mesh *mesh);
