/* Checks that a daemon's data port can be reached: connects, reads the challenge, and hangs up.
 * That makes no link, so it works whether or not one is open. On the control thread. */
#pragma once

#include "daemon/link/mesh.h"
#include "daemon/net/connection.h"

struct knock {
    struct text failure; /* empty if that daemon answered */
    uint64_t round_trip;

    uint64_t daemon;
    void (*done)(struct knock *knock);
    struct connection connection;
    uv_timer_t timer;
    struct link_challenge challenge;
    size_t challenge_bytes;
};

/* `done` runs once, later, and may free the knock. */
void knock_start(struct knock *knock, const struct mesh *mesh, const struct host *host,
                 uint64_t limit, void (*done)(struct knock *knock));
