/* A non-blocking connection to another daemon: plain TCP (stream.c), TLS (tls_stream.c) or UCX
 * (ucx_stream.c). One thread uses it at a time. */
#pragma once

#include <sys/uio.h>

#include "daemon/base/address.h"

struct stream;
struct tls;

struct stream_kind {
    int (*handshake)(struct stream *stream);
    ssize_t (*read)(struct stream *stream, const struct iovec *parts, int count);
    ssize_t (*write)(struct stream *stream, const struct iovec *parts, int count);
    void (*free)(struct stream *stream);
    bool (*has_input)(struct stream *stream); /* NULL if the fd tells */
};

struct stream {
    const struct stream_kind *kind;
    int fd;
    /* The data does not go through the fd. Unless there is `on_news`, that turns readable for input
     * and for room alike, and must then be read. */
    bool indirect;
    /* Tells of room, or of `holds_input`. It must not call into the stream. */
    void (*on_news)(void *owner);
    void *owner;
    /* It copies no chunk. So it uses a write's second part until the peer has received that. And
     * after a read into two parts it may go on filling the first, which the next read must offer
     * again. Only freeing the stream ends either sooner. */
    bool borrows;
    /* Input has left the socket and not been read yet, so polling will not announce it. */
    bool holds_input;

    /* After a failure. */
    bool ended;   /* the peer closed it, and nothing else is wrong */
    bool refused; /* one side does not trust the other, so trying again will not help */
    bool absent;  /* the host answers, and nothing listens on that port */
    char failure[256];
};

/* Listens on `address`, and fills in the port if that is zero. Returns -1 with errno set. */
int stream_listen(struct address *address);
/* For both, a NULL `tls` means plain TCP. This takes `fd` over. */
struct stream *stream_accept(int fd, struct tls *tls);
/* The handshake may begin once the socket is writable. Returns NULL with errno set. */
struct stream *stream_dial(const struct address *address, struct tls *tls);
/* Harmless on NULL. */
void stream_free(struct stream *stream);

/* Returns 0 when it is complete, -1 on failure, or else the libuv events to wait for. */
int stream_handshake(struct stream *stream);
/* The shortest that its TCP socket has seen, in nanoseconds. Zero if there is none. */
uint64_t stream_round_trip(const struct stream *stream);
/* Its smoothed round trip, and the segments that it has sent again. */
void stream_measure(const struct stream *stream, uint64_t *round_trip, uint64_t *retransmits);
/* Whether the other host has yet to accept the connection, or TCP is backing off for want of
 * acknowledgements. A host whose daemon is only slow or frozen does neither. */
bool stream_is_stalled(const struct stream *stream);

/* Whether a read would find anything, or a failure. */
bool stream_has_input(struct stream *stream);

/* Both return the bytes moved, which fall short only if the socket would block; or -1. */
static inline ssize_t stream_read(struct stream *stream, const struct iovec *parts, int count)
{
    return stream->kind->read(stream, parts, count);
}

/* What a write did not take must be offered again, at any address, as the start of the next. */
static inline ssize_t stream_write(struct stream *stream, const struct iovec *parts, int count)
{
    return stream->kind->write(stream, parts, count);
}

/* Whether a peer whose first byte this is speaks TLS. None of colld's protocols begins so. */
static inline bool stream_opens_like_tls(uint8_t first)
{
    return first == 21 || first == 22; /* an alert, or a handshake */
}

/* For the implementations. Both return -1, except that the second returns 0 if errno says to wait.
 */
int stream_fail(struct stream *stream, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int stream_fail_on_errno(struct stream *stream);
int stream_end(struct stream *stream);
