/* The core does not tell who is calling. So each connection gets a server of its own, which
 * remembers the uid or the addresses. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/rpc/runtime.h"

struct rpc_server {
    LIST_ENTRY(rpc_server) node;
    struct rpc *rpc;
    grpc_server *core;
    struct rpc_service service;
    uid_t uid;
    struct rpc_route route;
    int watched; /* a duplicate of the one connection */
    uv_poll_t watch;
    bool closing;
    unsigned references; /* its calls, its watch, and one until it has shut down */
    struct rpc_tag shut;
};

struct rpc_incoming {
    struct rpc_server *server;
    grpc_call *core;
    grpc_call_details details;
    grpc_metadata_array metadata;
    const struct rpc_method *method;
    grpc_byte_buffer *buffer;
    ProtobufCMessage *request;
    struct rpc_tag step, closed;
    unsigned references; /* one for the answer, and one for `closed` */
    int was_cancelled;
    bool ended;
    void (*cancelled)(void *user);
    void *user;
};

static void server_release(struct rpc_server *server)
{
    if (--server->references)
        return;
    grpc_server_destroy(server->core);
    free(server);
}

static void call_release(struct rpc_incoming *call)
{
    if (--call->references)
        return;
    if (call->core)
        grpc_call_unref(call->core);
    grpc_call_details_destroy(&call->details);
    grpc_metadata_array_destroy(&call->metadata);
    server_release(call->server);
    free(call);
}

static void on_answered(void *owner, bool ok)
{
    (void)ok;
    struct rpc_incoming *call = owner;
    if (call->buffer)
        grpc_byte_buffer_destroy(call->buffer);
    if (call->request)
        protobuf_c_message_free_unpacked(call->request, NULL);
    call->server->rpc->holds--;
    call_release(call);
}

static void answer(struct rpc_incoming *call, enum rpc_code code, const char *message,
                   const void *reply)
{
    grpc_slice details = grpc_slice_from_copied_string(message);
    call->cancelled = NULL;
    call->buffer = reply ? rpc_pack(reply) : NULL;
    grpc_op ops[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data.send_status_from_server = {.status = (grpc_status_code)code,
                                          .status_details = &details}},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->buffer},
    };
    rpc_start_batch(call->core, ops, reply ? 3 : 2,
                    rpc_arm(call->server->rpc, &call->step, on_answered, call));
    grpc_slice_unref(details);
}

void rpc_reply(struct rpc_incoming *call, const void *reply)
{
    answer(call, RPC_OK, "", reply);
}

void rpc_refuse(struct rpc_incoming *call, enum rpc_code code, const char *message)
{
    answer(call, code, message, NULL);
}

void rpc_on_cancel(struct rpc_incoming *call, void (*cancelled)(void *user), void *user)
{
    call->cancelled = cancelled;
    call->user = user;
}

uid_t rpc_caller_uid(const struct rpc_incoming *call)
{
    return call->server->uid;
}

const struct rpc_route *rpc_caller_route(const struct rpc_incoming *call)
{
    return &call->server->route;
}

static void on_closed(void *owner, bool ok)
{
    (void)ok;
    struct rpc_incoming *call = owner;
    call->ended = true;
    if (call->cancelled)
        call->cancelled(call->user);
    call_release(call);
}

static void on_request(void *owner, bool ok)
{
    (void)ok;
    struct rpc_incoming *call = owner;
    call->request = rpc_unpack(call->buffer, call->method->request);
    call->buffer = NULL;
    if (call->ended || call->server->closing)
        rpc_refuse(call, RPC_UNAVAILABLE, "the server is stopping");
    else if (!call->request)
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "the request is missing or malformed");
    else
        call->method->handle(call->server->service.context, call, call->request);
}

static void await_call(struct rpc_server *server);

