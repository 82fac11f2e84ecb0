#include "proto/rpc/log.h"

#include <grpc/support/log.h>
#include <stdlib.h>

void rpc_log_errors_only(void)
{
    setenv("GRPC_VERBOSITY", "ERROR", false);
}

/* This header came when gRPC's log moved to Abseil, which offers no hook in C. */
#if __has_include(<grpc/credentials.h>)
void rpc_log_to(void (*write)(bool is_error, const char *message))
{
    (void)write;
}
#else
static void (*sink)(bool is_error, const char *message);

static void on_log(gpr_log_func_args *line)
{
    sink(line->severity == GPR_LOG_SEVERITY_ERROR, line->message);
}

void rpc_log_to(void (*write)(bool is_error, const char *message))
{
    sink = write;
    gpr_set_log_function(on_log);
}
#endif
