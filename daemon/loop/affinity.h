/* Which CPU a worker runs on.
 *
 * When waiting ranks poll on every core, the kernel finds any arrangement as good as another, and
 * may leave two workers on one core for good. That halves the speed of a large call. So a worker
 * that keeps finding an earlier one on its CPU moves itself, and is then free again. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define AFFINITY_ASLEEP (-1)

struct affinity {
    const struct affinity *earlier; /* the previous worker's */
    _Atomic int cpu;                /* as of the last look; later workers read it */
    bool crowded;                   /* at the last look */
    uint64_t due, trial_until, resting_until;
};

/* Makes a new thread stay on the `index`th of `cpus`, counting round. Returns an errno. */
int affinity_pin(pthread_attr_t *attributes, uint32_t index, const cpu_set_t *cpus);
/* These are for the worker's own thread: whenever `due` has passed, and before it sleeps. */
void affinity_look(struct affinity *affinity, uint64_t now);
void affinity_sleep(struct affinity *affinity);
