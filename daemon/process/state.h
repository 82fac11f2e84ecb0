/* The whole daemon's part in the hand-over (base/handover.h), subsystem by subsystem. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/config/load.h"
#include "daemon/process/ports.h"
#include "daemon/process/sockets.h"

struct subsystems {
    const struct loaded_config *settings;
    struct api *api; /* which leads to the context and the clients */
    const struct sockets *sockets;
    const struct ports *ports;
};

/* These two run on that worker, or while it is stopped. */
void state_hold_worker(struct context *context, uint32_t worker, enum hold hold);
void state_find_worker_obstacle(const struct context *context, uint32_t worker,
                                struct obstacle *obstacle);
/* On the control thread. */
void state_find_obstacle(const struct subsystems *parts, struct obstacle *obstacle);

/* What a trial run needs. */
void state_save_settings(struct saving *saving, const struct subsystems *parts);
/* The rest. No worker runs during this or the next. */
void state_save(struct saving *saving, const struct subsystems *parts);
/* Into a daemon that has opened its sockets and ports, and has yet to run its loop. */
bool state_restore(const struct subsystems *parts, const Handover__State *state, struct text *why);
/* Once there is no going back: sets in motion what has been restored. */
void state_resume(const struct subsystems *parts, const Handover__State *state);
