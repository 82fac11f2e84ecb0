/* The two Unix sockets: libcolld's, and the control socket beside it. */
#pragma once

#include "daemon/api/api.h"
#include "daemon/base/handover.h"
#include "daemon/loop/acceptor.h"

struct activation {
    int clients, control; /* both -1 if no service manager has passed any */
};

struct sockets {
    struct clients *clients;
    struct api *api;
    int lock; /* keeps a second daemon off; -1 if the sockets are the service manager's */
    struct acceptor for_clients, for_control;
};

/* If any were passed, `path` becomes that of the clients' socket. */
bool activation_take(struct activation *activation, char path[SOCKET_PATH_MAX], struct text *why);
/* Creates those that were not passed, which tells clients that the daemon is ready. */
bool sockets_open(struct sockets *sockets, struct activation passed, struct text *why);
/* In place of that, in an upgrade. */
void sockets_inherit(struct sockets *sockets, const Handover__Listeners *listeners);
void sockets_close(struct sockets *sockets);
/* The daemon's last act. */
void sockets_unlock(struct sockets *sockets);
