/* Shows clients and systemd that the daemon lives, and acts if a worker does not.
 *
 * A large call needs every worker, so once one has been stuck for most of peer_timeout, all ranks
 * get an error that says so. A daemon that is stopping then exits, since it would wait for ever. */
#pragma once

#include "daemon/api/api.h"
#include "daemon/context/each_worker.h"

struct watchdog {
    struct clients *clients;
    struct api *api;
    void (*pulsed)(struct watchdog *watchdog);

    uv_timer_t timer;
    struct each_worker ping;
    bool supervised; /* by systemd */
    bool reported;
};

/* The caller fills in the fields above `timer`. */
void watchdog_open(struct watchdog *watchdog);
/* Clients of the last binary may have been told a shorter peer_timeout. */
void watchdog_suit_clients(struct watchdog *watchdog);
/* Looks at the workers now. The context is held until they have all answered. */
void watchdog_ping(struct watchdog *watchdog);
/* Once the context has stopped. */
void watchdog_close(struct watchdog *watchdog);
