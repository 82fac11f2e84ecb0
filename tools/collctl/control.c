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
#include "tools/collctl/embedded.h"

#define TIMEOUT_MS 10000
#define CLUSTER_TIMEOUT_MS 30000

struct exchange {
    struct rpc *rpc;
    const char *socket;
    struct control_failure *failure;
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
    struct text *why = &exchange->failure->why;
    exchange->failure->code = result->code;
    if (result->reply)
        exchange->reply = duplicate(result->reply);
    else if (result->code == RPC_UNAVAILABLE || result->code == RPC_DEADLINE_EXCEEDED)
        text_set(why, "the daemon at %s does not answer: %s%s", exchange->socket, result->error,
                 strcmp(exchange->socket, SYSTEM_SOCKET) == 0
                     ? "; check `systemctl status colld` and `journalctl -u colld`"
                     : "");
    else if (result->code == RPC_UNIMPLEMENTED)
        text_set(why, "the daemon at %s is of an older release, which cannot do this",
                 exchange->socket);
    else
        text_set(why, "%s", result->error);
    rpc_close(exchange->rpc);
}

/* gRPC would read a path as a URI, or as a list of them, so it gets a connection. */
static int connect_to_control(const char *wanted, char socket[SOCKET_PATH_MAX], struct text *why)
{
    int fd = connect_to_inspect(wanted, socket, why);
    if (fd < 0)
        return fd;
    close(fd);
    struct text control;
    text_set(&control, "%s" CONTROL_SOCKET_SUFFIX, socket);
    return socket_connect(control.chars, (char[SOCKET_PATH_MAX]){0}, why);
}

static void *try_call(const struct globals *globals, const ProtobufCServiceDescriptor *service,
                      const char *method, const void *request, int64_t timeout_ms,
                      struct control_failure *failure)
{
    char socket[SOCKET_PATH_MAX];
    struct text path;
    failure->code = RPC_UNAVAILABLE;
    int fd = connect_to_control(globals->socket, socket, &failure->why);
    if (fd < 0)
        return NULL;
    text_set(&path, "/%s/%s", service->name, method);

    uv_loop_t loop;
    uv_loop_init(&loop);
    rpc_log_errors_only();
    struct exchange exchange = {rpc_open(&loop), socket, failure};
    rpc_adopt_connection(exchange.rpc, fd);
    rpc_call(exchange.rpc,
             &(struct rpc_request){
                 "", path.chars, request,
                 protobuf_c_service_descriptor_get_method_by_name(service, method)->output,
                 timeout_ms, on_done, &exchange});
    uv_run(&loop, UV_RUN_DEFAULT);
    rpc_free(exchange.rpc);
    uv_loop_close(&loop);
    return exchange.reply;
}

void *control_try(const struct globals *globals, const char *method, const void *request,
                  int64_t timeout_ms, struct control_failure *failure)
{
    return try_call(globals, &colld__v1__control__descriptor, method, request, timeout_ms, failure);
}

static void *call(const struct globals *globals, const ProtobufCServiceDescriptor *service,
                  const char *method, const void *request, int64_t timeout_ms)
{
    struct control_failure failure;
    void *reply = try_call(globals, service, method, request, timeout_ms, &failure);
    if (!reply)
        complain(0, "%s", failure.why.chars);
    return reply;
}

void *control_call(const struct globals *globals, const char *method, const void *request)
{
    return call(globals, &colld__v1__control__descriptor, method, request, TIMEOUT_MS);
}

void *control_call_within(const struct globals *globals, const char *method, const void *request,
                          int64_t timeout_ms)
{
    return call(globals, &colld__v1__control__descriptor, method, request, timeout_ms);
}

void *cluster_call(const struct globals *globals, const char *method, const void *request)
{
    return call(globals, &colld__v1__cluster__descriptor, method, request, CLUSTER_TIMEOUT_MS);
}

void control_free(void *reply)
{
    if (reply)
        protobuf_c_message_free_unpacked(reply, NULL);
}

size_t count_silent_hosts(const Colld__V1__ClusterReply *reply)
{
    size_t silent = 0;
    for (size_t i = 0; i < reply->n_hosts; i++)
        silent += *reply->hosts[i]->error != '\0';
    return silent;
}

void warn_of_silent_hosts(const Colld__V1__ClusterReply *reply)
{
    fflush(stdout);
    for (size_t i = 0; i < reply->n_hosts; i++)
        if (*reply->hosts[i]->error)
            complain(0, "%s is left out: %s", reply->hosts[i]->address, reply->hosts[i]->error);
}

/* Returns the exit status, or -1 to go on. A request's one switch is --all. */
static int fill_request(ProtobufCMessage *request, struct host_list *hosts, int argc, char **argv,
                        const struct query *query)
{
    const ProtobufCFieldDescriptor *field = request->descriptor->fields;
    unsigned left = request->descriptor->n_fields;
    struct option options[4] = {{"help", .val = 'h'}};
    size_t count = 1;
    if (left && field->type == PROTOBUF_C_TYPE_BOOL)
        options[count++] = (struct option){"all", .val = 'a'};
    if (query->print_cluster)
        options[count] = (struct option){"hosts", required_argument, .val = 'H'};
    const char *letters = query->print_cluster ? "hH:" : "h";
    for (int option; (option = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if (option == 'h')
            return printf("Usage: collctl %s\n", query->usage) < 0;
        if (option == 'a')
            *(protobuf_c_boolean *)((char *)request + field->offset) = true;
        else if (option != 'H' || !host_list_add(hosts, optarg))
            return EXIT_USAGE;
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

static int ask_this_host(const struct globals *globals, const struct query *query,
                         const ProtobufCMessage *request)
{
    void *reply = control_call(globals, query->method, request);
    if (!reply)
        return EXIT_FAILURE;
    (globals->json ? json_print_message : query->print)(reply);
    control_free(reply);
    return EXIT_SUCCESS;
}

static int ask_hosts(const struct globals *globals, const struct query *query,
                     const ProtobufCMessage *local, const struct host_list *hosts)
{
    Colld__V1__ClusterRequest request = COLLD__V1__CLUSTER_REQUEST__INIT;
    request.hosts = hosts->names;
    request.n_hosts = hosts->count;
    if (local->descriptor == &colld__v1__why_request__descriptor)
        request.group = ((const Colld__V1__WhyRequest *)local)->group;
    if (local->descriptor == &colld__v1__groups_request__descriptor)
        request.gone = ((const Colld__V1__GroupsRequest *)local)->gone;
    Colld__V1__ClusterReply *reply = cluster_call(globals, query->method, &request);
    if (!reply)
        return EXIT_FAILURE;
    if (globals->json)
        json_print_message(reply);
    else
        query->print_cluster(reply);
    int status = count_silent_hosts(reply) ? EXIT_FAILURE : EXIT_SUCCESS;
    control_free(reply);
    return status;
}

int query_run(const struct globals *globals, int argc, char **argv, const struct query *query)
{
    const ProtobufCMessageDescriptor *type = protobuf_c_service_descriptor_get_method_by_name(
                                                 &colld__v1__control__descriptor, query->method)
                                                 ->input;
    ProtobufCMessage *request = xmalloc(type->sizeof_message);
    struct host_list hosts = {0};
    protobuf_c_message_init(type, request);
    int status = fill_request(request, &hosts, argc, argv, query);
    if (status < 0)
        status = hosts.count ? ask_hosts(globals, query, request, &hosts)
                             : ask_this_host(globals, query, request);
    host_list_fini(&hosts);
    free(request);
    return fflush(stdout) ? complain(EXIT_FAILURE, "cannot write the output") : status;
}
