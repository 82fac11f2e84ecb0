/* One daemon's part in forming, splitting, shrinking and growing groups; docs/design.md has the
 * protocol. This folder runs on the control thread, and reaches all else through io.h. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"
#include "daemon/forming/io.h"
#include "daemon/forming/peer_api.h"

struct forming {
    const struct forming_io *io;
    const struct host *self;
    const struct tuning *tuning; /* for the groups that this daemon coordinates */
    uint64_t peer_timeout;

    struct list joins; /* of local ranks, until they leave */
    struct map joins_by_ticket;
    uint64_t tickets;
    struct list formations; /* the groups that this daemon is coordinating */
    uint32_t slots;
    struct list lobby; /* the newcomers that wait here, oldest first */
    struct list lobby_watchers;
    struct list head_counts; /* head_count.c's calls */
    bool in_recess;
    struct list presence_requests; /* that wait for a change */
    struct timer presence_check;   /* presence.c's */
};

/* The caller fills in the fields above `joins`. */
static inline void forming_init(struct forming *forming)
{
    list_init(&forming->joins);
    list_init(&forming->formations);
    list_init(&forming->lobby);
    list_init(&forming->head_counts);
    list_init(&forming->lobby_watchers);
    list_init(&forming->presence_requests);
}

/* Once every join has been closed and every call answered. */
static inline void forming_fini(struct forming *forming)
{
    map_fini(&forming->joins_by_ticket);
}

static inline uint64_t forming_now(struct forming *forming)
{
    return forming->io->now(forming);
}

/* A local rank may have left some group. Many go at once, so others are told in a later turn. */
static inline void forming_ranks_changed(struct forming *forming)
{
    if (!list_empty(&forming->presence_requests))
        forming->io->set_timer(forming, &forming->presence_check, forming_now(forming));
}
