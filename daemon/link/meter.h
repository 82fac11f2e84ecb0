/* What a link has carried, and how fast, for `collctl peers` and `why`.
 *
 * A link is idle while the other end has nothing to send or no credit, and that says nothing of the
 * path. But a frame is written all at once. So the time that a reader spends midway through a
 * frame, awaiting the rest, is the path's doing. */
#pragma once

#include <stdint.h>

/* Zero is a new one. */
struct link_meter {
    uint64_t sent, received;
    uint64_t blocked, blocked_since; /* time with the socket too full for a write */
    /* Of this period of the clock and the one before, by the parity of their numbers. */
    uint64_t period;
    struct {
        uint64_t received, awaited;
    } recent[2];
};

struct link_reading {
    uint64_t daemon;
    uint64_t sent, received, blocked;
    uint64_t round_trip, retransmits; /* of its TCP connection; zero if there is none */
    uint64_t span, recent_received, recent_awaited; /* over the last 10 to 20 seconds */
};

struct engine;
struct link;
struct mesh;

/* Before the link's `heard` is set, and before its wire has looked at the bytes. */
void link_meter_input(struct link *link, uint64_t bytes);
void link_meter_output(struct link *link, uint64_t bytes);
void link_meter_blocked(struct link *link);

/* On the thread of that engine's worker: reads the meter of each of its links. */
void link_meters_read(const struct mesh *mesh, const struct engine *engine,
                      void (*take)(void *user, const struct link_reading *reading), void *user);
