#include "daemon/process/sockets.h"

#include <unistd.h>

#include "daemon/process/unix_socket.h"

static void on_client(struct acceptor *acceptor, int fd)
{
    session_open(container_of(acceptor, struct sockets, for_clients)->clients, fd);
}

/* A new client must not be refused for what those that have gone still hold. */
static bool clients_are_ending(struct acceptor *acceptor)
{
    return container_of(acceptor, struct sockets, for_clients)->clients->ending_count;
}

static void accept_clients(struct sockets *sockets, int fd)
{
    sockets->for_clients.must_wait = clients_are_ending;
    acceptor_open(&sockets->for_clients, sockets->api->context->loop, fd, on_client);
}

static void on_control(struct acceptor *acceptor, int fd)
{
    api_serve(container_of(acceptor, struct sockets, for_control)->api, fd);
}

static struct text path_of(const struct sockets *sockets, const char *suffix)
{
    struct text path;
    text_set(&path, "%s%s", sockets->api->context->config->socket, suffix);
    return path;
}

bool sockets_open(struct sockets *sockets, struct activation passed, struct text *why)
{
    uv_loop_t *loop = sockets->api->context->loop;
    int fd = passed.control;
    if (fd < 0) {
        sockets->lock = unix_socket_lock(path_of(sockets, "").chars, why);
        if (sockets->lock >= 0)
            fd = unix_socket_listen(path_of(sockets, CONTROL_SOCKET_SUFFIX).chars, why);
    }
    if (fd < 0)
        return false;
    acceptor_open(&sockets->for_control, loop, fd, on_control);
    fd = passed.clients >= 0 ? passed.clients : unix_socket_listen(path_of(sockets, "").chars, why);
    if (fd >= 0)
        accept_clients(sockets, fd);
    return fd >= 0;
}

void sockets_inherit(struct sockets *sockets, const Handover__Listeners *listeners)
{
    uv_loop_t *loop = sockets->api->context->loop;
    sockets->lock = listeners->lock;
    acceptor_open(&sockets->for_control, loop, listeners->control, on_control);
    accept_clients(sockets, listeners->clients);
}

void sockets_close(struct sockets *sockets)
{
    if (sockets->lock >= 0 && sockets->for_clients.accepted)
        unlink(path_of(sockets, "").chars);
    if (sockets->lock >= 0 && sockets->for_control.accepted)
        unlink(path_of(sockets, CONTROL_SOCKET_SUFFIX).chars);
    acceptor_close(&sockets->for_clients);
    acceptor_close(&sockets->for_control);
}

void sockets_unlock(struct sockets *sockets)
{
    if (sockets->lock >= 0)
        unix_socket_unlock(path_of(sockets, "").chars, sockets->lock);
}
