/* A whole job that stands still, daemons and all, as when a scheduler suspends it. */
#include <signal.h>
#include <unistd.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define TIMEOUT_MS 2000
#define PAUSE_MS (TIMEOUT_MS + 100)
/* So that the first to wake finds nothing from the others. */
#define HEAD_START_MS 100

enum awaited { A_CALL, A_SHRINK, A_JOIN, AWAITED_KINDS };

/* Rank 1 waits through the pause for rank 0. */
static void wait_through_the_pause(struct rank *rank)
{
    enum awaited awaited = shared_state_of(rank)->variant;
    arrive(rank);
    await_phase(rank, rank->rank ? 1 : 2);
    rank->options.timeout_ms = TIMEOUT_MS;
    if (awaited == A_CALL)
        EXPECT_OK(colld_barrier(rank->group, &(colld_call){.timeout_ms = TIMEOUT_MS}));
    else if (awaited == A_SHRINK)
        EXPECT_OK(colld_shrink(rank->group, NULL, 0, 2, &rank->options, &rank->group));
    else
        EXPECT_OK(colld_join(rank->client, "late", rank->rank, 2, &rank->options, &rank->group));
    EXPECT_OK(checked_sum(rank->group, 100000, 0));
}

static void signal_ranks(const struct scenario *scenarios, int signal)
{
    for (int i = 0; i < 2 * AWAITED_KINDS; i++)
        kill(scenarios[i / 2].job.pids[i % 2], signal);
}

START_TEST(a_pause_of_the_whole_job_counts_against_no_timeout)
{
    struct cluster *cluster = cluster_new(2, SHORT_PEER_TIMEOUT);
    const struct test_daemon *first = &cluster->daemons[1];
    struct scenario scenarios[AWAITED_KINDS];
    for (int i = 0; i < AWAITED_KINDS; i++) {
        struct job_spec spec = {.layout = "01", .run = wait_through_the_pause};
        scenarios[i] = scenario_start_on(cluster, spec, i);
        await_arrivals(&scenarios[i], 2);
    }
    for (int i = 0; i < AWAITED_KINDS; i++)
        set_phase(&scenarios[i], 1);
    AWAIT(output_has(
        shell("collctl --socket %s groups | grep -c forming", cluster->daemons[0].socket), "2"));

    signal_ranks(scenarios, SIGSTOP);
    freeze(cluster->daemons[0].pid);
    freeze(first->pid);
    for (int i = 0; i < AWAITED_KINDS; i++)
        set_phase(&scenarios[i], 2);
    usleep(PAUSE_MS * 1000);
    kill(first->pid, SIGCONT);
    usleep(HEAD_START_MS * 1000);
    kill(cluster->daemons[0].pid, SIGCONT);
    signal_ranks(scenarios, SIGCONT);
    for (int i = 0; i < AWAITED_KINDS; i++)
        job_wait(&scenarios[i].job);
    cluster_free(cluster);
}
END_TEST

SUITE(pause)
{
    tcase_add_test(tests, a_pause_of_the_whole_job_counts_against_no_timeout);
}
