/* The methods that the daemon serves: the public API, and what other daemons may call. */
#ifndef API_CONTROL_H
#define API_CONTROL_H

#include "daemon/api/api.h"

/* The caller fills in the fields above `methods`. */
void api_init(struct api *api);
bool api_open(struct api *api, struct text *why);
/* Takes over a connection to the control socket. */
void api_serve(struct api *api, int fd);
void api_close(struct api *api);

struct rpc_service api_for_peers(struct context *context);

#endif
