/* Wires the parts together, runs them until a signal, and takes them apart in order. */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "daemon/config.h"

/* Returns the exit status. */
int daemon_run(const struct config *config);

#endif
