/* gRPC's server reflection. Its versions v1 and v1alpha have the same messages. */
#ifndef API_REFLECTION_H
#define API_REFLECTION_H

#include "proto/rpc/rpc.h"

/* A FileDescriptorSet of the public API, which the build makes (mk/grpc.mk). */
extern const uint8_t reflection_descriptors[];
extern const size_t reflection_descriptors_bytes;

void reflection_open(void *owner, struct rpc_incoming *call);

#endif
