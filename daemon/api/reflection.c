/* gRPC's server reflection. Its versions v1 and v1alpha have the same messages. */
#include <string.h>

#include "daemon/api/api.h"
#include "daemon/diagnosis/views.h"
#include "proto/catalog.pb-c.h"
#include "proto/support/text.h"
#include "standard/reflection.pb-c.h"

typedef Grpc__Reflection__V1__ServerReflectionRequest Request;
typedef Grpc__Reflection__V1__ServerReflectionResponse Response;
typedef Grpc__Reflection__V1__ServiceResponse Listed;

#define ASKS(what) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##what
#define TELLS(what) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##what

/* Unpacked for one request at a time, so that an idle stream holds nothing. */
struct catalog {
    struct arena *arena;
    Colld__Catalog__Files *packed;
    Colld__Catalog__File **files;
    size_t count;
};

static struct catalog catalog_open(struct arena *arena)
{
    ProtobufCBinaryData set = {reflection_descriptors_bytes, (uint8_t *)reflection_descriptors};
    struct catalog catalog = {arena,
                              message_unpack(arena, &colld__catalog__files__descriptor, set)};
    catalog.count = catalog.packed->n_files;
    catalog.files = arena_alloc(arena, catalog.count, sizeof(*catalog.files));
    for (size_t i = 0; i < catalog.count; i++)
        catalog.files[i] =
            message_unpack(arena, &colld__catalog__file__descriptor, catalog.packed->files[i]);
    return catalog;
}

/* Both return the catalog's count if there is no such file. */
static size_t find_file(const struct catalog *catalog, const char *name)
{
    size_t at = 0;
    while (at < catalog->count && strcmp(catalog->files[at]->name, name) != 0)
        at++;
    return at;
}

/* Whether `name` is one of these symbols, or lies within one. */
static bool is_among(const char *name, const char *package, Colld__Catalog__Symbol **symbols,
                     size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct text full;
        text_set(&full, "%s.%s", package, symbols[i]->name);
        if (strncmp(name, full.chars, full.length) == 0 &&
            (!name[full.length] || name[full.length] == '.'))
            return true;
    }
    return false;
}

static size_t find_symbol(const struct catalog *catalog, const char *name)
{
    for (size_t at = 0; at < catalog->count; at++) {
        const Colld__Catalog__File *file = catalog->files[at];
        if (is_among(name, file->package, file->messages, file->n_messages) ||
            is_among(name, file->package, file->enums, file->n_enums) ||
            is_among(name, file->package, file->services, file->n_services))
            return at;
    }
    return catalog->count;
}

static void send_error(struct rpc_incoming *call, Response response, enum rpc_code code,
                       const char *message)
{
    Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    error.error_code = code;
    error.error_message = (char *)message;
    response.message_response_case = TELLS(ERROR_RESPONSE);
    response.error_response = &error;
    rpc_write(call, &response);
}

/* The file goes first, then all that it imports. */
static void send_file(struct rpc_incoming *call, Response response, const struct catalog *catalog,
                      size_t at)
{
    if (at == catalog->count) {
        send_error(call, response, RPC_NOT_FOUND, "the API has no such file or symbol");
        return;
    }
    Grpc__Reflection__V1__FileDescriptorResponse found =
        GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
    bool *wanted = arena_alloc(catalog->arena, catalog->count + 1, sizeof(bool));
    wanted[at] = true;
    /* protoc lists a file after its imports. */
    for (size_t i = at + 1; i--;) {
        if (!wanted[i])
            continue;
        APPEND(catalog->arena, &found, file_descriptor_proto) = catalog->packed->files[i];
        for (size_t import = 0; import < catalog->files[i]->n_imports; import++)
            wanted[find_file(catalog, catalog->files[i]->imports[import])] = true;
    }
    response.message_response_case = TELLS(FILE_DESCRIPTOR_RESPONSE);
    response.file_descriptor_response = &found;
    rpc_write(call, &response);
}

static void send_services(struct rpc_incoming *call, Response response,
                          const struct catalog *catalog)
{
    Grpc__Reflection__V1__ListServiceResponse list =
        GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    for (size_t at = 0; at < catalog->count; at++) {
        const Colld__Catalog__File *file = catalog->files[at];
        for (size_t i = 0; i < file->n_services; i++) {
            struct text name;
            Listed *listed =
                message_new(catalog->arena, &grpc__reflection__v1__service_response__descriptor);
            text_set(&name, "%s.%s", file->package, file->services[i]->name);
            listed->name = arena_string(catalog->arena, name.chars);
            APPEND(catalog->arena, &list, service) = listed;
        }
    }
    response.message_response_case = TELLS(LIST_SERVICES_RESPONSE);
    response.list_services_response = &list;
    rpc_write(call, &response);
}

/* The API has no extensions. */
static void send_extensions(struct rpc_incoming *call, Response response,
                            const struct catalog *catalog, char *type)
{
    if (find_symbol(catalog, type) == catalog->count) {
        send_error(call, response, RPC_NOT_FOUND, "the API has no such type");
        return;
    }
    Grpc__Reflection__V1__ExtensionNumberResponse none =
        GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
    none.base_type_name = type;
    response.message_response_case = TELLS(ALL_EXTENSION_NUMBERS_RESPONSE);
    response.all_extension_numbers_response = &none;
    rpc_write(call, &response);
}

static void on_received(void *user, const void *message)
{
    struct rpc_incoming *call = user;
    const Request *request = message;
    if (!request) {
        rpc_finish(call, RPC_OK, "");
        return;
    }
    struct arena arena = {0};
    struct catalog catalog = catalog_open(&arena);
    Response response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    response.valid_host = request->host;
    response.original_request = (Request *)request;
    switch (request->message_request_case) {
    case ASKS(FILE_BY_FILENAME):
        send_file(call, response, &catalog, find_file(&catalog, request->file_by_filename));
        break;
    case ASKS(FILE_CONTAINING_SYMBOL):
        send_file(call, response, &catalog, find_symbol(&catalog, request->file_containing_symbol));
        break;
    case ASKS(FILE_CONTAINING_EXTENSION):
        send_error(call, response, RPC_NOT_FOUND, "the API has no extensions");
        break;
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        send_extensions(call, response, &catalog, request->all_extension_numbers_of_type);
        break;
    case ASKS(LIST_SERVICES):
        send_services(call, response, &catalog);
        break;
    default:
        send_error(call, response, RPC_UNIMPLEMENTED, "the request asks for nothing known");
    }
    arena_fini(&arena);
}

static void on_sent(void *user)
{
    rpc_read(user);
}

static void on_broken(void *user, bool stopping)
{
    (void)user;
    (void)stopping;
}

void reflection_open(void *owner, struct rpc_incoming *call)
{
    (void)owner;
    static const struct rpc_stream_hooks hooks = {on_received, on_sent, on_broken};
    rpc_stream(call, &hooks, call);
    rpc_read(call);
}
