/* A stream that a loop watches, and the one place that dials or accepts one and takes it through
 * its handshake. The loop's thread owns it. Zero is a connection with no stream. */
#pragma once

#include <uv.h>

#include "daemon/net/stream.h"

struct connection;

/* The stream's handshake is over. If it has not `succeeded`, the stream has the reason. The callee
 * must restart `poll` with a callback of its own, or close the connection. */
typedef void connection_cb(struct connection *connection, bool succeeded);

struct connection {
    struct stream *stream;
    uv_poll_t *poll; /* its `data` is the connection */
    connection_cb *established;
};

/* For both, a NULL `tls` means plain TCP, and `established` runs on a later turn. This one returns
 * false with errno set. */
bool connection_dial(struct connection *connection, uv_loop_t *loop, const struct address *address,
                     struct tls *tls, connection_cb *established);
void connection_accept(struct connection *connection, uv_loop_t *loop, int fd, struct tls *tls,
                       connection_cb *established);
/* Takes over a stream whose handshake is complete. */
void connection_attach(struct connection *connection, uv_loop_t *loop, struct stream *stream);
/* Hands the stream back, if there is one. The connection may be freed at once. */
struct stream *connection_detach(struct connection *connection);
void connection_close(struct connection *connection);
