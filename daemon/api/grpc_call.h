/* A call whose buffers are the daemon's own, because its payload travels in gRPC messages. */
#ifndef API_GRPC_CALL_H
#define API_GRPC_CALL_H

#include "daemon/context/attachment.h"
#include "daemon/context/quota.h"
#include "proto/collective.pb-c.h"

struct inline_call {
    struct call call;
    uint64_t id;
    uint64_t in_bytes, out_bytes;
    uint64_t moved; /* of the input, and later of the output */
    struct charge charge;
    char *error;

    struct inline_seat *seat;
    struct task task;
    struct list node;
};

/* Checks the message, of which nothing is trusted. The call has no buffers yet. On failure, returns
 * NULL and the reason. */
struct inline_call *inline_call_decode(const Colld__V1__Collective *message,
                                       const struct roster *roster, uint32_t rank,
                                       struct text *why);
/* All that the call makes the daemon hold. */
uint64_t inline_call_bytes(const struct inline_call *call, const struct roster *roster);
bool inline_call_allocate(struct inline_call *call);
void inline_call_free(struct inline_call *call);

#endif
