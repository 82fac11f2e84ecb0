/* A call whose buffers are the daemon's own, because its payload travels in gRPC messages. */
#pragma once

#include "daemon/context/attachment.h"
#include "daemon/context/quota.h"
#include "proto/collective.pb-c.h"

struct grpc_call {
    struct call call;
    uint64_t id;
    uint64_t in_bytes, out_bytes;
    uint64_t moved; /* of the input, and later of the output */
    struct charge charge, heap;
    char *error;

    struct grpc_attachment *attachment;
    struct task task;
    struct list node;
};

/* Checks the message, of which nothing is trusted. The call has no buffers yet. On failure, returns
 * NULL and the reason. */
struct grpc_call *grpc_call_decode(const Colld__V1__Collective *message,
                                   const struct roster *roster, uint32_t rank, struct text *why);
/* All that the call makes the daemon hold. */
uint64_t grpc_call_bytes(const struct grpc_call *call, const struct roster *roster);
bool grpc_call_allocate(struct grpc_call *call);
void grpc_call_free(struct grpc_call *call);
