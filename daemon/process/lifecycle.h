/* The daemon as its supervisor sees it: signals and readiness. */
#pragma once

#include "daemon/config/load.h"
#include "daemon/process/drain.h"

struct lifecycle {
    struct context *context;
    struct drain *drain;
    struct loaded_config *settings;
    /* At SIGHUP, once the settings have been read again. */
    void (*reload)(struct lifecycle *lifecycle);
    void (*stop)(struct lifecycle *lifecycle); /* at once */

    int signals;
    uv_poll_t poll;
};

/* Before any thread starts. With no handler to take it, a signal stays pending until the loop reads
 * it, also through an upgrade's exec. */
void lifecycle_block_signals(void);

/* The caller fills in the fields above `signals`. What they point to need not be set up before the
 * loop runs. Returns an errno. */
int lifecycle_open(struct lifecycle *lifecycle, uv_loop_t *loop);
void lifecycle_ready(struct lifecycle *lifecycle);
void lifecycle_close(struct lifecycle *lifecycle);
