/* The two Unix sockets: libcolld's, and the control socket beside it. */
#ifndef PROCESS_SOCKETS_H
#define PROCESS_SOCKETS_H

#include "daemon/api/api.h"
#include "daemon/loop/acceptor.h"
#include "daemon/process/activation.h"

struct sockets {
    struct clients *clients;
    struct api *api;
    int lock; /* keeps a second daemon off; -1 if the sockets are the service manager's */
    struct acceptor for_clients, for_control;
};

/* Creates those that were not passed, which tells clients that the daemon is ready. */
bool sockets_open(struct sockets *sockets, struct activation passed, struct text *why);
void sockets_close(struct sockets *sockets);
/* The daemon's last act. */
void sockets_unlock(struct sockets *sockets);

#endif
