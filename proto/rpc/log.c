#include "proto/rpc/log.h"

#include <grpc/support/log.h>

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
