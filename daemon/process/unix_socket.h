/* The daemon's sockets in the file system. */
#pragma once

#include "proto/support/text.h"

/* Makes the socket's folder if needed, and locks PATH.lock. Returns the lock, or -1. */
int unix_socket_lock(const char *path, struct text *why);
void unix_socket_unlock(const char *path, int lock);

/* Needs the lock. Replaces a stale socket; the path appears only once it accepts connections. */
int unix_socket_listen(const char *path, struct text *why);
