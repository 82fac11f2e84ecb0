/* A rank that is a gRPC stream (proto/collective.proto). */
#ifndef API_GRPC_RANK_H
#define API_GRPC_RANK_H

#include "daemon/api/api.h"

void grpc_rank_open(void *owner, struct rpc_incoming *call);

#endif
