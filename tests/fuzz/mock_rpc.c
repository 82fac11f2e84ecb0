#include "tests/fuzz/mock_rpc.h"

#include <netinet/in.h>
#include <string.h>

#include "daemon/base/list.h"
#include "daemon/base/util.h"
#include "proto/rpc/rpc.h"

/* Both ends of a call. It lasts until the handler has answered and the caller has heard. */
struct exchange {
    struct list node;
    const struct rpc_method *method; /* NULL if another daemon is called */
    ProtobufCMessage *request;
    bool handled, answered, given_up, heard;
    void (*cancelled)(void *user);
    void *cancelled_user;

    struct rpc_request caller; /* `done` is NULL if another daemon calls */
    enum rpc_code code;
    ProtobufCMessage *reply;
};

static struct rpc_service served;
static struct list exchanges = {&exchanges, &exchanges};

#define WRAP(name) mock_##name __asm__("__wrap_" #name)
__typeof__(rpc_serve_self) WRAP(rpc_serve_self);
__typeof__(rpc_call) WRAP(rpc_call);
__typeof__(rpc_cancel) WRAP(rpc_cancel);
__typeof__(rpc_reply) WRAP(rpc_reply);
__typeof__(rpc_refuse) WRAP(rpc_refuse);
__typeof__(rpc_on_cancel) WRAP(rpc_on_cancel);
__typeof__(rpc_caller_route) WRAP(rpc_caller_route);

static ProtobufCMessage *repack(const ProtobufCMessage *message)
{
    uint8_t *packed = xmalloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t bytes = protobuf_c_message_pack(message, packed);
    ProtobufCMessage *copy = protobuf_c_message_unpack(message->descriptor, NULL, bytes, packed);
    free(packed);
    REQUIRE(copy);
    return copy;
}

static struct exchange *exchange_new(void)
{
    struct exchange *exchange = xcalloc(1, sizeof(*exchange));
    list_push(&exchanges, &exchange->node);
    return exchange;
}

bool mock_rpc_serve_self(struct rpc *rpc, struct rpc_service service)
{
    (void)rpc;
    served = service;
    return true;
}

unsigned mock_rpc_method(const char *path)
{
    unsigned index = 0;
    while (served.methods[index].path && strcmp(served.methods[index].path, path) != 0)
        index++;
    return index;
}

struct rpc_outgoing *mock_rpc_call(struct rpc *rpc, const struct rpc_request *request)
{
    (void)rpc;
    struct exchange *exchange = exchange_new();
    exchange->caller = *request;
    exchange->request = repack(request->message);
    if (!*request->address)
        exchange->method = &served.methods[mock_rpc_method(request->path)];
    return (struct rpc_outgoing *)exchange;
}

void mock_rpc_cancel(struct rpc_outgoing *call)
{
    ((struct exchange *)call)->given_up = true;
}

void mock_rpc_refuse(struct rpc_incoming *call, enum rpc_code code, const char *message)
{
    struct exchange *exchange = (struct exchange *)call;
    REQUIRE(!exchange->answered && message);
    exchange->answered = true;
    exchange->code = code;
}

void mock_rpc_reply(struct rpc_incoming *call, const void *reply)
{
    mock_rpc_refuse(call, RPC_OK, "");
    ((struct exchange *)call)->reply = repack(reply);
}

void mock_rpc_on_cancel(struct rpc_incoming *call, void (*cancelled)(void *user), void *user)
{
    ((struct exchange *)call)->cancelled = cancelled;
    ((struct exchange *)call)->cancelled_user = user;
}

static void set_address(struct sockaddr_storage *address, uint8_t last_byte)
{
    struct sockaddr_in example = {.sin_family = AF_INET,
                                  .sin_addr.s_addr = htonl(0xc0000200 | last_byte)};
    memcpy(address, &example, sizeof(example));
}

const struct rpc_route *mock_rpc_caller_route(const struct rpc_incoming *call)
{
    static const struct rpc_route from_self;
    static struct rpc_route from_afar;
    set_address(&from_afar.local, 1);
    set_address(&from_afar.remote, 2);
    return ((const struct exchange *)call)->caller.done ? &from_self : &from_afar;
}

void mock_rpc_serve(unsigned method, struct bytes request)
{
    unsigned count = mock_rpc_method("");
    REQUIRE(count);
    const struct rpc_method *chosen = &served.methods[method % count];
    ProtobufCMessage *message =
        protobuf_c_message_unpack(chosen->request, NULL, request.size, request.data);
    if (!message)
        return;
    struct exchange *exchange = exchange_new();
    exchange->method = chosen;
    exchange->request = message;
}

static struct exchange *oldest_unanswered(void)
{
    list_each (node, &exchanges) {
        struct exchange *exchange = container_of(node, struct exchange, node);
        if (!exchange->method && !exchange->answered)
            return exchange;
    }
    return NULL;
}

void *mock_rpc_pending_request(void)
{
    struct exchange *exchange = oldest_unanswered();
    REQUIRE(exchange);
    return exchange->request;
}

bool mock_rpc_answer(const struct bytes *reply)
{
    struct exchange *exchange = oldest_unanswered();
    if (!exchange)
        return false;
    if (reply)
        exchange->reply =
            protobuf_c_message_unpack(exchange->caller.reply, NULL, reply->size, reply->data);
    exchange->code = exchange->reply ? RPC_OK : reply ? RPC_INTERNAL : RPC_UNAVAILABLE;
    return exchange->answered = true;
}

bool mock_rpc_give_up(void)
{
    list_each (node, &exchanges) {
        struct exchange *exchange = container_of(node, struct exchange, node);
        if (!exchange->caller.done && !exchange->given_up)
            return exchange->given_up = true;
    }
    return false;
}

static void tell_caller(struct exchange *exchange)
{
    struct rpc_result result = {exchange->code, "the mock says so", exchange->reply};
    if (!exchange->answered)
        result.code = RPC_CANCELLED;
    exchange->heard = true;
    if (exchange->caller.done)
        exchange->caller.done(exchange->caller.user, &result);
    if (!exchange->answered && exchange->cancelled)
        exchange->cancelled(exchange->cancelled_user);
}

static bool advance(struct exchange *exchange)
{
    if (exchange->method && !exchange->handled) {
        exchange->handled = true;
        exchange->method->handle(served.context, (struct rpc_incoming *)exchange,
                                 exchange->request);
    } else if (!exchange->heard && (exchange->answered || exchange->given_up)) {
        tell_caller(exchange);
    } else if (exchange->heard && (exchange->answered || !exchange->method)) {
        protobuf_c_message_free_unpacked(exchange->request, NULL);
        protobuf_c_message_free_unpacked(exchange->reply, NULL);
        list_remove(&exchange->node);
        free(exchange);
    } else {
        return false;
    }
    return true;
}

bool mock_rpc_run(void)
{
    bool busy = false;
    list_each (node, &exchanges)
        busy |= advance(container_of(node, struct exchange, node));
    return busy;
}

bool mock_rpc_is_idle(void)
{
    return list_empty(&exchanges);
}
