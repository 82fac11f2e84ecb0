/* The core does not tell who is calling. So each connection gets a server of its own, which
 * remembers the uid or the addresses. */
#include "proto/rpc/server.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* What one connection of a local user may make the core hold. */
#define USER_STREAMS_MAX 1024
#define USER_MEMORY_MAX (128U << 20)

void rpc_server_release(struct rpc_server *server)
{
    if (--server->references)
        return;
    grpc_server_destroy(server->core);
    free(server);
}

/* Daemons send large rosters, and have a call open for each rank that is joining. */
static grpc_server *core_new(bool for_daemon)
{
    grpc_resource_quota *quota = for_daemon ? NULL : grpc_resource_quota_create("connection");
    grpc_arg arguments[] = {
        rpc_integer_argument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000),
        rpc_integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH,
                             for_daemon ? RPC_MESSAGE_MAX : RPC_USER_MESSAGE_MAX),
        rpc_integer_argument(GRPC_ARG_MAX_CONCURRENT_STREAMS, USER_STREAMS_MAX),
        {.type = GRPC_ARG_POINTER,
         .key = GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
    };
    if (quota)
        grpc_resource_quota_resize(quota, USER_MEMORY_MAX);
    grpc_server *core = grpc_server_create(&(grpc_channel_args){quota ? 4 : 2, arguments}, NULL);
    if (quota)
        grpc_resource_quota_unref(quota);
    return core;
}

static void on_shut(void *owner, bool ok)
{
    (void)ok;
    rpc_server_release(owner);
}

static void on_watch_closed(uv_handle_t *watch)
{
    rpc_server_release(watch->data);
}

static void server_close(struct rpc_server *server)
{
    struct rpc *rpc = server->rpc;
    server->closing = true;
    LIST_REMOVE(server, node);
    uv_close((uv_handle_t *)&server->watch, on_watch_closed);
    close(server->watched);
    if (server->closed)
        server->closed(server->user);
    grpc_server_shutdown_and_notify(server->core, rpc->queue,
                                    rpc_arm(rpc, &server->shut, on_shut, server));
    grpc_server_cancel_all_calls(server->core);
}

void rpc_close_servers(struct rpc *rpc)
{
    while (!LIST_EMPTY(&rpc->servers))
        server_close(LIST_FIRST(&rpc->servers));
}

static void on_disconnect(uv_poll_t *watch, int status, int events)
{
    (void)status;
    (void)events;
    server_close(watch->data);
}

/* Takes `fd` over. NULL if there are no descriptors left. */
static struct rpc_server *serve(struct rpc *rpc, int fd, struct rpc_service service,
                                bool for_daemon)
{
    int watched = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (watched < 0) {
        close(fd);
        return NULL;
    }
    struct rpc_server *server = rpc_allocate(sizeof(*server));
    *server = (struct rpc_server){.rpc = rpc,
                                  .core = core_new(for_daemon),
                                  .service = service,
                                  .caller.uid = (uid_t)-1,
                                  .watched = watched,
                                  .references = 2};
    STAILQ_INIT(&server->waiting);
    uv_poll_init(rpc->loop, &server->watch, watched);
    server->watch.data = server;
    uv_poll_start(&server->watch, UV_DISCONNECT, on_disconnect);
    grpc_server_register_completion_queue(server->core, rpc->queue, NULL);
    grpc_server_start(server->core);
    LIST_INSERT_HEAD(&rpc->servers, server, node);
    rpc_await_call(server);
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(server->core, fd, credentials);
    grpc_server_credentials_release(credentials);
    return server;
}

void rpc_serve_connection(struct rpc *rpc, int fd, struct ucred caller, struct rpc_service service,
                          void (*closed)(void *user), void *user)
{
    struct rpc_server *server = serve(rpc, fd, service, false);
    if (!server) {
        closed(user);
        return;
    }
    server->caller = caller;
    server->closed = closed;
    server->user = user;
}

/* Returns the server, and the other end of its connection. */
static struct rpc_server *serve_pair(struct rpc *rpc, struct rpc_service service, int *other)
{
    int ends[2];
    if (rpc->closing || !rpc_socket_pair(ends))
        return NULL;
    struct rpc_server *server = serve(rpc, ends[0], service, true);
    if (server)
        *other = ends[1];
    else
        close(ends[1]);
    return server;
}

int rpc_serve_relayed(struct rpc *rpc, int socket, struct rpc_service service)
{
    int fd;
    struct rpc_server *server = serve_pair(rpc, service, &fd);
    if (!server)
        return -1;
    struct rpc_route *route = &server->route;
    getsockname(socket, (struct sockaddr *)&route->local, &(socklen_t){sizeof(route->local)});
    getpeername(socket, (struct sockaddr *)&route->remote, &(socklen_t){sizeof(route->remote)});
    return fd;
}

void rpc_adopt_connection(struct rpc *rpc, int fd)
{
    fcntl(fd, F_SETFL, O_NONBLOCK);
    grpc_arg limit = rpc_integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MESSAGE_MAX);
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    rpc->self =
        grpc_channel_create_from_fd("self", fd, credentials, &(grpc_channel_args){1, &limit});
    grpc_channel_credentials_release(credentials);
}

bool rpc_serve_self(struct rpc *rpc, struct rpc_service service)
{
    int fd;
    if (!serve_pair(rpc, service, &fd))
        return false;
    rpc_adopt_connection(rpc, fd);
    return true;
}
