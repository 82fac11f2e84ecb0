/* The daemon's figures in Prometheus's text format. */
#pragma once

#include "daemon/api/api.h"

/* Whose series for each user and group come with the totals: a uid's, or one of these. */
#define METRICS_OF_NOBODY (-1)
#define METRICS_OF_EVERYBODY (-2)

/* `done` runs once, later, on the control thread, and frees the text. */
void metrics_render(struct api *api, int64_t whose, void (*done)(void *user, char *text),
                    void *user);

void metrics_on_request(void *owner, struct rpc_incoming *call, const void *request);
