/* A call that this process serves. */
#include <stdlib.h>

#include "proto/rpc/server.h"
#include "proto/support/text.h"

/* A local user's further calls wait their turn, since each may make a large answer. */
#define USER_HANDLING_MAX 4

struct rpc_incoming {
    struct rpc_server *server;
    STAILQ_ENTRY(rpc_incoming) node;
    bool handled;
    grpc_call *core;
    grpc_call_details details;
    grpc_metadata_array metadata;
    const struct rpc_method *method;
    ProtobufCMessage *request; /* of a unary call */
    unsigned references;       /* one for the answer, one for `closed`, and one while it reads */
    struct rpc_tag step, reading, closed;
    int was_cancelled;
    bool ended;
    void (*cancelled)(void *user);
    void *user;

    grpc_byte_buffer *in, *out;
    const struct rpc_stream_hooks *hooks;
    bool began, writing, answered;
    enum rpc_code code;
    grpc_slice message;
};

static void call_release(struct rpc_incoming *call)
{
    if (--call->references)
        return;
    if (call->core)
        grpc_call_unref(call->core);
    grpc_call_details_destroy(&call->details);
    grpc_metadata_array_destroy(&call->metadata);
    rpc_server_release(call->server);
    free(call);
}

static void drop_output(struct rpc_incoming *call)
{
    if (call->out)
        grpc_byte_buffer_destroy(call->out);
    call->out = NULL;
}

/* Sends whatever is due: the headers, `out`, and the status. */
static void send_batch(struct rpc_incoming *call, void (*done)(void *owner, bool ok))
{
    grpc_op ops[3];
    size_t count = 0;
    if (!call->began)
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
    if (call->out)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->out};
    if (call->answered)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {.status = (grpc_status_code)call->code,
                                                       .status_details = &call->message}};
    call->began = true;
    rpc_start_batch(call->core, ops, count, rpc_arm(call->server->rpc, &call->step, done, call));
}

static void handle_waiting(struct rpc_server *server)
{
    bool is_user = server->caller.uid != (uid_t)-1;
    while (!STAILQ_EMPTY(&server->waiting) && (!is_user || server->handling < USER_HANDLING_MAX)) {
        struct rpc_incoming *call = STAILQ_FIRST(&server->waiting);
        STAILQ_REMOVE_HEAD(&server->waiting, node);
        call->handled = true;
        server->handling++;
        if (call->ended || server->closing)
            rpc_refuse(call, RPC_UNAVAILABLE, "the server is stopping");
        else if (!call->request)
            rpc_refuse(call, RPC_INVALID_ARGUMENT, "the request is missing or malformed");
        else
            call->method->handle(server->service.context, call, call->request);
    }
}

static void on_answered(void *owner, bool ok)
{
    (void)ok;
    struct rpc_incoming *call = owner;
    drop_output(call);
    grpc_slice_unref(call->message);
    if (call->request)
        protobuf_c_message_free_unpacked(call->request, NULL);
    call->server->handling -= call->handled;
    handle_waiting(call->server);
    call->server->rpc->holds--;
    call_release(call);
}

void rpc_finish(struct rpc_incoming *call, enum rpc_code code, const char *message)
{
    call->answered = true;
    call->cancelled = NULL;
    call->code = code;
    call->message = grpc_slice_from_copied_string(text_cleaned(message).chars);
    if (!call->writing)
        send_batch(call, on_answered);
}

void rpc_reply(struct rpc_incoming *call, const void *reply)
{
    call->out = rpc_pack(reply);
    rpc_finish(call, RPC_OK, "");
}

void rpc_refuse(struct rpc_incoming *call, enum rpc_code code, const char *message)
{
    rpc_finish(call, code, message);
}

void rpc_on_cancel(struct rpc_incoming *call, void (*cancelled)(void *user), void *user)
{
    call->cancelled = cancelled;
    call->user = user;
}

uid_t rpc_caller_uid(const struct rpc_incoming *call)
{
    return call->server->caller.uid;
}

