/* Where gRPC's core writes its own log. */
#pragma once

#include <stdbool.h>

/* Before there are threads. $GRPC_VERBOSITY overrides it. */
void rpc_log_errors_only(void);
/* Before rpc_open(). `write` is called on any thread. Newer releases of gRPC cannot be redirected,
 * and write to standard error in their own format. */
void rpc_log_to(void (*write)(bool is_error, const char *message));
