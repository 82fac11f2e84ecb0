#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/control.pb-c.h"
#include "proto/rpc/log.h"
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
    uint8_t *packed = xmalloc(protobuf_c_message_get_packed_size(message));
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
        complain(0, "the daemon at %s does not answer: %s%s", exchange->socket, result->error,
                 strcmp(exchange->socket, SYSTEM_SOCKET) == 0
                     ? "; check `systemctl status colld` and `journalctl -u colld`"
                     : "");
    else
        complain(0, "%s", result->error);
    rpc_close(exchange->rpc);
}

static const ProtobufCMethodDescriptor *method_named(const char *name)
{
    return protobuf_c_service_descriptor_get_method_by_name(&colld__v1__control__descriptor, name);
}

/* gRPC would read a path as a URI, or as a list of them, so it gets a connection. */
static int connect_to_control(const char *wanted, char socket[SOCKET_PATH_MAX], struct text *why)
{
    int fd = socket_connect(wanted, socket, why);
    if (fd < 0)
        return fd;
    close(fd);
    struct text control;
    text_set(&control, "%s" CONTROL_SOCKET_SUFFIX, socket);
    return socket_connect(control.chars, (char[SOCKET_PATH_MAX]){0}, why);
}

void *control_call(const struct globals *globals, const char *method, const void *request)
{
    char socket[SOCKET_PATH_MAX];
    struct text why;
    struct text path;
    int fd = connect_to_control(globals->socket, socket, &why);
    if (fd < 0) {
        complain(0, "%s", why.chars);
        return NULL;
    }
    text_set(&path, "/colld.v1.Control/%s", method);

    uv_loop_t loop;
    uv_loop_init(&loop);
    rpc_log_errors_only();
    struct exchange exchange = {rpc_open(&loop), socket, NULL};
    rpc_adopt_connection(exchange.rpc, fd);
    rpc_call(exchange.rpc,
             &(struct rpc_request){"", path.chars, request, method_named(method)->output,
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

/* Returns the exit status, or -1 to go on. A request's one switch is --all. */
static int fill_request(ProtobufCMessage *request, int argc, char **argv, const struct query *query)
{
    const ProtobufCFieldDescriptor *field = request->descriptor->fields;
    unsigned left = request->descriptor->n_fields;
    bool has_switch = left && field->type == PROTOBUF_C_TYPE_BOOL;
    const struct option options[] = {{"help", .val = 'h'}, {has_switch ? "all" : NULL}, {0}};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option)
            return option == 'h' ? printf("Usage: collctl %s\n", query->usage) < 0 : EXIT_USAGE;
        *(protobuf_c_boolean *)((char *)request + field->offset) = true;
    }
    if (query->needs_group && optind == argc)
        return complain(EXIT_USAGE, "%s needs a group; `collctl groups` lists them", *argv);
    for (; optind < argc; optind++, field++, left--) {
        if (!left || field->type != PROTOBUF_C_TYPE_STRING)
            return complain(EXIT_USAGE, "%s does not take \"%s\"; see `collctl %s --help`", *argv,
                            argv[optind], *argv);
        *(char **)((char *)request + field->offset) = argv[optind];
    }
    return -1;
}

int query_run(const struct globals *globals, int argc, char **argv, const struct query *query)
{
    const ProtobufCMessageDescriptor *type = method_named(query->method)->input;
    ProtobufCMessage *request = xmalloc(type->sizeof_message);
    protobuf_c_message_init(type, request);
    int status = fill_request(request, argc, argv, query);
    void *reply = status < 0 ? control_call(globals, query->method, request) : NULL;
    free(request);
    if (!reply)
        return status < 0 ? EXIT_FAILURE : status;
    (globals->json ? json_print_message : query->print)(reply);
    control_free(reply);
    return fflush(stdout) ? complain(EXIT_FAILURE, "cannot write the output") : EXIT_SUCCESS;
}
