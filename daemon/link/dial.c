/* Opening a link, on its worker: dialling the peer, or adopting the connection that it dialled. */
#include <errno.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"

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

/* Returns the bytes read, or -1 if the link has failed and is gone. */
static ssize_t read_handshake(struct link *link, void *into, size_t bytes)
{
    ssize_t got = stream_read(link->connection.stream, &(struct iovec){into, bytes}, 1);
    if (got < 0)
        give_up(link, link->connection.stream->ended
                          ? "it refused the connection; see that daemon's log"
                          : link->connection.stream->failure);
    return got;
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
        give_up(link, "that address leads to another daemon; check `listen` and `advertise` there");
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
    link->state = LINK_AWAITS_VERDICT;
    if (!write_handshake(link->connection.stream, &hello.daemon,
                         sizeof(hello) - sizeof(hello.magic)))
        give_up(link, "the connection closed during the handshake");
}

static void take_verdict(struct link *link)
{
    uint8_t verdict;
    if (read_handshake(link, &verdict, 1) <= 0)
        return;
    if (verdict == LINK_ACCEPTED) {
        link_open(link);
    } else {
        connection_close(&link->connection);
        link->state = LINK_WAITING;
    }
}

static void take_challenge(struct link *link)
{
    uint8_t *bytes = (uint8_t *)&link->challenge;
    ssize_t got = read_handshake(link, bytes + link->challenge_bytes,
                                 sizeof(link->challenge) - link->challenge_bytes);
    if (got <= 0)
        return;
    link->challenge_bytes += (size_t)got;
    if (stream_opens_like_tls(bytes[0]))
        give_up(link, "it encrypts its data links, and this daemon does not; encrypt_data must "
                      "agree");
    else if (link->challenge_bytes == sizeof(link->challenge))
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
        give_up(link, connection->stream->failure);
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
    link->state = LINK_CONNECTING;
    link->challenge_bytes = 0;
    if (!address_parse(&address, link->peer.data_address))
        give_up(link, "that is not a numeric address");
    else if (!connection_dial(&link->connection, &link->hub->worker->loop, &address,
                              link->hub->mesh->listener.tls, on_established))
        give_up(link, strerror(errno));
}

/* When both ends dial, both keep the connection of the lower id. */
static bool prefers_own(const struct link *link)
{
    return link && link->state != LINK_WAITING &&
           (link->state >= LINK_OPEN || link->hub->mesh->self->id < link->name.daemon);
}

void link_on_arrival(struct task *task)
{
    struct arrival *arrival = container_of(task, struct arrival, task);
    struct hub *hub = arrival->hub;
    const struct link_hello *hello = &arrival->hello;
    struct link_name name = {hello->daemon, hello->from_worker, hello->index};
    struct link *link = link_find(hub, name);
    uint8_t verdict = prefers_own(link) ? LINK_CROSSED : LINK_ACCEPTED;
    if (hub->closing_until || !write_handshake(arrival->stream, &verdict, 1) ||
        verdict == LINK_CROSSED) {
        stream_free(arrival->stream);
    } else {
        link = link ? link : link_new(hub, name);
        link->peer_timeout = hello->timeout_ms * MILLISECOND;
        connection_close(&link->connection);
        connection_attach(&link->connection, &hub->worker->loop, arrival->stream);
        link_open(link);
    }
    hub->mesh->arriving--;
    free(arrival);
}
