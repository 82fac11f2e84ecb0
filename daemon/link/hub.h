/* One worker's links, which that worker owns. Shared by the files of this folder only. */
#pragma once

#include "daemon/link/mesh.h"
#include "daemon/link/meter.h"
#include "daemon/link/wire.h"
#include "daemon/net/connection.h"

struct hub {
    alignas(64) struct network network;
    struct mesh *mesh;
    struct worker *worker;
    struct list links, dirty; /* the latter have something to write or to read */
    struct map by_name;
    struct poller flusher;
    uv_timer_t tick;
    struct ucx_worker *ucx; /* made at the first need */
    uint64_t closing_until; /* zero while the daemon runs */
    struct task closer;
    bool reported_closed;
    struct task prober;
    atomic_bool probing; /* `prober` is posted */
    uint64_t epoch;      /* of its last handshake */

    /* Others may read these. */
    _Atomic uint32_t link_count, open_links;
    _Atomic uint64_t bytes_sent, bytes_received, resumes;
};

#define LINK_GIVEN_UP "its daemon has given the link up, so this one was frozen or cut off"

struct link_name {
    uint64_t daemon;
    uint32_t remote_worker, index;
};

enum link_state {
    LINK_WAITING, /* to dial, or for the peer to */
    LINK_CONNECTING,
    LINK_AWAITS_CHALLENGE,
    LINK_AWAITS_VERDICT,
    LINK_OPEN,
    LINK_DRAINED, /* has said goodbye, and waits for the peer to close */
};

/* All that a link needs in order to resume is in its first part. It has no pointer but the hub's,
 * and while no transfer is under way, neither has its wire. */
struct link {
    struct hub *hub;
    struct link_name name;
    struct host peer;      /* only the id, until this end has had a use for the link */
    uint64_t id, peer_id;  /* of its two ends. The latter is zero unless the link can resume */
    uint64_t peer_epoch;   /* of the handshake that last opened it */
    uint64_t peer_timeout; /* the peer's own setting, which decides how often to ping it */
    struct wire wire;

    struct list node, dirty_node;
    struct map_node by_name;
    enum link_state state;
    struct connection connection; /* has no stream while it waits */
    bool blocked;
    uint64_t heard, spoke;  /* when it last did */
    uint64_t since;         /* when the connection was dialled or opened */
    uint64_t idle_since;    /* as far as ticks have seen */
    uint64_t excused_until; /* the end of a pause that the peer has announced */
    uint64_t pause_told_by; /* the offset after this end's news of a pause; zero without one */
    uint64_t round_trip;    /* as of its handshake */
    struct link_meter meter;

    uint32_t retries; /* since it last heard anything */
    uint64_t dial_at; /* while it waits */
    uint64_t cut_at;  /* when it last lost an open connection, and why */
    char cut_by[120];
    union {
        struct link_challenge challenge;
        uint8_t verdict[1 + sizeof(struct link_position)];
    };
    size_t handshake_bytes; /* of either */
    uint32_t peer_protocol; /* zero until a challenge has told */
};

/* A connection whose dialler has proved itself. */
struct arrival {
    struct task task;
    struct hub *hub;
    struct stream *stream;
    struct link_hello hello;
    struct link_position position; /* zero in protocol 1 */
};

/* link.c */
struct link *link_find(struct hub *hub, struct link_name name);
struct link *link_new(struct hub *hub, struct link_name name);
/* Gives it a new id, as a link that has never been open. */
void link_begin(struct link *link);
/* Frees it, fails its transfers with the wire's `failure`, and tells the engine. */
void link_fail(struct link *link);
/* `theirs` is zero in protocol 1. The link may fail within this. */
void link_open(struct link *link, struct link_position theirs);
/* Closes its connection, if it has one, and leaves it waiting. */
void link_disconnect(struct link *link);
void link_mark_dirty(struct link *link);
void link_flush(struct link *link);
void link_ping(struct link *link);
void link_cancel(struct link *link, uint64_t group, uint64_t operation);

/* resume.c */
/* Its connection, or an attempt at one, has failed for the reason in the wire's `failure`. It dials
 * again, or fails if it cannot resume. */
void link_cut(struct link *link);
/* Its position, for a handshake. It must read nothing more from an older connection. */
struct link_position link_position(struct link *link);
/* Returns false if the link has failed, and is gone. */
bool link_resume(struct link *link, struct link_position theirs);
/* How often a daemon with that `peer_timeout` wants to hear from its links. */
uint64_t link_heartbeat(uint64_t peer_timeout);
/* For the log, once it has resumed. */
void link_note_cut(struct link *link, const char *reason);
void link_note_pause(struct link *link);
void link_tick(struct link *link, uint64_t now);

/* idle.c */
/* Asks to close it, if it has been idle for long enough. */
void link_check_idle(struct link *link, uint64_t now);
/* The peer's end is gone. The link fails, unless it had asked to close and has a use again. */
void link_forgotten(struct link *link);

/* arrival.c */
/* A task for the hub's worker. Frees the arrival. */
void link_on_arrival(struct task *task);
/* `position` is NULL in protocol 1. Returns false if the connection has failed. */
bool link_give_verdict(struct stream *stream, enum link_verdict verdict,
                       const struct link_position *position);

/* dial.c */
void link_dial(struct link *link);
void link_prove(const uint8_t key[LINK_KEY_BYTES], const struct link_challenge *challenge,
                const struct link_hello *hello, uint8_t proof[32]);

/* greet.c */
extern const struct listener_protocol link_listener_protocol;

/* hub.c */
void hub_init(struct hub *hub, struct mesh *mesh, struct worker *worker);
/* Tasks for the hub's worker. */
void hub_close(struct task *task);
void hub_probe(struct task *task);
void hub_transfer_finished(struct hub *hub, struct transfer *transfer);
void hub_links_changed(struct hub *hub);
/* Brings the next tick forward, if it would come later than this. */
void hub_tick_within(struct hub *hub, uint64_t delay);
/* Tells each peer that can resume not to take silence or a refused dial for a death, for so long.
 * Zero ends that. A peer has been told once its wire's `confirmed` has reached today's `out.end`.
 */
void hub_announce_pause(struct hub *hub, uint32_t milliseconds);

/* mesh.c: a task for the control thread. */
void mesh_on_hub_closed(struct task *task);
