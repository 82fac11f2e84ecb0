#include <stdatomic.h>

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

#define ROUNDS 200

static const char *const layouts[] = {"0", "000", "01", "20110", "301230123"};

static void count_arrivals(struct rank *rank)
{
    atomic_int *arrivals = rank->argument;
    for (int round = 1; round <= ROUNDS; round++) {
        (*arrivals)++;
        EXPECT_OK(colld_barrier(rank->group, NULL));
        EXPECT(*arrivals >= round * rank->size);
    }
}

START_TEST(nobody_passes_a_barrier_before_all_have_arrived)
{
    run_job("", (struct job_spec){.layout = layouts[_i],
                                  .run = count_arrivals,
                                  .argument = shared_memory(sizeof(atomic_int))});
}
END_TEST

SUITE(barrier)
{
    tcase_add_loop_test(tests, nobody_passes_a_barrier_before_all_have_arrived, 0,
                        sizeof(layouts) / sizeof(layouts[0]));
}
