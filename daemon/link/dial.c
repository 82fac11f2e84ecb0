/* Opening a link, on its worker: dialling the peer, or adopting the connection that it dialled. */
#include <errno.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    ssize_t got = recv(link->fd, into, bytes, 0);
    if (got > 0)
        return got;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    give_up(link, got ? strerror(errno) : "it refused the connection; see that daemon's log");
    return -1;
}

static void answer_challenge(struct link *link)
{
    const struct hub *hub = link->hub;
    const struct link_challenge *challenge = &link->challenge;
    if (challenge->magic != LINK_MAGIC) {
        give_up(link, "what listens there is not a colld data port");
        return;
    }
    if (challenge->daemon != link->name.daemon) {
        give_up(link, "that address leads to another daemon; check `listen` and `advertise` there");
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
    if (send(link->fd, &hello, sizeof(hello), MSG_NOSIGNAL) != sizeof(hello))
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
        link_detach(link);
        link->state = LINK_WAITING;
    }
}

static void on_handshake(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct link *link = poll->data;
    worker_stir(link->hub->worker);
    if (status < 0) {
        int error = 0;
        getsockopt(link->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        give_up(link, strerror(error ? error : ECONNRESET));
    } else if (link->state == LINK_AWAITS_VERDICT) {
        take_verdict(link);
    } else {
        ssize_t got = read_handshake(link, (char *)&link->challenge + link->challenge_bytes,
                                     sizeof(link->challenge) - link->challenge_bytes);
        if (got > 0 && (link->challenge_bytes += (size_t)got) == sizeof(link->challenge))
            answer_challenge(link);
    }
}

void link_dial(struct link *link)
{
    struct endpoint endpoint;
    struct address address;
    struct text why;
    if (!endpoint_parse(&endpoint, link->peer.data_address) ||
        !address_resolve(&address, &endpoint, true, &why)) {
        give_up(link, "that is not a numeric address");
        return;
    }
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &address.any, address.length) && errno != EINPROGRESS)) {
        const char *reason = strerror(errno);
        if (fd >= 0)
            close(fd);
        give_up(link, reason);
        return;
    }
    link->state = LINK_AWAITS_CHALLENGE;
    link->challenge_bytes = 0;
    link_attach(link, fd, on_handshake);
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
    if (hub->closing_until || send(arrival->fd, &verdict, 1, MSG_NOSIGNAL) != 1 ||
        verdict == LINK_CROSSED) {
        close(arrival->fd);
    } else {
        link = link ? link : link_new(hub, name);
        link->peer_timeout = hello->timeout_ms * MILLISECOND;
        link_detach(link);
        link_attach(link, arrival->fd, NULL);
        link_open(link);
    }
    free(arrival);
}
