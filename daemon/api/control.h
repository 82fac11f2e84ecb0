/* The public API (proto/control.proto). */
#ifndef API_CONTROL_H
#define API_CONTROL_H

#include "proto/rpc/rpc.h"

/* Their context is the `struct service`. */
extern const struct rpc_method control_methods[];

#endif
