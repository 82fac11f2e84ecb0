/* Time, in nanoseconds. Any thread. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

/* The kernel's monotonic clock, which all processes of a host share. */
static inline uint64_t clock_monotonic(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Written by the thread of clock_skip_pauses(), which keeps the ceiling a little ahead. It is weak,
 * so that a program which only reads the clock needs no more than this header. */
__attribute__((weak, visibility("hidden"))) struct clock_pauses {
    _Atomic uint64_t skipped, ceiling;
} clock_pauses = {.ceiling = UINT64_MAX};

/* The time for deadlines and silences: the monotonic clock, less the pauses that it has skipped. */
static inline uint64_t clock_now(void)
{
    /* Pairs with the release in advance(): a new ceiling comes with its `skipped`. */
    uint64_t ceiling = atomic_load_explicit(&clock_pauses.ceiling, memory_order_acquire);
    uint64_t skipped = atomic_load_explicit(&clock_pauses.skipped, memory_order_acquire);
    uint64_t now = clock_monotonic() - skipped;
    return now < ceiling ? now : ceiling;
}

/* From now on, clock_now() gains at most `most` while the whole process stands still, as under
 * SIGSTOP or in a paused virtual machine. Call it once. Returns an errno. */
int clock_skip_pauses(uint64_t most);
/* Before that: makes clock_now() stand at `now`, and later go on from there. */
void clock_stand_at(uint64_t now);
