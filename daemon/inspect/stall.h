/* Logs the verdict on a group once one of its calls, or its forming, has taken `stall_warning`.
 * Calls pay nothing for this: a timer looks at the workers when the oldest call could next be due.
 */
#pragma once

#include "daemon/context/context.h"

struct stall_watch {
    struct context *context;
    uv_timer_t timer;
    uint64_t looked_at; /* when it last looked at the groups that are forming */
};

void stall_watch_open(struct stall_watch *watch, struct context *context);
/* Its memory must last until the context has stopped. */
void stall_watch_close(struct stall_watch *watch);
