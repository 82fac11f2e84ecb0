#include "daemon/net/listener.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"

#define COMPLAINTS_PER_MINUTE 100
/* A dialler sends this much of its answer unasked, and may then find that it needs no connection.
 */
#define OPENING_BYTES 8

struct guest {
    struct door *door;
    struct list node;
    struct stream *stream;
    struct address from;
    uv_poll_t poll;
    uv_timer_t timer;
    bool greeted;
    size_t answered;
    alignas(8) uint8_t greeting[DOOR_MESSAGE_MAX], answer[DOOR_MESSAGE_MAX];
};

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

static void on_poll_closed(uv_handle_t *poll)
{
    uv_close((uv_handle_t *)&((struct guest *)poll->data)->timer, on_timer_closed);
}

/* The memory lasts until the loop has run again. */
static void guest_free(struct guest *guest)
{
    list_remove(&guest->node);
    guest->door->guest_count--;
    uv_timer_stop(&guest->timer);
    uv_close((uv_handle_t *)&guest->poll, on_poll_closed);
}

static void complain(const struct guest *guest, const char *reason)
{
    struct door *door = guest->door;
    uint64_t minute = uv_now(guest->poll.loop) / 60000;
    door->complaints = minute == door->minute ? door->complaints + 1 : 1;
    door->minute = minute;
    if (door->complaints > COMPLAINTS_PER_MINUTE)
        return;
    log_warning("dropped a connection to the %s port from %s: %s%s", door->protocol->port,
                address_endpoint(&guest->from).host, reason,
                door->complaints == COMPLAINTS_PER_MINUTE ? " (the last such line this minute)"
                                                          : "");
}

static void turn_away(struct guest *guest, const char *reason)
{
    if (reason)
        complain(guest, reason);
    guest_free(guest);
    stream_free(guest->stream);
}

static void on_failure(struct guest *guest)
{
    const struct stream *stream = guest->stream;
    if (stream->refused)
        turn_away(guest, stream->failure);
    else
        turn_away(guest,
                  guest->answered > OPENING_BYTES ? "it hung up during the handshake" : NULL);
}

static void take_answer(struct guest *guest)
{
    struct door *door = guest->door;
    size_t left = door->protocol->answer_bytes - guest->answered;
    ssize_t got =
        stream_read(guest->stream, &(struct iovec){guest->answer + guest->answered, left}, 1);
    if (got < 0) {
        on_failure(guest);
        return;
    }
    guest->answered += (size_t)got;
    if ((size_t)got < left)
        return;
    const char *objection = door->protocol->check(door, guest->greeting, guest->answer);
    if (!objection) {
        guest_free(guest);
        door->protocol->admit(door, guest->stream, guest->answer);
    } else if (!door->tls && stream_opens_like_tls(guest->answer[0])) {
        /* A record header that is not TLS tells the peer the same. */
        stream_write(guest->stream, &(struct iovec){(char[5]){0}, 5}, 1);
        turn_away(guest, "it uses TLS, and this daemon does not on this port");
    } else {
        turn_away(guest, objection);
    }
}

/* A fresh socket has room for it. */
static bool greet(struct guest *guest)
{
    const struct door_protocol *protocol = guest->door->protocol;
    guest->greeted = true;
    if (!protocol->greet)
        return true;
    protocol->greet(guest->door, guest->greeting);
    struct iovec greeting = {guest->greeting, protocol->greeting_bytes};
    return stream_write(guest->stream, &greeting, 1) == (ssize_t)greeting.iov_len;
}

static void on_event(uv_poll_t *poll, int status, int events)
{
    (void)status; /* the stream finds the error */
    (void)events;
    struct guest *guest = poll->data;
    int awaited = guest->greeted ? 0 : stream_handshake(guest->stream);
    if (awaited < 0 || (!awaited && !guest->greeted && !greet(guest))) {
        on_failure(guest);
        return;
    }
    uv_poll_start(poll, awaited ? awaited : UV_READABLE, on_event);
    if (!awaited)
        take_answer(guest);
}

static void on_timeout(uv_timer_t *timer)
{
    turn_away(timer->data, "it did not finish the handshake within peer_timeout");
}

static void on_accepted(struct acceptor *acceptor, int fd)
{
    struct door *door = container_of(acceptor, struct door, acceptor);
    if (door->guest_count == DOOR_GUESTS_MAX)
        turn_away(list_first(&door->guests, struct guest, node), "too many are waiting");
    struct guest *guest = xcalloc(1, sizeof(*guest));
    guest->door = door;
    guest->stream = stream_accept(fd, door->tls);
    address_of_peer(&guest->from, fd);
    list_push(&door->guests, &guest->node);
    door->guest_count++;
    uv_poll_init(acceptor->poll.loop, &guest->poll, fd);
    uv_timer_init(acceptor->poll.loop, &guest->timer);
    guest->poll.data = guest->timer.data = guest;
    uv_timer_start(&guest->timer, on_timeout, door->patience_ms, 0);
    on_event(&guest->poll, 0, 0);
}

bool door_open(struct door *door, uv_loop_t *loop, struct address *address, struct text *why)
{
    int fd = stream_listen(address);
    if (fd < 0) {
        const char *reason =
            errno == EADDRNOTAVAIL ? "that is not an address of this host" : strerror(errno);
        char name[ADDRESS_MAX];
        address_format(address, name);
        text_set(why, "cannot listen on %s, the %s port: %s", name, door->protocol->port, reason);
        return false;
    }
    list_init(&door->guests);
    acceptor_open(&door->acceptor, loop, fd, on_accepted);
    return true;
}

void door_close(struct door *door)
{
    acceptor_close(&door->acceptor);
    while (door->guest_count)
        turn_away(list_first(&door->guests, struct guest, node), NULL);
}
