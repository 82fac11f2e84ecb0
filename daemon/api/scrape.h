/* The metrics port: just enough HTTP for Prometheus, one GET on each connection. */
#ifndef API_SCRAPE_H
#define API_SCRAPE_H

#include "daemon/api/api.h"

/* Does nothing unless metrics_listen is set. */
bool scrape_open(struct api *api, struct text *why);
void scrape_close(struct api *api);

#endif
