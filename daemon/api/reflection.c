#include "daemon/api/reflection.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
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
    Colld__Catalog__Files *packed;
    Colld__Catalog__File **files;
    size_t count;
};

static struct catalog catalog_open(void)
{
    struct catalog catalog = {
        colld__catalog__files__unpack(NULL, reflection_descriptors_bytes, reflection_descriptors)};
    assert(catalog.packed);
    catalog.count = catalog.packed->n_files;
    catalog.files = xcalloc(catalog.count, sizeof(*catalog.files));
    for (size_t i = 0; i < catalog.count; i++) {
        ProtobufCBinaryData file = catalog.packed->files[i];
        catalog.files[i] = colld__catalog__file__unpack(NULL, file.len, file.data);
        assert(catalog.files[i]);
    }
    return catalog;
}

static void catalog_close(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        colld__catalog__file__free_unpacked(catalog->files[i], NULL);
    colld__catalog__files__free_unpacked(catalog->packed, NULL);
    free(catalog->files);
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
    bool *wanted = xcalloc(catalog->count + 1, sizeof(bool));
    found.file_descriptor_proto = xcalloc(catalog->count, sizeof(ProtobufCBinaryData));
    wanted[at] = true;
    /* protoc lists a file after its imports. */
    for (size_t i = at + 1; i--;) {
        if (!wanted[i])
            continue;
        found.file_descriptor_proto[found.n_file_descriptor_proto++] = catalog->packed->files[i];
        for (size_t import = 0; import < catalog->files[i]->n_imports; import++)
            wanted[find_file(catalog, catalog->files[i]->imports[import])] = true;
    }
    response.message_response_case = TELLS(FILE_DESCRIPTOR_RESPONSE);
    response.file_descriptor_response = &found;
    rpc_write(call, &response);
    free(found.file_descriptor_proto);
    free(wanted);
}

static void send_services(struct rpc_incoming *call, Response response,
                          const struct catalog *catalog)
{
    Grpc__Reflection__V1__ListServiceResponse list =
        GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    size_t capacity = 0;
    for (size_t at = 0; at < catalog->count; at++) {
        const Colld__Catalog__File *file = catalog->files[at];
        for (size_t i = 0; i < file->n_services; i++) {
            struct text name;
            Listed listed = GRPC__REFLECTION__V1__SERVICE_RESPONSE__INIT;
            text_set(&name, "%s.%s", file->package, file->services[i]->name);
            listed.name = xstrdup(name.chars);
            list.service = xreserve(list.service, &capacity, list.n_service + 1, sizeof(Listed *));
            list.service[list.n_service++] = xmemdup(&listed, sizeof(listed));
        }
    }
    response.message_response_case = TELLS(LIST_SERVICES_RESPONSE);
    response.list_services_response = &list;
    rpc_write(call, &response);
    for (size_t i = 0; i < list.n_service; i++) {
        free(list.service[i]->name);
        free(list.service[i]);
    }
    free(list.service);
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
    struct catalog catalog = catalog_open();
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
    catalog_close(&catalog);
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
