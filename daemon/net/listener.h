/* A network port's front door, on the control thread. A stranger gets no further than this, and
 * can hold only so many connections, each for a limited time. */
#ifndef NET_LISTENER_H
#define NET_LISTENER_H

#include "daemon/base/list.h"
#include "daemon/loop/acceptor.h"
#include "daemon/net/stream.h"

/* Past this many, the connection that has waited longest makes room. */
#define DOOR_GUESTS_MAX 512
#define DOOR_MESSAGE_MAX 64

struct door;

/* After the stream's own handshake, the door sends a greeting and awaits an answer. */
struct door_protocol {
    const char *port; /* for the log */
    size_t greeting_bytes, answer_bytes;
    void (*greet)(struct door *door, void *greeting); /* NULL if there is none */
    /* Returns NULL, or why the guest may not come in. */
    const char *(*check)(struct door *door, const void *greeting, const void *answer);
    /* Takes the stream over. */
    void (*admit)(struct door *door, struct stream *stream, const void *answer);
};

struct door {
    const struct door_protocol *protocol;
    struct tls *tls; /* NULL: plain TCP */
    uint64_t patience_ms;

    struct acceptor acceptor;
    struct list guests;
    uint32_t guest_count;
    uint64_t minute, complaints; /* keeps strangers from filling the log */
};

/* The caller fills in the fields above `acceptor`. A port of zero in `address` gets filled in. */
bool door_open(struct door *door, uv_loop_t *loop, struct address *address, struct text *why);
/* Harmless on one that is zeroed. Its memory must last until the loop has run again. */
void door_close(struct door *door);

#endif
