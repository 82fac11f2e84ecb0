/* Greedy and awkward jobs take turns beside a steady one, on daemons with little memory, few
 * descriptors and a log that nobody reads. The steady job and `collctl status` must never fail.
 * Their times are reported, and not judged. */
#include "tests/system/neighbours.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/hosts.h"
#include "tests/support/netns.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"

#define DAEMONS 2
#define CHANNELS 16
#define LARGE_COUNT (1U << 16)
#define HANG_SECONDS 300

/* A sanitizer needs terabytes of address space, so a quota stands in for that limit. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ADDRESS_SPACE "unlimited"
#define MEMORY_QUOTA "3G"
#else
#define ADDRESS_SPACE "25769803776" /* the crowd has 1,024 queues of 8 MiB on each daemon */
#define MEMORY_QUOTA "unlimited"
#endif

int neighbours_name_server = -1;

static struct watch {
    atomic_int channels, statuses;
    _Atomic uint64_t slowest_call, slowest_status;
} * watch;

static void note_time(_Atomic uint64_t *slowest, uint64_t start)
{
    uint64_t took = clock_now() - start;
    for (uint64_t seen = *slowest; took > seen;)
        if (atomic_compare_exchange_weak(slowest, &seen, took))
            break;
}

/* On 4 KiB chunks, this many elements fill every channel. */
static void sum_on_channels(struct rank *rank, uint32_t round, int channels)
{
    static uint32_t values[LARGE_COUNT];
    for (uint32_t i = 0; i < LARGE_COUNT; i++)
        values[i] = (uint32_t)(rank->rank + 1) * (i + round);
    uint64_t start = clock_now();
    EXPECT_OK(colld_all_reduce(rank->group, values, values, LARGE_COUNT, COLLD_U32, COLLD_SUM,
                               &(colld_call){.algorithm = "ring", .channels = channels}));
    note_time(&watch->slowest_call, start);
    for (uint32_t i = 0; i < LARGE_COUNT; i++)
        EXPECT(values[i] == (uint32_t)(rank->size * (rank->size + 1) / 2) * (i + round));
}

static void be_steady(struct rank *rank)
{
    struct {
        int stop, channels;
    } agreed = {0};
    for (uint32_t round = 0; !agreed.stop; round++) {
        agreed.stop = shared_state_of(rank)->phase;
        agreed.channels = watch->channels;
        uint64_t start = clock_now();
        EXPECT_OK(colld_all_reduce(rank->group, &agreed, &agreed, 2, COLLD_I32, COLLD_MAX, NULL));
        note_time(&watch->slowest_call, start);
        sum_on_channels(rank, round, agreed.channels);
        if (rank->rank == 0)
            arrive(rank);
        usleep(1000); /* leaves the processor to the neighbour */
    }
}

static void ask_for_status(const struct neighbourhood *place)
{
    while (!place->steady.shared->phase) {
        uint64_t start = clock_now();
        EXPECT(cluster_status(place->cluster, watch->statuses % DAEMONS, "workers") == 2);
        note_time(&watch->slowest_status, start);
        watch->statuses++;
        usleep(20000);
    }
    exit(EXIT_SUCCESS);
}

static bool is_running(pid_t child)
{
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid;
}

void steady_await_progress(const struct neighbourhood *place)
{
    watch->channels += watch->channels < CHANNELS;
    int rounds = place->steady.shared->arrivals + 2;
    int statuses = watch->statuses + DAEMONS;
    while (place->steady.shared->arrivals < rounds || watch->statuses < statuses) {
        ck_assert_msg(is_running(place->steady.job.pids[0]), "the steady job has failed");
        ck_assert_msg(is_running(place->asker), "collctl status has failed");
        usleep(1000);
    }
}

