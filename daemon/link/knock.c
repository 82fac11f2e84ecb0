#include "daemon/link/knock.h"

#include <errno.h>
#include <string.h>

#include "daemon/base/util.h"

static void on_closed(uv_handle_t *timer)
{
    struct knock *knock = container_of(timer, struct knock, timer);
    knock->done(knock);
}

static void finish(struct knock *knock, const char *failure)
{
    text_set(&knock->failure, "%s", failure);
    connection_close(&knock->connection);
    uv_close((uv_handle_t *)&knock->timer, on_closed);
}

static const char *objection_to(const struct knock *knock)
{
    if (knock->challenge.magic != LINK_MAGIC && knock->challenge.magic != LINK_MAGIC_UCX)
        return "what listens there is not a colld data port";
    if (knock->challenge.daemon != knock->daemon)
        return "that address leads to another daemon; check `listen` and `advertise` there";
    return "";
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status; /* the stream finds the error */
    (void)events;
    struct knock *knock = container_of(poll->data, struct knock, connection);
    struct stream *stream = knock->connection.stream;
    struct iovec rest = {(char *)&knock->challenge + knock->challenge_bytes,
                         sizeof(knock->challenge) - knock->challenge_bytes};
    ssize_t got = stream_read(stream, &rest, 1);
    if (got < 0) {
        finish(knock, stream->failure);
    } else if ((size_t)got < rest.iov_len) {
        knock->challenge_bytes += (size_t)got;
    } else {
        knock->round_trip = stream_round_trip(stream);
        finish(knock, objection_to(knock));
    }
}

static void on_established(struct connection *connection, bool succeeded)
{
    if (!succeeded) {
        finish(container_of(connection, struct knock, connection), connection->stream->failure);
        return;
    }
    uv_poll_start(connection->poll, UV_READABLE, on_readable);
    on_readable(connection->poll, 0, 0);
}

static void on_timeout(uv_timer_t *timer)
{
    finish(container_of(timer, struct knock, timer), "it does not answer; check the firewalls");
}

void knock_start(struct knock *knock, const struct mesh *mesh, const struct host *host,
                 uint64_t limit, void (*done)(struct knock *knock))
{
    uv_loop_t *loop = mesh->control->wake.loop;
    struct address address;
    *knock = (struct knock){.daemon = host->id, .done = done};
    uv_timer_init(loop, &knock->timer);
    uv_timer_start(&knock->timer, on_timeout, limit / MILLISECOND, 0);
    if (!address_parse(&address, host->data_address))
        finish(knock, "that is not a numeric address");
    else if (!connection_dial(&knock->connection, loop, &address, mesh->listener.tls,
                              on_established))
        finish(knock, strerror(errno));
}
