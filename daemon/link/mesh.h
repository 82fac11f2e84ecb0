/* The daemon's data links, over TCP. Every worker has a hub, which owns that worker's links and is
 * its engine's `struct network`. The control thread accepts connections and hands them to hubs. */
#ifndef LINK_MESH_H
#define LINK_MESH_H

#include "daemon/core/link.h"
#include "daemon/loop/acceptor.h"
#include "daemon/loop/worker.h"

struct mesh {
    const struct host *self;
    uint64_t peer_timeout;
    struct mailbox *control;
    struct acceptor acceptor;
    struct list greeters;
    uint32_t greeter_count;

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
/* Returns the port, or -1 and the reason. */
int mesh_listen(struct mesh *mesh, const struct address *address, struct text *why);
/* Flushes and closes every link, giving up on a silent peer after a while. */
void mesh_close(struct mesh *mesh, void (*closed)(struct mesh *mesh));
struct link_totals mesh_totals(const struct mesh *mesh);

#endif