/* Returns the pipe that it logs to, which is full. */
static int add_daemon(struct cluster *cluster, int descriptors)
{
    struct text log;
    text_set(&log, "%s/%d.log", cluster->folder, cluster->count);
    ck_assert_int_eq(mkfifo(log.chars, 0600), 0);
    int pipe = open(log.chars, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    while (write(pipe, (char[512]){0}, 512) > 0)
        continue;
    hosts_add(cluster,
              "$(prlimit --pid $$ --nofile=%d --as=" ADDRESS_SPACE
              " --fsize=2147483648) --workers 2 "
              "--chunk-size 4K --user-max-memory " MEMORY_QUOTA,
              descriptors);
    unlink(log.chars);
    return pipe;
}

static void report(const char *name, uint64_t call, uint64_t status, const struct cluster *cluster)
{
    printf("%-24s %12.1f %14.1f %10.0f\n", name, (double)call / 1e6, (double)status / 1e6,
           (double)max_u64(usage_bytes(cluster->daemons[0].pid, "RssAnon"),
                           usage_bytes(cluster->daemons[1].pid, "RssAnon")) /
               (1 << 20));
    fflush(stdout);
}

static void take_turns(const struct neighbourhood *place, long turns, bool reports)
{
    const char *only = getenv("NEIGHBOURS_ONLY");
    uint64_t slowest_call = 0;
    uint64_t slowest_status = 0;
    if (reports)
        printf("%-24s %12s %14s %10s\n", "neighbour", "call (ms)", "status (ms)", "heap (MiB)");
    for (long turn = 0; turn < turns; turn++) {
        for (const struct neighbour *neighbour = neighbours; neighbour->name; neighbour++) {
            if (only && *only && strcmp(only, neighbour->name) != 0)
                continue;
            alarm(HANG_SECONDS);
            neighbour->run(place);
            if (reports)
                steady_await_progress(place);
            uint64_t call = atomic_exchange(&watch->slowest_call, 0);
            uint64_t status = atomic_exchange(&watch->slowest_status, 0);
            if (reports)
                report(neighbour->name, call, status, place->cluster);
            slowest_call = max_u64(slowest_call, call);
            slowest_status = max_u64(slowest_status, status);
        }
    }
    printf("beside its neighbours, the steady job's slowest call took %.1f ms, and the slowest "
           "collctl status %.1f ms\n",
           (double)slowest_call / 1e6, (double)slowest_status / 1e6);
    fflush(stdout);
}

START_TEST(no_neighbour_makes_a_steady_job_fail)
{
    const char *turns = getenv("NEIGHBOURS_TURNS");
    struct neighbourhood place = {cluster_new(0, ""), turns ? NEIGHBOURS_FULL_SCALE : 1};
    watch = shared_memory(sizeof(*watch));
    watch->channels = 1;
    if (!name_server_unavailable())
        neighbours_name_server = name_server_new(place.cluster);
    else
        printf("SKIPPED slow names among the neighbours: %s\n", name_server_unavailable());
    fflush(stdout);
    int logs[DAEMONS];
    for (int i = 0; i < DAEMONS; i++)
        logs[i] = add_daemon(place.cluster, turns ? 8192 : 512);
    place.steady =
        scenario_start_on(place.cluster, (struct job_spec){.layout = "0101", .run = be_steady}, 0);
    place.asker = fork_bound();
    if (place.asker == 0)
        ask_for_status(&place);
    signal(SIGALRM, SIG_DFL);
    alarm(HANG_SECONDS);
    steady_await_progress(&place);
    watch->slowest_call = watch->slowest_status = 0;
    take_turns(&place, turns ? strtol(turns, NULL, 10) : 1, turns);
    steady_await_progress(&place);
    set_phase(&place.steady, 1);
    job_wait(&place.steady.job);
    ck_assert_int_eq(wait_for_exit(place.asker), 0);
    for (int i = 0; i < DAEMONS; i++) {
        AWAIT(cluster_status(place.cluster, i, "clients") == 0);
        AWAIT(cluster_status(place.cluster, i, "groups") == 0);
        AWAIT(cluster_status(place.cluster, i, "mapped_bytes") == 0);
        /* So that it can write what is left of its log. */
        while (read(logs[i], (char[4096]){0}, 4096) > 0)
            continue;
    }
    cluster_free(place.cluster);
}
END_TEST

SUITE(neighbours)
{
    if (getenv("NEIGHBOURS_TURNS"))
        tcase_set_timeout(tests, 0); /* each neighbour has a limit of its own */
    tcase_add_test(tests, no_neighbour_makes_a_steady_job_fail);
}
