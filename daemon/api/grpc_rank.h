/* A rank that is a gRPC stream (proto/collective.proto). */
#ifndef API_GRPC_RANK_H
#define API_GRPC_RANK_H

#include "proto/rpc/rpc.h"

void participant_open(void *context, struct rpc_incoming *call);

#endif
