/* The kernel may move this thread at any moment too, so each case runs many times, and most must
 * come out right. */
#include "daemon/loop/affinity.h"

#include <sched.h>

#include "daemon/base/util.h"
#include "tests/support/suite.h"

#define TRIALS 200

static cpu_set_t allowed_cpus(void)
{
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof(allowed), &allowed);
    return allowed;
}

static bool shares_after_look(struct affinity *affinity, uint64_t lateness)
{
    affinity_look(affinity, affinity->due + lateness);
    return sched_getcpu() == affinity->earlier->cpu;
}

START_TEST(a_worker_leaves_a_shared_cpu_and_returns_from_a_hogged_one)
{
    cpu_set_t before = allowed_cpus();
    int right = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct affinity first = {.cpu = sched_getcpu()};
        struct affinity second = {.earlier = &first};
        right += shares_after_look(&second, 0) && !shares_after_look(&second, 0) &&
                 !shares_after_look(&second, 0) && shares_after_look(&second, 3 * MILLISECOND) &&
                 shares_after_look(&second, 0) && shares_after_look(&second, 0) &&
                 shares_after_look(&second, SECOND) && !shares_after_look(&second, 0);
    }
    cpu_set_t after = allowed_cpus();
    ck_assert_int_gt(right, TRIALS / 2);
    ck_assert(CPU_EQUAL(&before, &after));
}
END_TEST

START_TEST(a_sleeping_worker_takes_no_cpu)
{
    int stayed = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        int cpu = sched_getcpu();
        struct affinity first = {.cpu = cpu};
        struct affinity second = {.earlier = &first};
        affinity_sleep(&first);
        affinity_look(&second, second.due);
        affinity_look(&second, second.due);
        stayed += sched_getcpu() == cpu;
    }
    ck_assert_int_gt(stayed, TRIALS / 2);
}
END_TEST

SUITE(affinity)
{
    cpu_set_t allowed = allowed_cpus();
    tcase_add_test(tests, a_sleeping_worker_takes_no_cpu);
    if (CPU_COUNT(&allowed) > 1)
        tcase_add_test(tests, a_worker_leaves_a_shared_cpu_and_returns_from_a_hogged_one);
    else
        suite_skip("a_worker_leaves_a_shared_cpu_and_returns_from_a_hogged_one", "it needs 2 CPUs");
}
