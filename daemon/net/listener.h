/* A network port's listener, on the control thread. A stranger gets no further than this, and
 * can hold only so many connections, each for a limited time. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/loop/acceptor.h"
#include "daemon/net/stream.h"

/* Past this many, or fewer if descriptors are short, the one that has waited longest makes room. */
#define LISTENER_HANDSHAKES_MAX 512
#define LISTENER_MESSAGE_MAX 96

struct listener;

/* After the stream's own handshake, the listener sends a greeting and awaits an answer. */
struct listener_protocol {
    const char *port; /* for the log */
    size_t greeting_bytes, answer_bytes;
    void (*greet)(struct listener *listener, void *greeting); /* NULL if there is none */
    /* Returns NULL, or why the dialler is refused. */
    const char *(*check)(struct listener *listener, const void *greeting, const void *answer);
    /* Takes the stream over. */
    void (*admit)(struct listener *listener, struct stream *stream, const void *answer);
    /* Optional: how many more bytes follow an answer that begins like this. */
    size_t (*sequel_bytes)(const void *answer);
    /* Optional: tells a dialler that it is refused. */
    void (*turn_away)(struct stream *stream, const void *answer);
};

struct listener {
    const struct listener_protocol *protocol;
    struct tls *tls; /* NULL: plain TCP */
    uint64_t patience_ms;

    struct acceptor acceptor;
    struct list handshakes;
    uint32_t handshake_count;
};

/* The caller fills in the fields above `acceptor`. `fd` is a socket that listens already, or -1.
 * A port of zero in `address` gets filled in. */
bool listener_open(struct listener *listener, uv_loop_t *loop, int fd, struct address *address,
                   struct text *why);
/* Harmless on one that is zeroed. Its memory must last until the loop has run again. */
void listener_close(struct listener *listener);
