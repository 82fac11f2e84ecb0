/* The seam between an engine and other daemons. Links open on first use and serve all groups.
 * They outlive their connections, so a link is lost only if its peer has died or stays silent. */
#pragma once

#include <sys/uio.h>

#include "daemon/algo/roster.h"
#include "daemon/base/fair.h"
#include "daemon/base/map.h"
#include "daemon/base/task.h"
#include "proto/frame.h"

/* Messages have a link to themselves, so that they never wait behind chunks. Channel c is 1 + c. */
#define LINK_INDEX_MESSAGES 0

/* Names a link: between which of the two daemons' workers, and which of their links. */
struct route {
    const struct host *host;
    uint16_t local_worker, remote_worker;
    uint32_t index;
};

static inline struct route route_to(const struct roster *roster, uint32_t host, uint32_t index)
{
    uint32_t channel = index == LINK_INDEX_MESSAGES ? 0 : index - 1;
    return (struct route){&roster->hosts[host], roster_worker(roster, roster->self, channel),
                          roster_worker(roster, host, channel), index};
}

/* A chunk to send, or room for one. The two meet by tag, whichever comes first. */
struct transfer {
    struct route route;
    struct frame_tag tag;
    void *data;
    bool sends;
    struct fair_item share;
    /* Runs once, on the engine's thread, and never from within a call to the network. A send is
     * done when its data is no longer needed. */
    void (*done)(struct transfer *transfer);
    char *error;         /* why the link failed; `done` frees it */
    uint64_t round_trip; /* of the link that carried it, in nanoseconds; zero if unknown */

    /* For the network's use. */
    struct task task;
    struct map_node by_tag;
    struct list node;
    void *owner;
    uint64_t offset;
};

/* Counted on the sockets, framing included. */
struct link_totals {
    uint32_t links;
    uint64_t bytes_sent, bytes_received;
    uint64_t resumes;
};

/* The network calls engine_deliver() and engine_link_lost(), but never from within these. */
struct network {
    /* Opens a message link, so that its loss gets noticed. */
    void (*watch)(struct network *network, const struct route *route);
    /* Copies a message. Those on one link arrive in order, and those of one turn leave together. */
    void (*post)(struct network *network, const struct route *route, const struct iovec *parts,
                 size_t count);
    void (*transfer)(struct network *network, struct transfer *transfer);
    /* Ends an operation's transfers soon, without waiting for any peer. */
    void (*cancel)(struct network *network, uint64_t group, uint64_t operation);
};
