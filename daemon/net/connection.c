#include "daemon/net/connection.h"

#include <stdlib.h>

#include "daemon/base/util.h"

void connection_attach(struct connection *connection, uv_loop_t *loop, struct stream *stream)
{
    connection->stream = stream;
    connection->poll = xmalloc(sizeof(uv_poll_t));
    uv_poll_init(loop, connection->poll, stream->fd);
    connection->poll->data = connection;
}

static void on_handshake(uv_poll_t *poll, int status, int events)
{
    (void)status; /* the stream finds the error */
    (void)events;
    struct connection *connection = poll->data;
    int awaited = stream_handshake(connection->stream);
    if (awaited > 0)
        uv_poll_start(poll, awaited, on_handshake);
    else
        connection->established(connection, awaited == 0);
}

static void start(struct connection *connection, uv_loop_t *loop, struct stream *stream,
                  connection_cb *established)
{
    connection_attach(connection, loop, stream);
    connection->established = established;
    uv_poll_start(connection->poll, UV_WRITABLE, on_handshake);
}

bool connection_dial(struct connection *connection, uv_loop_t *loop, const struct address *address,
                     struct tls *tls, connection_cb *established)
{
    struct stream *stream = stream_dial(address, tls);
    if (stream)
        start(connection, loop, stream, established);
    return stream;
}

void connection_accept(struct connection *connection, uv_loop_t *loop, int fd, struct tls *tls,
                       connection_cb *established)
{
    start(connection, loop, stream_accept(fd, tls), established);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

struct stream *connection_detach(struct connection *connection)
{
    struct stream *stream = connection->stream;
    if (stream)
        uv_close((uv_handle_t *)connection->poll, free_handle);
    *connection = (struct connection){0};
    return stream;
}

void connection_close(struct connection *connection)
{
    stream_free(connection_detach(connection));
}
