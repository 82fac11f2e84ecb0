/* The types of rpc.h, for code that makes and serves calls without knowing what carries them. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdint.h>
#include <sys/socket.h>

struct rpc_incoming;
struct rpc_outgoing;

/* gRPC's status codes. */
enum rpc_code {
    RPC_OK = 0,
    RPC_CANCELLED = 1,
    RPC_INVALID_ARGUMENT = 3,
    RPC_DEADLINE_EXCEEDED = 4,
    RPC_NOT_FOUND = 5,
    RPC_PERMISSION_DENIED = 7,
    RPC_RESOURCE_EXHAUSTED = 8,
    RPC_FAILED_PRECONDITION = 9,
    RPC_ABORTED = 10,
    RPC_UNIMPLEMENTED = 12,
    RPC_INTERNAL = 13,
    RPC_UNAVAILABLE = 14,
    RPC_UNAUTHENTICATED = 16,
};

struct rpc_method {
    const char *path; /* "/package.Service/Method"; NULL ends a table */
    const ProtobufCMessageDescriptor *request;
    /* Must answer exactly once, now or later. The request lasts until then. */
    void (*handle)(void *context, struct rpc_incoming *call, const void *request);
    /* In its place, for a method that streams. Must call rpc_stream(). */
    void (*open)(void *context, struct rpc_incoming *call);
};

/* The two ends of a relayed connection. For any other, their family is AF_UNSPEC. */
struct rpc_route {
    struct sockaddr_storage local, remote;
};

struct rpc_result {
    enum rpc_code code;
    const char *error;
    const void *reply; /* NULL unless the code is RPC_OK; lasts for the callback */
};

struct rpc_request {
    const char *address; /* "host:port", or "" */
    const char *path;
    const void *message;
    const ProtobufCMessageDescriptor *reply;
    int64_t timeout_ms; /* negative: none */
    /* Runs once, and never from within rpc_call(). */
    void (*done)(void *user, const struct rpc_result *result);
    void *user;
    uint32_t uid; /* who chose the address, if that may be a name to look up */
};
