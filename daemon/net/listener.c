#include "daemon/net/listener.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/net/connection.h"
#include "proto/support/descriptor.h"
#include "proto/support/timer.h"

/* A dialler sends this much of its answer unasked, and may then find that it needs no connection.
 */
#define OPENING_BYTES 8

/* A connection whose dialler has not proved itself yet. */
struct handshake {
    struct listener *listener;
    struct list node;
    struct connection connection;
    struct address from;
    uv_timer_t timer;
    uint64_t deadline;
    size_t answered;
    alignas(8) uint8_t greeting[LISTENER_MESSAGE_MAX], answer[LISTENER_MESSAGE_MAX];
};

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

/* Returns its stream. The memory lasts until the loop has run again. */
static struct stream *handshake_end(struct handshake *handshake)
{
    list_remove(&handshake->node);
    handshake->listener->handshake_count--;
    uv_close((uv_handle_t *)&handshake->timer, on_timer_closed);
    return connection_detach(&handshake->connection);
}

static void refuse(struct handshake *handshake, const char *reason)
{
    if (reason)
        log_warning("dropped a connection to the %s port from %s: %s",
                    handshake->listener->protocol->port, address_endpoint(&handshake->from).host,
                    reason);
    stream_free(handshake_end(handshake));
}

static void on_failure(struct handshake *handshake)
{
    const struct stream *stream = handshake->connection.stream;
    if (stream->refused)
        refuse(handshake, stream->failure);
    else
        refuse(handshake,
               handshake->answered > OPENING_BYTES ? "it hung up during the handshake" : NULL);
}

static size_t unanswered(const struct handshake *handshake)
{
    const struct listener_protocol *protocol = handshake->listener->protocol;
    size_t bytes = protocol->answer_bytes;
    if (handshake->answered >= bytes && protocol->sequel_bytes)
        bytes += protocol->sequel_bytes(handshake->answer);
    return bytes - handshake->answered;
}

static void on_answer(uv_poll_t *poll, int status, int events)
{
    (void)status; /* the stream finds the error */
    (void)events;
    struct handshake *handshake = container_of(poll->data, struct handshake, connection);
    struct listener *listener = handshake->listener;
    for (size_t left; (left = unanswered(handshake));) {
        struct iovec rest = {handshake->answer + handshake->answered, left};
        ssize_t got = stream_read(handshake->connection.stream, &rest, 1);
        if (got < 0) {
            on_failure(handshake);
            return;
        }
        handshake->answered += (size_t)got;
        if ((size_t)got < left)
            return;
    }
    const char *objection =
        listener->protocol->check(listener, handshake->greeting, handshake->answer);
    if (!objection) {
        listener->protocol->admit(listener, handshake_end(handshake), handshake->answer);
    } else if (!listener->tls && stream_opens_like_tls(handshake->answer[0])) {
        /* A record header that is not TLS tells the peer the same. */
        stream_write(handshake->connection.stream, &(struct iovec){(char[5]){0}, 5}, 1);
        refuse(handshake, "it uses TLS, and this daemon does not on this port");
    } else {
        if (listener->protocol->turn_away)
            listener->protocol->turn_away(handshake->connection.stream, handshake->answer);
        refuse(handshake, objection);
    }
}

/* A fresh socket has room for it. */
static bool greet(struct handshake *handshake)
{
    const struct listener_protocol *protocol = handshake->listener->protocol;
    if (!protocol->greet)
        return true;
    protocol->greet(handshake->listener, handshake->greeting);
    struct iovec greeting = {handshake->greeting, protocol->greeting_bytes};
    return stream_write(handshake->connection.stream, &greeting, 1) == (ssize_t)greeting.iov_len;
}

static void on_established(struct connection *connection, bool succeeded)
{
    struct handshake *handshake = container_of(connection, struct handshake, connection);
    if (!succeeded || !greet(handshake)) {
        on_failure(handshake);
        return;
    }
    uv_poll_start(connection->poll, UV_READABLE, on_answer);
    on_answer(connection->poll, 0, 0);
}

static void on_timeout(uv_timer_t *timer)
{
    struct handshake *handshake = timer->data;
    if (!timer_is_early(timer, on_timeout, handshake->deadline))
        refuse(handshake, "it did not finish the handshake within peer_timeout");
}

static void on_accepted(struct acceptor *acceptor, int fd)
{
    struct listener *listener = container_of(acceptor, struct listener, acceptor);
    if (listener->handshake_count >= min_u64(LISTENER_HANDSHAKES_MAX, descriptor_share(8)) ||
        descriptor_is_too_many(fd, listener->handshake_count))
        refuse(list_first(&listener->handshakes, struct handshake, node), "too many are waiting");
    struct handshake *handshake = xcalloc(1, sizeof(*handshake));
    handshake->listener = listener;
    connection_accept(&handshake->connection, acceptor->poll.loop, fd, listener->tls,
                      on_established);
    address_of_peer(&handshake->from, fd);
    list_push(&listener->handshakes, &handshake->node);
    listener->handshake_count++;
    uv_timer_init(acceptor->poll.loop, &handshake->timer);
    handshake->timer.data = handshake;
    handshake->deadline = clock_now() + listener->patience_ms * MILLISECOND;
    timer_start_until(&handshake->timer, on_timeout, handshake->deadline);
}

bool listener_open(struct listener *listener, uv_loop_t *loop, int fd, struct address *address,
                   struct text *why)
{
    if (fd < 0)
        fd = stream_listen(address);
    if (fd < 0) {
        const char *reason =
            errno == EADDRNOTAVAIL ? "that is not an address of this host" : strerror(errno);
        char name[ADDRESS_MAX];
        address_format(address, name);
        text_set(why, "cannot listen on %s, the %s port: %s", name, listener->protocol->port,
                 reason);
        return false;
    }
    list_init(&listener->handshakes);
    acceptor_open(&listener->acceptor, loop, fd, on_accepted);
    return true;
}

void listener_close(struct listener *listener)
{
    acceptor_close(&listener->acceptor);
    while (listener->handshake_count)
        refuse(list_first(&listener->handshakes, struct handshake, node), NULL);
}
