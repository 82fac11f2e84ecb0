/* The methods of colld.v1.Control that show and explain groups (proto/diagnosis.proto). */
#ifndef SERVICE_DIAGNOSE_H
#define SERVICE_DIAGNOSE_H

#include "proto/rpc/rpc.h"

void diagnose_on_groups(void *context, struct rpc_incoming *call, const void *request);

#endif
