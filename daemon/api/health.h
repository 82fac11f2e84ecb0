/* grpc.health.v1. The daemon and its services are SERVING until it starts to drain. */
#ifndef API_HEALTH_H
#define API_HEALTH_H

#include "daemon/api/api.h"

void health_on_check(void *owner, struct rpc_incoming *call, const void *request);
void health_open_watch(void *owner, struct rpc_incoming *call);
/* Tells those who watch. */
void health_changed(struct api *api);

#endif
