/* The daemon's view of the calls that ranks run themselves (proto/journal.h). Reading a journal
 * brings the member's count of calls and its history up to date. A call that is still going on is
 * listed among the member's calls, with no operation, so departures, deadlines and diagnosis treat
 * it like any other. Nothing in a journal is trusted. */
#pragma once

#include "daemon/core/group.h"
#include "proto/journal.h"

/* The client sets the first three, zeroes the rest, and lends it as `member->journal`. */
struct journal_reader {
    struct journal *journal;
    const _Atomic uint64_t *lag;                 /* of the engine's clock behind the ranks' */
    void (*ring)(struct journal_reader *reader); /* wakes the ranks that wait on the board */

    bool finished;                          /* its rank has gone, or has corrupted it */
    uint64_t latest;                        /* as it was last read */
    uint64_t ended, bytes, wait_ns, run_ns; /* what the history has of it */
    uint64_t queued;                        /* `ordered_made` after the last call from the queue */
    bool listed;                            /* whether `call` is among the member's */
    struct call call;
    struct site site;       /* the call's */
    uint64_t ticket, moved; /* the call's latest round, and when that began */
    struct journal_notice {
        uint64_t made, submitted;
        int32_t timeout_ms;
    } notice;
};

/* Reads the journal of every member that has one. */
void journal_read_all(struct group *group);
/* Before member_submit() numbers a call, which may be one that has left the board. */
void journal_before_submit(const struct call *call);
/* The member has waited midway through a call, which needs a deadline from now on. */
void journal_notice(struct member *member, uint64_t sequence, int32_t timeout_ms,
                    uint64_t waited_ns);
/* Makes the timeout of the call in the last notice run out now. */
void journal_expire(struct member *member);
/* Before the departure is announced. Sends the others' later calls to the daemon. */
void journal_depart(struct member *member);
/* Fails the calls on the board that the group's fault does not spare. */
void journal_sweep(struct group *group);
/* Since when the others have needed only this member to get on with a call, or NEVER. */
uint64_t journal_stuck_since(const struct member *member);

/* Whether ranks can have made this many calls in that time. Any thread may ask. */
static inline bool journal_is_plausible(uint64_t calls, uint64_t nanoseconds)
{
    return calls <= nanoseconds + SECOND;
}
