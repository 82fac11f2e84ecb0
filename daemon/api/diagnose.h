/* The methods of colld.v1.Control that show, explain and abort groups (proto/diagnosis.proto). */
#ifndef API_DIAGNOSE_H
#define API_DIAGNOSE_H

#include "daemon/api/api.h"

void diagnose_on_groups(void *owner, struct rpc_incoming *call, const void *request);
void diagnose_on_ops(void *owner, struct rpc_incoming *call, const void *request);
void diagnose_on_peers(void *owner, struct rpc_incoming *call, const void *request);
void diagnose_on_why(void *owner, struct rpc_incoming *call, const void *request);
void diagnose_on_trace(void *owner, struct rpc_incoming *call, const void *request);
/* abort.c */
void diagnose_on_abort(void *owner, struct rpc_incoming *call, const void *request);

/* The same for a group that does not exist and for one that is another user's. */
void diagnose_refuse_unknown(struct rpc_incoming *call, const char *group);

#endif
