/* A rank's account of the calls that it runs on the board (board.h). It lies in the rank's queue,
 * where no other rank can reach it. Writing it takes no system call and wakes nobody. The daemon
 * reads it only when it needs to: before it takes an entry from the queue, at a departure, a fault
 * or a deadline, and when somebody asks about the group.
 *
 * A call goes on the board only while none of the rank's ordered calls is with the daemon. So the
 * journal is never ahead of the queue, and an entry is the call after the journal's latest. There
 * is one exception. A call that leaves the board for the queue stays JOURNAL_POSTED, so that its
 * rank never seems not to have called, and the next ordered entry is that same call. */
#pragma once

#include "proto/queue.h"

/* What the daemon keeps of a rank, and some for the calls that end while it reads. */
#define JOURNAL_RECORDS 320

enum journal_phase { JOURNAL_ENDED, JOURNAL_POSTED, JOURNAL_UNDER_WAY, JOURNAL_PHASES = 4 };

struct journal_record {
    struct shape shape;
    uint64_t sequence;
    uint64_t submitted, under_way, ended;
    uint32_t bytes;
    uint16_t status; /* a failure is written only if the group is broken */
    uint16_t site_bytes;
};
_Static_assert(sizeof(struct journal_record) == CACHE_LINE, "the layout is part of the protocol");

struct journal {
    /* Written by the rank. `latest` is its latest call here: the sequence number plus one, times
     * JOURNAL_PHASES, plus the phase. A call is in the journal before it is on the board, so a rank
     * cannot die in one unnoticed. `ended` counts records, and the next is the latest call's. Both
     * are stored with release and loaded with acquire, which covers the records. */
    alignas(CACHE_LINE) _Atomic uint64_t latest, ended;
    _Atomic uint64_t ticket, posted_at;      /* of its latest round */
    _Atomic uint64_t bytes, wait_ns, run_ns; /* in all calls that have ended */

    /* Written by the daemon, which then rings the board's bell. */
    alignas(CACHE_LINE) _Atomic uint32_t closed; /* start no more calls on the board */
    /* The first call that fails, plus one; zero if none does. Stored with release after the
     * queue's `broken`, and loaded with acquire. */
    _Atomic uint64_t failing;

    alignas(CACHE_LINE) struct journal_record records[JOURNAL_RECORDS]; /* call n is at n % that */
    struct site sites[JOURNAL_RECORDS]; /* of the records; with no NUL, and untouched without one */
};
