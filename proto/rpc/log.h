/* Where gRPC's core writes its own log. */
#ifndef PROTO_RPC_LOG_H
#define PROTO_RPC_LOG_H

#include <stdbool.h>

/* Before rpc_open(). `write` is called on any thread. $GRPC_VERBOSITY says how much comes.
 * Newer releases of gRPC cannot be redirected, and write to standard error in their own format. */
void rpc_log_to(void (*write)(bool is_error, const char *message));

#endif