pid_t rpc_caller_pid(const struct rpc_incoming *call)
{
    return call->server->caller.pid;
}

const struct rpc_route *rpc_caller_route(const struct rpc_incoming *call)
{
    return &call->server->route;
}

static void start_reading(struct rpc_incoming *call, void (*done)(void *owner, bool ok))
{
    grpc_op read = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->in};
    call->references++;
    rpc_start_batch(call->core, &read, 1, rpc_arm(call->server->rpc, &call->reading, done, call));
}

static ProtobufCMessage *take_input(struct rpc_incoming *call)
{
    ProtobufCMessage *message = rpc_unpack(call->in, call->method->request);
    call->in = NULL;
    return message;
}

/* ---- Streams ---- */

static void give_up(struct rpc_incoming *call, enum rpc_code code, const char *message)
{
    if (call->answered)
        return;
    rpc_finish(call, code, message);
    call->hooks->broken(call->user, call->server->rpc->closing);
}

static void on_read(void *owner, bool ok)
{
    struct rpc_incoming *call = owner;
    bool came = call->in;
    ProtobufCMessage *message = take_input(call);
    if (!ok || call->server->closing)
        give_up(call, RPC_UNAVAILABLE, "the connection is closing");
    else if (came && !message)
        give_up(call, RPC_INVALID_ARGUMENT, "a request is malformed");
    else if (!call->answered)
        call->hooks->received(call->user, message);
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
    call_release(call);
}

static void on_written(void *owner, bool ok)
{
    struct rpc_incoming *call = owner;
    call->writing = false;
    drop_output(call);
    if (call->answered)
        send_batch(call, on_answered);
    else if (!ok)
        give_up(call, RPC_UNAVAILABLE, "the connection is closing");
    else
        call->hooks->sent(call->user);
}

void rpc_stream(struct rpc_incoming *call, const struct rpc_stream_hooks *hooks, void *user)
{
    call->hooks = hooks;
    call->user = user;
}

void rpc_read(struct rpc_incoming *call)
{
    start_reading(call, on_read);
}

void rpc_write(struct rpc_incoming *call, const void *message)
{
    call->writing = true;
    call->out = rpc_pack(message);
    send_batch(call, on_written);
}

bool rpc_can_write(const struct rpc_incoming *call)
{
    return !call->writing;
}

/* ---- Arrival ---- */

static void on_closed(void *owner, bool ok)
{
    (void)ok;
    struct rpc_incoming *call = owner;
    call->ended = true;
    if (call->hooks)
        give_up(call, RPC_CANCELLED, "");
    else if (call->cancelled)
        call->cancelled(call->user);
    call_release(call);
}

static void on_request(void *owner, bool ok)
{
    (void)ok;
    struct rpc_incoming *call = owner;
    call->request = take_input(call);
    STAILQ_INSERT_TAIL(&call->server->waiting, call, node);
    handle_waiting(call->server);
    call_release(call);
}

static void on_call(void *owner, bool ok)
{
    struct rpc_incoming *call = owner;
    struct rpc_server *server = call->server;
    if (!ok) {
        call_release(call);
        return;
    }
    if (!server->closing)
        rpc_await_call(server);
    server->rpc->holds++;
    call->references++;
    grpc_op close = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server.cancelled = &call->was_cancelled};
    rpc_start_batch(call->core, &close, 1, rpc_arm(server->rpc, &call->closed, on_closed, call));

    call->method = server->service.methods;
    while (call->method->path && grpc_slice_str_cmp(call->details.method, call->method->path) != 0)
        call->method++;
    if (!call->method->path)
        rpc_refuse(call, RPC_UNIMPLEMENTED, "no such method");
    else if (call->method->handle)
        start_reading(call, on_request);
    else if (server->closing)
        rpc_refuse(call, RPC_UNAVAILABLE, "the server is stopping");
    else
        call->method->open(server->service.context, call);
}

void rpc_await_call(struct rpc_server *server)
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
