/* A seat joins a client to a member of a group. The control thread makes it and says when it starts
 * and departs; the group's worker serves it. What differs between kinds of client is in `kind`. */
#ifndef CONTEXT_ATTACHMENT_H
#define CONTEXT_ATTACHMENT_H

#include "daemon/context/context.h"
#include "daemon/core/group.h"

struct seat;

struct seat_kind {
    /* On the worker: attaches the client to `seat->member`. */
    void (*attach)(struct seat *seat);
    /* On the worker: the client has gone, so take nothing more from it. */
    void (*detach)(struct seat *seat);
    /* On the control thread, after seat_released(). */
    void (*free)(struct seat *seat);
};

struct seat {
    const struct seat_kind *kind;
    struct service *service;
    struct worker *worker;
    struct member *member; /* the worker's */
    enum departure departure;
    char *abandoned; /* why, if its join failed after all */
    struct task start, depart;
};

/* On the control thread. */
void seat_init(struct seat *seat, const struct seat_kind *kind, struct service *service,
               const struct roster *roster);
/* Every daemon has the group. */
void seat_start(struct seat *seat);
/* The last use of the seat. With `abandoned`, the group breaks for that reason. */
void seat_depart(struct seat *seat, enum departure how, const char *abandoned);
/* Frees a seat that no worker has seen. */
void seat_discard(struct seat *seat);

/* On the worker, from the client's `released`. */
void seat_released(struct seat *seat);
/* On the worker. */
void seat_submit(struct seat *seat, struct call *call);

#endif
