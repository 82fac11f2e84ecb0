/* Work for a loop's thread that can come in bursts of thousands, such as closing connections. The
 * loop spends about a millisecond on it, and then pauses for two. That leaves time for its other
 * work, and for the threads that these chores give work to. */
#pragma once

#include <uv.h>

#include "daemon/base/list.h"

/* Initialise `node`. To call a chore off, remove that from its list. */
struct chore {
    struct list node;
    void (*run)(struct chore *chore);
};

struct chores {
    uv_timer_t pause;
    struct list waiting;
    uint64_t spent; /* since the last pause */
};

void chores_open(struct chores *chores, uv_loop_t *loop);
/* Runs those that still wait. Any later ones run at once. */
void chores_close(struct chores *chores);
/* Runs it at once unless a pause is due. Harmless on one that waits already. */
void chores_do(struct chores *chores, struct chore *chore);
