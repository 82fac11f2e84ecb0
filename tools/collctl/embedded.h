/* Embedded daemons: those that a job starts for itself, on a host that has no service. Their
 * sockets lie in one private folder for each user, where collctl finds them. */
#pragma once

#include "proto/support/socket_path.h"

/* The file that shows that colld is installed as a service, or NULL. */
const char *service_evidence(void);

/* As socket_connect(), but where that would find no daemon, it takes the user's only embedded one.
 */
int connect_to_inspect(const char *wanted, char path[SOCKET_PATH_MAX], struct text *why);
