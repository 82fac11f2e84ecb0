/* Forming's seam in a real daemon: libuv's timers, gRPC, the quotas and the workers. */
#ifndef CONTEXT_FORMING_IO_H
#define CONTEXT_FORMING_IO_H

#include "daemon/context/context.h"

/* Sets `context->forming` up. */
void forming_io_init(struct context *context);

#endif
