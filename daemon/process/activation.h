/* The listening sockets that a service manager has passed to the daemon. */
#ifndef PROCESS_ACTIVATION_H
#define PROCESS_ACTIVATION_H

#include "proto/support/socket_path.h"

struct activation {
    int clients, control; /* both -1 if there are none */
};

/* If there are any, `path` becomes that of the clients' socket. */
bool activation_take(struct activation *activation, char path[SOCKET_PATH_MAX], struct text *why);

#endif