static void on_call(void *owner, bool ok)
{
    struct rpc_incoming *call = owner;
    struct rpc_server *server = call->server;
    if (!ok) {
        call_release(call);
        return;
    }
    if (!server->closing)
        await_call(server);
    server->rpc->holds++;
    call->references++;
    grpc_op close = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server.cancelled = &call->was_cancelled};
    rpc_start_batch(call->core, &close, 1, rpc_arm(server->rpc, &call->closed, on_closed, call));

    call->method = server->service.methods;
    while (call->method->path && grpc_slice_str_cmp(call->details.method, call->method->path) != 0)
        call->method++;
    if (!call->method->path) {
        rpc_refuse(call, RPC_UNIMPLEMENTED, "no such method");
        return;
    }
    grpc_op read = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->buffer};
    rpc_start_batch(call->core, &read, 1, rpc_arm(server->rpc, &call->step, on_request, call));
}

static void await_call(struct rpc_server *server)
{
    struct rpc *rpc = server->rpc;
    struct rpc_incoming *call = rpc_allocate(sizeof(*call));
    call->server = server;
    call->references = 1;
    server->references++;
    grpc_call_details_init(&call->details);
    grpc_metadata_array_init(&call->metadata);
    grpc_server_request_call(server->core, &call->core, &call->details, &call->metadata, rpc->queue,
                             rpc->queue, rpc_arm(rpc, &call->step, on_call, call));
}

static struct rpc_server *server_new(struct rpc *rpc, struct rpc_service service)
{
    grpc_arg arguments[] = {
        rpc_integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MESSAGE_MAX),
        rpc_integer_argument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000),
    };
    struct rpc_server *server = rpc_allocate(sizeof(*server));
    *server =
        (struct rpc_server){.rpc = rpc, .service = service, .uid = (uid_t)-1, .references = 2};
    server->core = grpc_server_create(
        &(grpc_channel_args){sizeof(arguments) / sizeof(arguments[0]), arguments}, NULL);
    grpc_server_register_completion_queue(server->core, rpc->queue, NULL);
    return server;
}

static void on_shut(void *owner, bool ok)
{
    (void)ok;
    server_release(owner);
}

static void on_watch_closed(uv_handle_t *watch)
{
    server_release(watch->data);
}

static void server_close(struct rpc_server *server)
{
    struct rpc *rpc = server->rpc;
    server->closing = true;
    LIST_REMOVE(server, node);
    uv_close((uv_handle_t *)&server->watch, on_watch_closed);
    close(server->watched);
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
static struct rpc_server *serve(struct rpc *rpc, int fd, struct rpc_service service)
{
    int watched = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (watched < 0) {
        close(fd);
        return NULL;
    }
    struct rpc_server *server = server_new(rpc, service);
    server->watched = watched;
    uv_poll_init(rpc->loop, &server->watch, watched);
    server->watch.data = server;
    uv_poll_start(&server->watch, UV_DISCONNECT, on_disconnect);
    grpc_server_start(server->core);
    LIST_INSERT_HEAD(&rpc->servers, server, node);
    await_call(server);
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(server->core, fd, credentials);
    grpc_server_credentials_release(credentials);
    return server;
}

void rpc_serve_connection(struct rpc *rpc, int fd, struct rpc_service service)
{
    struct ucred caller;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof(caller)})) {
        close(fd);
        return;
    }
    struct rpc_server *server = serve(rpc, fd, service);
    if (server)
        server->uid = caller.uid;
}

int rpc_serve_relayed(struct rpc *rpc, int socket, struct rpc_service service)
{
    int ends[2];
    if (rpc->closing || !rpc_socket_pair(ends))
        return -1;
    struct rpc_server *server = serve(rpc, ends[0], service);
    if (!server) {
        close(ends[1]);
        return -1;
    }
    struct rpc_route *route = &server->route;
    getsockname(socket, (struct sockaddr *)&route->local, &(socklen_t){sizeof(route->local)});
    getpeername(socket, (struct sockaddr *)&route->remote, &(socklen_t){sizeof(route->remote)});
    return ends[1];
}

bool rpc_serve_self(struct rpc *rpc, struct rpc_service service)
{
    int ends[2];
    if (!rpc_socket_pair(ends))
        return false;
    rpc_serve_connection(rpc, ends[0], service);
    grpc_arg limit = rpc_integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MESSAGE_MAX);
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    rpc->self =
        grpc_channel_create_from_fd("self", ends[1], credentials, &(grpc_channel_args){1, &limit});
    grpc_channel_credentials_release(credentials);
    return true;
}
