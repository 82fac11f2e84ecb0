#include <stdlib.h>
#include <unistd.h>

#include "proto/rpc/rpc.h"
#include "proto/support/socket_path.h"
#include "proto/version.h"
#include "tools/collctl/collctl.h"

#define TIMEOUT_MS 10000

struct exchange {
    struct rpc *rpc;
    const char *socket;
    ProtobufCMessage *reply;
};

static ProtobufCMessage *duplicate(const ProtobufCMessage *message)
{
    uint8_t *packed = malloc(protobuf_c_message_get_packed_size(message) + 1);
    if (!packed)
        return NULL;
    size_t bytes = protobuf_c_message_pack(message, packed);
    ProtobufCMessage *copy = protobuf_c_message_unpack(message->descriptor, NULL, bytes, packed);
    free(packed);
    return copy;
}

static void on_done(void *user, const struct rpc_result *result)
{
    struct exchange *exchange = user;
    if (result->reply)
        exchange->reply = duplicate(result->reply);
    else if (result->code == RPC_UNAVAILABLE || result->code == RPC_DEADLINE_EXCEEDED)
        complain(0, "the daemon at %s does not answer: %s", exchange->socket, result->error);
    else
        complain(0, "%s", result->error);
    rpc_close(exchange->rpc);
}

void *control_call(const struct globals *globals, const char *method, const void *request,
                   const ProtobufCMessageDescriptor *reply)
{
    char socket[SOCKET_PATH_MAX];
    struct text address;
    struct text path;
    int fd = socket_connect(globals->socket, socket, &address);
    if (fd < 0) {
        complain(0, "%s", address.chars);
        return NULL;
    }
    close(fd);
    text_set(&address, "unix:%s" CONTROL_SOCKET_SUFFIX, socket);
    text_set(&path, "/colld.v1.Control/%s", method);

    uv_loop_t loop;
    uv_loop_init(&loop);
    struct exchange exchange = {rpc_open(&loop), socket, NULL};
    rpc_call(exchange.rpc, &(struct rpc_request){address.chars, path.chars, request, reply,
                                                 TIMEOUT_MS, on_done, &exchange});
    uv_run(&loop, UV_RUN_DEFAULT);
    rpc_free(exchange.rpc);
    uv_loop_close(&loop);
    return exchange.reply;
}

void control_free(void *reply)
{
    protobuf_c_message_free_unpacked(reply, NULL);
}
