/* One worker's links, which that worker owns. Shared by the files of this folder only. */
#pragma once

#include "daemon/link/mesh.h"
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
    uint64_t closing_until; /* zero while the daemon runs */
    struct task closer;
    bool reported_closed;
    struct task prober;
    atomic_bool probing; /* `prober` is posted */

    /* Others may read these. */
    _Atomic uint32_t open_links;
    _Atomic uint64_t bytes_sent, bytes_received;
};

struct link_name {
    uint64_t daemon;
    uint32_t remote_worker, index;
};

enum link_state {
    LINK_WAITING, /* to dial, or for the peer's connection, which has crossed ours */
    LINK_CONNECTING,
    LINK_AWAITS_CHALLENGE,
    LINK_AWAITS_VERDICT,
    LINK_OPEN,
    LINK_DRAINED, /* has said goodbye, and waits for the peer to close */
};

struct link {
    struct hub *hub;
    struct link_name name;
    struct list node, dirty_node;
    struct map_node by_name;
    struct host peer; /* only the id, if the peer dialled */

    enum link_state state;
    struct connection connection; /* has no stream while it waits */
    bool blocked, said_goodbye;
    uint64_t heard, spoke; /* when it last did */
    uint64_t peer_timeout; /* the peer's own setting, which decides how often to ping it */
    uint64_t round_trip;   /* as of its handshake */
    struct link_challenge challenge;
    size_t challenge_bytes;
    struct wire wire;
};

/* A connection whose dialler has proved itself. */
struct arrival {
    struct task task;
    struct hub *hub;
    struct stream *stream;
    struct link_hello hello;
};

/* link.c */
struct link *link_find(struct hub *hub, struct link_name name);
struct link *link_new(struct hub *hub, struct link_name name);
/* Frees it, fails its transfers with the wire's `failure`, and tells the engine. */
void link_fail(struct link *link);
/* The link may fail within this. */
void link_open(struct link *link);
void link_mark_dirty(struct link *link);
void link_flush(struct link *link);
void link_ping(struct link *link);
void link_tick(struct link *link, uint64_t now);

/* dial.c */
void link_dial(struct link *link);
/* A task for the hub's worker. Frees the arrival. */
void link_on_arrival(struct task *task);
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

/* mesh.c: a task for the control thread. */
void mesh_on_hub_closed(struct task *task);
