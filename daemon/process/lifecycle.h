/* The daemon as its supervisor sees it: signals, readiness and the watchdog. */
#ifndef PROCESS_LIFECYCLE_H
#define PROCESS_LIFECYCLE_H

#include "daemon/config/load.h"
#include "daemon/process/count_calls.h"

struct lifecycle {
    struct service *service;
    struct loaded_config *settings;
    /* At SIGHUP, once the settings have been read again. May be NULL. */
    void (*reload)(struct lifecycle *lifecycle);

    uv_signal_t signals[3];
    uv_timer_t watchdog;
    struct census census;
};

/* The caller fills in the fields above `signals`. The service need not exist before the loop runs.
 */
void lifecycle_open(struct lifecycle *lifecycle, uv_loop_t *loop);
void lifecycle_ready(struct lifecycle *lifecycle);
void lifecycle_close(struct lifecycle *lifecycle);

#endif
