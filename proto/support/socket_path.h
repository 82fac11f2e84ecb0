/* Where a daemon's socket is. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "proto/support/text.h"

#define SOCKET_PATH_MAX sizeof(((struct sockaddr_un *)0)->sun_path)

/* The default socket of a daemon that this user starts: the system's, for root. */
void socket_path_own(char path[SOCKET_PATH_MAX]);

/* Connects to `wanted`; if that is NULL, to $COLLD_SOCKET if set, else to the user's own daemon,
 * and then to the system's. Returns the socket and its path, or -1 with errno and a sentence. */
int socket_connect(const char *wanted, char path[SOCKET_PATH_MAX], struct text *why);
