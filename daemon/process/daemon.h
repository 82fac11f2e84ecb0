/* Wires the parts together, runs them until a signal, and takes them apart in order. This folder
 * runs on the control thread. */
#pragma once

#include "daemon/process/inheritance.h"

/* Returns the exit status. */
int daemon_run(struct loaded_config *settings, struct inheritance *inheritance);
