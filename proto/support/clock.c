/* A thread raises the clock's ceiling at short intervals. A pause stops that thread too, so every
 * other one finds the clock at the ceiling when it wakes, whichever of them runs first. */
#include "proto/support/clock.h"

#include "proto/support/thread.h"

static uint64_t headroom;

static void advance(void)
{
    uint64_t now = clock_monotonic() - clock_pauses.skipped;
    uint64_t ceiling = clock_pauses.ceiling;
    if (now > ceiling) {
        clock_pauses.skipped += now - ceiling;
        now = ceiling;
    }
    atomic_store_explicit(&clock_pauses.ceiling, now + headroom, memory_order_release);
}

static void *keep_time(void *unused)
{
    uint64_t period = headroom / 2;
    for (;;) {
        advance();
        nanosleep(&(struct timespec){(time_t)(period / 1000000000), (long)(period % 1000000000)},
                  NULL);
    }
    return unused;
}

int clock_skip_pauses(uint64_t most)
{
    headroom = most;
    return thread_start_detached("colld-clock", keep_time, NULL);
}

void clock_stand_at(uint64_t now)
{
    clock_pauses.skipped = clock_monotonic() - now;
    clock_pauses.ceiling = now;
}
