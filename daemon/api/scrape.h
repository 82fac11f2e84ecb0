/* The metrics port: just enough HTTP for Prometheus, one GET on each connection. */
#ifndef API_SCRAPE_H
#define API_SCRAPE_H

#include "daemon/context/context.h"

/* Does nothing unless metrics_listen is set. */
bool scrape_open(struct service *service, struct text *why);
void scrape_close(struct service *service);

#endif
