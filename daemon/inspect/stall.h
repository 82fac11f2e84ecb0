/* Logs the verdict on a group once one of its calls has waited for `stall_warning`. Calls pay
 * nothing for this: a timer looks at the workers when the oldest call could next be due. */
#ifndef INSPECT_STALL_H
#define INSPECT_STALL_H

#include "daemon/context/context.h"

/* Starts `service->stall_timer`. Closing that ends the watch. */
void stall_watch(struct service *service);

#endif
