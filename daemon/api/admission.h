/* Counts the control socket's connections against their users' quota. */
#ifndef API_ADMISSION_H
#define API_ADMISSION_H

#include "daemon/api/api.h"

/* Closes `fd` if it returns false. */
bool admission_grant(struct api *api, int fd);
void admission_close_all(struct api *api);

#endif
