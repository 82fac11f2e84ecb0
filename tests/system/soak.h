/* What the soak test (soak.c) shares with the ranks of one of its jobs (soak_rank.c). */
#pragma once

#include "tests/support/scenario.h"

#define SOAK_RANKS_MAX 5
#define SOAK_NEWCOMERS 2 /* the first is awaited, and the second is killed */

/* What a rank must do about a fault. Set before the fault. */
struct expected_fault {
    _Atomic colld_status status; /* while this is COLLD_OK, any error is harm to a healthy group */
    int survivors;               /* the size after a shrink; zero if its daemon is lost */
    int culprit;                 /* the rank that the error must name, or -1 */
    bool excludes;               /* the culprit */
};

struct soak_job {
    uint64_t seed;
    atomic_int timeout_ms; /* for each call; zero is the group's */
    atomic_bool stop;
    /* Set before the job stops or shrinks, which it then follows by growing. */
    const char *_Atomic lobby;
    atomic_bool kills_newcomer, admitted;
    struct expected_fault faults[SOAK_RANKS_MAX];
    atomic_int rounds[SOAK_RANKS_MAX];
    _Atomic uint64_t failed_at[SOAK_RANKS_MAX];
};

uint32_t soak_random(uint64_t *state, uint32_t below);
/* Makes calls and checks every result until told to stop, or until an expected fault comes. */
void soak_rank(struct rank *rank);
/* Waits to be admitted to a job that grows, and then does as its ranks do. */
void soak_newcomer(struct rank *rank);
