/* `make test` runs round 0 of each seeded test. `make sweep` runs other rounds, with other seeds.
 */
#pragma once

#include <stdlib.h>

#include "tests/support/suite.h"

static inline int sweep_round(void)
{
    const char *round = getenv("SIM_ROUND");
    return round ? (int)strtol(round, NULL, 10) : 0;
}

/* Adds a loop test whose index is its seed. */
#define SWEEP(tests, test, seeds)                                                                  \
    tcase_add_loop_test(tests, test, sweep_round() * (seeds), (sweep_round() + 1) * (seeds))
