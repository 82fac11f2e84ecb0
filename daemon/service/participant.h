/* A rank that is a gRPC stream (proto/collective.proto). */
#ifndef SERVICE_PARTICIPANT_H
#define SERVICE_PARTICIPANT_H

#include "proto/rpc/rpc.h"

void participant_open(void *context, struct rpc_incoming *call);

#endif
