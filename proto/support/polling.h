/* Whether a thread with nothing to do should poll, or sleep.
 *
 * Polling saves a wake-up if the news comes soon. Otherwise it wastes a core, which may be the very
 * one that the awaited thread needs: a yield does not hand it to another session or cgroup, and it
 * hands a busy neighbour a whole time slice. So a thread polls on credit. News that comes in time
 * earns about the price of a wake-up, and polling in vain costs as long as it took. A thread in
 * debt sleeps at once, until the passing of time has paid for another try.
 *
 * The credit is arithmetic only, and is told the time, which is never zero. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Where polling never pays, it takes one part in this many of a thread's time. */
#define POLLING_SHARE 128

/* For one kind of wait, of one thread. It starts with only `limit` set. */
struct polling {
    uint64_t limit; /* of one stretch, in nanoseconds; zero never polls */
    int64_t credit;
    uint64_t credited_at;
    uint64_t since; /* the start of this stretch, or zero */
};

/* There is nothing to do. Returns whether to look again, rather than sleep. */
bool polling_goes_on(struct polling *polling, uint64_t now);
/* These end the stretch, if there is one: because the news has come, or without it. */
void polling_succeed(struct polling *polling, uint64_t now);
void polling_give_up(struct polling *polling, uint64_t now);

/* How long to sleep between looks at what cannot wake a thread, such as a GPU, once it has waited
 * that long. News is 20 us late, or a 2,048th of the wait, and a long wait costs almost nothing.
 * The thread must have called polling_sharpen_naps(). */
uint64_t polling_nap(uint64_t waited);
void polling_sharpen_naps(void);
