/* What libcolld asks of its daemon. */
#ifndef CLIENTS_REQUESTS_H
#define CLIENTS_REQUESTS_H

#include "daemon/clients/session.h"

void clients_init(struct clients *clients, struct context *context);

#endif
