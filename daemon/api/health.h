/* grpc.health.v1. The daemon and its services are SERVING until it starts to drain. */
#ifndef API_HEALTH_H
#define API_HEALTH_H

#include "proto/rpc/rpc.h"

struct service;

void health_on_check(void *context, struct rpc_incoming *call, const void *request);
void health_open_watch(void *context, struct rpc_incoming *call);
/* Tells those who watch. */
void health_changed(struct service *service);

#endif
