#include "client/client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/cuda.h"
#include "client/error.h"
#include "client/group.h"
#include "client/process.h"
#include "proto/version.h"

#define WELCOME_TIMEOUT_MS 10000

colld_client *client_hold(colld_client *client)
{
    atomic_fetch_add(&client->references, 1);
    return client;
}

void client_release(colld_client *client)
{
    if (atomic_fetch_sub(&client->references, 1) > 1)
        return;
    if (client->bell)
        munmap(client->bell, sizeof(*client->bell));
    if (client->fd >= 0)
        close(client->fd);
    pthread_mutex_destroy(&client->sending);
    pthread_mutex_destroy(&client->reading);
    pthread_mutex_destroy(&client->lock);
    pthread_cond_destroy(&client->helpers.work);
    pthread_cond_destroy(&client->helpers.callbacks_due);
    cuda_client_free(client->cuda);
    free(client->address);
    free(client);
}

colld_status client_check(const colld_client *client)
{
    if (!client)
        return error_set(COLLD_ERR_INVALID, "the client is NULL");
    if (client->generation != process_generation())
        return error_set(COLLD_ERR_INVALID,
                         "this handle was inherited through fork(); the child must connect anew");
    return COLLD_OK;
}

void client_fail(colld_client *client, const char *what)
{
    pthread_mutex_lock(&client->lock);
    if (!client->dead) {
        text_set(&client->cause, "the daemon at %s %s", client->socket, what);
        client->dead = true;
        shutdown(client->fd, SHUT_RDWR);
    }
    pthread_mutex_unlock(&client->lock);
    if (client->bell)
        bell_ring(client->bell);
}

static colld_status accept_welcome(colld_client *client, const Reply *reply, int bell_fd)
{
    if (reply->status)
        return error_set(reply->status, "%s", reply->error);
    if (reply->body_case != COLLD__CLIENT__REPLY__BODY_WELCOME)
        return error_set(COLLD_ERR_UNAVAILABLE, "%s is not a colld daemon's socket",
                         client->socket);
    void *bell = mmap(NULL, sizeof(struct bell), PROT_READ | PROT_WRITE, MAP_SHARED, bell_fd, 0);
    if (bell == MAP_FAILED)
        return error_set(COLLD_ERR_LIMIT, "cannot map the daemon's memory: %s",
                         bell_fd < 0 ? "out of file descriptors" : strerror(errno));
    client->bell = bell;
    client->silence_limit = reply->welcome->silence_ms * UINT64_C(1000000);
    client->protocol = reply->welcome->protocol;
    client->network = reply->welcome->network;
    client->address = strdup(reply->welcome->address);
    return client->address ? COLLD_OK : error_set(COLLD_ERR_LIMIT, "out of memory");
}

static colld_status greet(colld_client *client)
{
    Colld__Client__Hello hello = COLLD__CLIENT__HELLO__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    hello.protocol = CLIENT_PROTOCOL;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_HELLO;
    request.hello = &hello;
    client_send(client, &request, NULL);
    int fds[REPLY_FDS_MAX];
    Reply *reply = client_read_reply(client, fds, WELCOME_TIMEOUT_MS);
    if (!reply) {
        client_fail(client, "does not answer");
        return error_set(COLLD_ERR_UNAVAILABLE, "%s", client->cause.chars);
    }
    colld_status status = accept_welcome(client, reply, fds[0]);
    reply_free(reply, fds);
    return status;
}

colld_status colld_connect(const char *socket_path, colld_client **client)
{
    if (!client)
        return error_set(COLLD_ERR_INVALID, "colld_connect: `client` is NULL");
    *client = NULL;
    colld_client *made = calloc(1, sizeof(*made));
    if (!made)
        return error_set(COLLD_ERR_LIMIT, "out of memory");
    made->references = 1;
    made->generation = process_generation();
    pthread_mutex_init(&made->sending, NULL);
    pthread_mutex_init(&made->reading, NULL);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->helpers.work, NULL);
    pthread_cond_init(&made->helpers.callbacks_due, NULL);
    TAILQ_INIT(&made->questions);
    TAILQ_INIT(&made->groups);
    TAILQ_INIT(&made->helpers.due);

    struct text why;
    colld_status status = COLLD_ERR_UNAVAILABLE;
    made->fd = socket_connect(socket_path, made->socket, &why);
    if (made->fd >= 0)
        status = greet(made);
    else if (errno == EACCES || errno == EPERM)
        status = error_set(COLLD_ERR_DENIED, "%s", why.chars);
    else
        status = error_set(errno == ENAMETOOLONG ? COLLD_ERR_INVALID : status, "%s", why.chars);
    if (status)
        client_release(made);
    else
        *client = made;
    return status;
}

/* A reference to any of its groups, or to one that has yet to be interrupted. */
static colld_group *next_group(colld_client *client, bool uninterrupted)
{
    pthread_mutex_lock(&client->lock);
    client->closing = true;
    colld_group *group = TAILQ_FIRST(&client->groups);
    while (group && uninterrupted && group->interrupted)
        group = TAILQ_NEXT(group, node);
    if (group)
        group_hold(group)->interrupted = true;
    pthread_mutex_unlock(&client->lock);
    return group;
}

void colld_disconnect(colld_client *client)
{
    if (!client || client->generation != process_generation())
        return;
    /* All first, since a callback that one group waits for may itself be waiting in another. */
    for (colld_group *group; (group = next_group(client, true)); group_release(group))
        group_interrupt(group, "it disconnected with calls in flight");
    for (colld_group *group; (group = next_group(client, false)); group_release(group))
        group_close(group);
    cuda_disconnect(client);
    client_fail(client, "was disconnected from by this process");
    helpers_stop(client);
    client_release(client);
}

const char *colld_daemon_address(const colld_client *client)
{
    return client ? client->address : "";
}
