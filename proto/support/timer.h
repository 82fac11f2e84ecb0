/* Deadlines on a libuv loop. Its timers run on through a pause of the process, and clock_now() does
 * not, so a timer may fire before its deadline. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "proto/support/clock.h"

/* `deadline` is a time on clock_now(). */
static inline void timer_start_until(uv_timer_t *timer, uv_timer_cb fired, uint64_t deadline)
{
    uint64_t now = clock_now();
    uv_timer_start(timer, fired, now < deadline ? (deadline - now - 1) / 1000000 + 1 : 0, 0);
}

/* The callback begins with this. If it is early, the timer has been started again. */
static inline bool timer_is_early(uv_timer_t *timer, uv_timer_cb fired, uint64_t deadline)
{
    bool early = clock_now() < deadline;
    if (early)
        timer_start_until(timer, fired, deadline);
    return early;
}
