/* Counts the control socket's connections against their users' quota. */
#ifndef API_ADMISSION_H
#define API_ADMISSION_H

#include "daemon/context/context.h"

/* Closes `fd` if it returns false. */
bool admission_grant(struct service *service, int fd);
void admission_close_all(struct service *service);

#endif
