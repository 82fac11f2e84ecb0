/* The data port's front door, on the control thread. A stranger gets no further than this. */
#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/link/hub.h"

/* Past this many, the connection that has waited longest makes room. */
#define GREETERS_MAX 512

struct greeter {
    struct mesh *mesh;
    struct list node;
    int fd;
    struct address from;
    uv_poll_t poll;
    uv_timer_t timer;
    struct link_challenge challenge;
    struct link_hello hello;
    size_t hello_bytes;
};

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

static void on_poll_closed(uv_handle_t *poll)
{
    uv_close((uv_handle_t *)&((struct greeter *)poll->data)->timer, on_timer_closed);
}

static void greeter_free(struct greeter *greeter)
{
    list_remove(&greeter->node);
    greeter->mesh->greeter_count--;
    uv_timer_stop(&greeter->timer);
    uv_close((uv_handle_t *)&greeter->poll, on_poll_closed);
}

static void turn_away(struct greeter *greeter, const char *reason)
{
    if (reason)
        log_warning("dropped a connection to the data port from %s: %s",
                    address_endpoint(&greeter->from).host, reason);
    greeter_free(greeter);
    close(greeter->fd);
}

static const char *objection(const struct greeter *greeter)
{
    const struct link_hello *hello = &greeter->hello;
    uint8_t proof[sizeof(hello->proof)];
    if (hello->magic != LINK_MAGIC)
        return "it does not speak colld's link protocol";
    link_prove(greeter->mesh->self->link_key, &greeter->challenge, hello, proof);
    if (CRYPTO_memcmp(proof, hello->proof, sizeof(proof)) != 0)
        return "it does not have this daemon's link key";
    if (hello->to_worker >= greeter->mesh->hub_count || hello->index > CHANNELS_MAX)
        return "it asks for a link that does not exist";
    return NULL;
}

static void admit(struct greeter *greeter)
{
    struct arrival *arrival = xmalloc(sizeof(*arrival));
    *arrival = (struct arrival){.hub = &greeter->mesh->hubs[greeter->hello.to_worker],
                                .fd = greeter->fd,
                                .hello = greeter->hello};
    greeter_free(greeter);
    mailbox_post(&arrival->hub->worker->mailbox, &arrival->task, link_on_arrival);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct greeter *greeter = poll->data;
    ssize_t got = recv(greeter->fd, (char *)&greeter->hello + greeter->hello_bytes,
                       sizeof(greeter->hello) - greeter->hello_bytes, 0);
    if (got < 0 && status == 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0) {
        /* A dialler whose connection has crossed ours hangs up without a word. */
        turn_away(greeter, greeter->hello_bytes ? "it hung up during the handshake" : NULL);
        return;
    }
    greeter->hello_bytes += (size_t)got;
    if (greeter->hello_bytes < sizeof(greeter->hello))
        return;
    const char *reason = objection(greeter);
    if (reason)
        turn_away(greeter, reason);
    else
        admit(greeter);
}

static void on_timeout(uv_timer_t *timer)
{
    turn_away(timer->data, "it did not finish the handshake within peer_timeout");
}

void greet_accepted(struct acceptor *acceptor, int fd)
{
    struct mesh *mesh = container_of(acceptor, struct mesh, acceptor);
    if (mesh->greeter_count == GREETERS_MAX)
        turn_away(list_first(&mesh->greeters, struct greeter, node), "too many are waiting");
    struct greeter *greeter = xcalloc(1, sizeof(*greeter));
    greeter->mesh = mesh;
    greeter->fd = fd;
    greeter->from.length = sizeof(greeter->from.v6);
    getpeername(fd, &greeter->from.any, &greeter->from.length);
    greeter->challenge = (struct link_challenge){LINK_MAGIC,
                                                 mesh->self->id,
                                                 PEER_PROTOCOL,
                                                 (uint32_t)(mesh->peer_timeout / MILLISECOND),
                                                 {0}};
    random_bytes(greeter->challenge.nonce, sizeof(greeter->challenge.nonce));
    list_push(&mesh->greeters, &greeter->node);
    mesh->greeter_count++;

    uv_poll_init(acceptor->poll.loop, &greeter->poll, fd);
    uv_timer_init(acceptor->poll.loop, &greeter->timer);
    greeter->poll.data = greeter->timer.data = greeter;
    uv_poll_start(&greeter->poll, UV_READABLE, on_readable);
    uv_timer_start(&greeter->timer, on_timeout, greeter->challenge.timeout_ms, 0);
    if (send(fd, &greeter->challenge, sizeof(greeter->challenge), MSG_NOSIGNAL) !=
        sizeof(greeter->challenge))
        turn_away(greeter, NULL);
}

void greet_close_all(struct mesh *mesh)
{
    list_each (node, &mesh->greeters)
        turn_away(container_of(node, struct greeter, node), NULL);
}
