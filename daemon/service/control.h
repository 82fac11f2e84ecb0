/* The public API (proto/control.proto). */
#ifndef SERVICE_CONTROL_H
#define SERVICE_CONTROL_H

#include "proto/rpc/rpc.h"

/* Their context is the `struct service`. */
extern const struct rpc_method control_methods[];

#endif
