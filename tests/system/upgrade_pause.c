/* The pause of an upgrade, as 16 ranks see it: the longest time between the ends of two calls.
 * UPGRADES is how many are timed. Without it there is one, and nothing is printed. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define MEMORY_BYTES (16U << 20) /* of each rank; the daemon has touched all of it */
#define THINK_US 1000
#define CALLS_BETWEEN 20

static const char *const layouts[] = {"0000000000000000", "0000000011111111"};

static struct watch {
    _Atomic uint64_t longest;
    atomic_int calls;
    atomic_bool stop;
} * watch;

static void note_gap(uint64_t gap)
{
    uint64_t longest = watch->longest;
    while (gap > longest && !atomic_compare_exchange_weak(&watch->longest, &longest, gap))
        continue;
}

static void call_steadily(struct rank *rank)
{
    float *memory;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, MEMORY_BYTES, (void **)&memory));
    EXPECT_OK(colld_all_reduce(rank->group, memory, memory, MEMORY_BYTES / sizeof(*memory),
                               COLLD_F32, COLLD_SUM, NULL));
    uint64_t last = clock_now();
    for (uint32_t stop = 0; !stop; watch->calls += rank->rank == 0) {
        uint32_t votes[] = {watch->stop, 1};
        EXPECT_OK(colld_all_reduce(rank->group, votes, votes, 2, COLLD_U32, COLLD_SUM, NULL));
        EXPECT(votes[1] == (uint32_t)rank->size);
        stop = votes[0];
        uint64_t now = clock_now();
        note_gap(now - last);
        last = now;
        usleep(THINK_US);
    }
    EXPECT_OK(colld_free(memory));
}

/* In milliseconds, since this was last asked. */
static double longest_gap(void)
{
    int goal = watch->calls + CALLS_BETWEEN;
    AWAIT(watch->calls >= goal);
    return (double)atomic_exchange(&watch->longest, 0) / MILLISECOND;
}

static int compare_times(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void print_times(const char *what, double *times, size_t count)
{
    qsort(times, count, sizeof(*times), compare_times);
    printf("  %-22s median %.0f ms, most %.0f ms\n", what, times[count / 2], times[count - 1]);
}

START_TEST(sixteen_ranks_go_on_calling)
{
    const char *wanted = getenv("UPGRADES");
    size_t count = wanted ? strtoul(wanted, NULL, 10) : 1;
    ck_assert_msg(count, "UPGRADES must be a positive number");
    double *seen = xcalloc(3 * count, sizeof(*seen));
    double *reported = seen + count;
    double *usual = reported + count;
    watch = shared_memory(sizeof(*watch));
    struct scenario scenario = scenario_start(NO_BOARD, layouts[_i], call_steadily);
    longest_gap();
    for (size_t i = 0; i < count; i++) {
        usual[i] = longest_gap();
        reported[i] = cluster_upgrade(scenario.cluster, (int)i % scenario.cluster->count);
        seen[i] = longest_gap();
    }
    if (wanted) {
        printf("16 ranks on %d daemon%s, %zu upgrades:\n", _i + 1, _i ? "s" : "", count);
        print_times("the ranks' longest gap", seen, count);
        print_times("the daemon's pause", reported, count);
        print_times("with no upgrade", usual, count);
        fflush(stdout);
    }
    free(seen);
    watch->stop = true;
    scenario_end(&scenario);
}
END_TEST

SUITE(upgrade_pause)
{
    if (getenv("UPGRADES"))
        tcase_set_timeout(tests, 0); /* each wait has a limit of its own */
    tcase_add_loop_test(tests, sixteen_ranks_go_on_calling, 0, COUNT_OF(layouts));
}
