/* A gentle stop. From its start no rank may join a group. The groups that exist carry on, since a
 * call in flight may need others' next calls, until the calls made before the start have ended or
 * drain_timeout has passed. Then `service->stop` runs. */
#ifndef PROCESS_DRAIN_H
#define PROCESS_DRAIN_H

#include "daemon/context/context.h"

/* Repeatable. */
void drain_start(struct service *service, const char *cause);
/* With the service. The memory goes in drain_fini(). */
void drain_close(struct service *service);
void drain_fini(struct service *service);

void drain_on_request(void *context, struct rpc_incoming *call, const void *request);

#endif
