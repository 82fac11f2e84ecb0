/* Dialling a link's peer, on the link's worker. */
#include <errno.h>
#include <openssl/hmac.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"
#include "proto/support/clock.h"

void link_prove(const uint8_t key[LINK_KEY_BYTES], const struct link_challenge *challenge,
                const struct link_hello *hello, uint8_t proof[32])
{
    uint8_t signed_bytes[sizeof(*challenge) + offsetof(struct link_hello, proof)];
    memcpy(signed_bytes, challenge, sizeof(*challenge));
    memcpy(signed_bytes + sizeof(*challenge), hello, offsetof(struct link_hello, proof));
    if (!HMAC(EVP_sha256(), key, LINK_KEY_BYTES, signed_bytes, sizeof(signed_bytes), proof, NULL))
        random_bytes(proof, 32); /* which matches nothing */
}

static void give_up(struct link *link, const char *reason)
{
    wire_set_failure(&link->wire, "%s", reason);
    link_fail(link);
}

/* `absent`: its host says that nothing listens there. That is how a death shows at once. */
static void attempt_failed(struct link *link, const char *reason, bool absent)
{
    if (absent && clock_now() >= link->excused_until) {
        give_up(link, link->peer_id ? "the connection closed and its port refuses another, so its "
                                      "daemon has probably died"
                                    : reason);
        return;
    }
    wire_set_failure(&link->wire, "%s", reason);
    link_cut(link);
}

static void stream_failed(struct link *link)
{
    const struct stream *stream = link->connection.stream;
    if (stream->refused)
        give_up(link, stream->failure);
    else if (stream->ended && link->state == LINK_AWAITS_VERDICT && link->peer_protocol < 2)
        give_up(link, "it refused the connection; see that daemon's log");
    else
        attempt_failed(link, stream->failure, stream->absent);
}

/* Reads towards `bytes` in all. Returns false if none came, and then the link may be gone. */
static bool read_handshake(struct link *link, void *into, size_t bytes)
{
    struct iovec rest = {(char *)into + link->handshake_bytes, bytes - link->handshake_bytes};
    ssize_t got = stream_read(link->connection.stream, &rest, 1);
    if (got < 0)
        stream_failed(link);
    else
        link->handshake_bytes += (size_t)got;
    return got > 0;
}

/* A fresh socket has room for the whole handshake. */
static bool write_handshake(struct stream *stream, const void *data, size_t bytes)
{
    return stream_write(stream, &(struct iovec){(void *)data, bytes}, 1) == (ssize_t)bytes;
}

static void answer_challenge(struct link *link)
{
    const struct hub *hub = link->hub;
    const struct link_challenge *challenge = &link->challenge;
    if (challenge->magic != LINK_MAGIC && challenge->magic != LINK_MAGIC_UCX) {
        give_up(link, "what listens there is not a colld data port");
        return;
    }
    if (challenge->daemon != link->name.daemon) {
        give_up(link, link->peer_id ? "its daemon has died, and another has its address"
                                    : "that address leads to another daemon; check `listen` and "
                                      "`advertise` there");
        return;
    }
    if ((challenge->magic == LINK_MAGIC_UCX) != (hub->mesh->ucx != NULL)) {
        give_up(link, "one daemon has transport = ucx and the other tcp; they must agree");
        return;
    }
    struct link_hello hello = {.magic = LINK_MAGIC,
                               .daemon = hub->mesh->self->id,
                               .protocol = PEER_PROTOCOL,
                               .timeout_ms = (uint32_t)(hub->mesh->peer_timeout / MILLISECOND),
                               .from_worker = (uint16_t)hub->worker->index,
                               .to_worker = (uint16_t)link->name.remote_worker,
                               .index = link->name.index};
    link_prove(link->peer.link_key, challenge, &hello, hello.proof);
    link->peer_timeout = challenge->timeout_ms * MILLISECOND;
    link->peer_protocol = max_u64(1, challenge->protocol);
    link->state = LINK_AWAITS_VERDICT;
    link->handshake_bytes = 0;
    struct {
        struct link_hello hello;
        struct link_position position;
    } answer = {hello, link_position(link)};
    size_t bytes = link->peer_protocol >= 2 ? sizeof(answer) : sizeof(hello);
    if (!write_handshake(link->connection.stream, (char *)&answer + sizeof(hello.magic),
                         bytes - sizeof(hello.magic)))
        attempt_failed(link, "the connection closed during the handshake", false);
}

static void take_verdict(struct link *link)
{
    struct link_position theirs = {0};
    size_t bytes = link->peer_protocol >= 2 ? sizeof(link->verdict) : 1;
    if (!read_handshake(link, link->verdict, bytes) || link->handshake_bytes < bytes)
        return;
    memcpy(&theirs, link->verdict + 1, bytes - 1);
    switch (link->verdict[0]) {
    case LINK_ACCEPTED:
        if (link->peer_id && theirs.id != link->peer_id)
            give_up(link, "it answered for another link");
        else
            link_open(link, theirs);
        break;
    case LINK_CROSSED:
        link_disconnect(link);
        link->dial_at = clock_now() + link_heartbeat(link->hub->mesh->peer_timeout);
        break;
    case LINK_FORGOTTEN:
        wire_set_failure(&link->wire, LINK_GIVEN_UP);
        link_forgotten(link);
        break;
    case LINK_STOPPING:
        give_up(link, "its daemon is stopping");
        break;
    default:
        give_up(link, "it refused the connection; see that daemon's log");
    }
}

static void take_challenge(struct link *link)
{
    if (!read_handshake(link, &link->challenge, sizeof(link->challenge)))
        return;
    if (stream_opens_like_tls(*(uint8_t *)&link->challenge))
        give_up(link, "it encrypts its data links, and this daemon does not; encrypt_data must "
                      "agree");
    else if (link->handshake_bytes == sizeof(link->challenge))
        answer_challenge(link);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status; /* the stream finds the error */
    (void)events;
    struct link *link = container_of(poll->data, struct link, connection);
    worker_stir(link->hub->worker);
    if (link->state == LINK_AWAITS_CHALLENGE)
        take_challenge(link);
    else
        take_verdict(link);
}

static void on_established(struct connection *connection, bool succeeded)
{
    struct link *link = container_of(connection, struct link, connection);
    worker_stir(link->hub->worker);
    if (!succeeded) {
        stream_failed(link);
        return;
    }
    /* The hello's magic goes ahead, or a listener that expects TLS would wait in silence. If this
     * fails, the read says why. */
    write_handshake(connection->stream, &(uint64_t){LINK_MAGIC}, sizeof(uint64_t));
    link->state = LINK_AWAITS_CHALLENGE;
    uv_poll_start(connection->poll, UV_READABLE, on_readable);
    take_challenge(link);
}

void link_dial(struct link *link)
{
    struct address address;
    if (!*link->peer.data_address && link->peer_id)
        return; /* the peer dialled it, and will again */
    link->state = LINK_CONNECTING;
    link->since = clock_now();
    link->handshake_bytes = 0;
    if (!address_parse(&address, link->peer.data_address))
        give_up(link, "that is not a numeric address");
    else if (!connection_dial(&link->connection, &link->hub->worker->loop, &address,
                              link->hub->mesh->listener.tls, on_established))
        attempt_failed(link, strerror(errno), errno == ECONNREFUSED);
}
