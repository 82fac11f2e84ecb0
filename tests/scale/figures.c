/* `make scale`: prints the figures of docs/scale.md. Wrong results fail it; slow ones do not. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/checked_call.h"
#include "tests/support/scale.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"

#define IDLE_GROUPS 1000
#define SAMPLES 101
#define MIB 1048576.0

static double milliseconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1e6;
}

static int compare_times(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t median(uint64_t *times, size_t count)
{
    qsort(times, count, sizeof(*times), compare_times);
    return times[count / 2];
}

static void print_load(const char *when, struct daemon_load load)
{
    printf("  %-16s %3" PRIu64 " links, %3" PRIu64 " fds, %5.1f MiB private, %5.1f MiB resident\n",
           when, load.links, load.fds, (double)load.private_bytes / MIB,
           (double)load.resident_bytes / MIB);
}

START_TEST(one_wide_group)
{
    int daemons = _i ? 64 : 8;
    struct wide_group result = scale_wide_group(daemons);
    printf("%d daemons, %d ranks: joined in %.1f ms, all heard of a killed rank in %.1f ms\n",
           daemons, 4 * daemons, milliseconds(result.join_ns), milliseconds(result.report_ns));
    print_load("before the join", result.idle);
    print_load("after 8 B", result.after_small);
    print_load("after 4 MiB", result.after_large);
}
END_TEST

START_TEST(many_busy_groups)
{
    printf("100 groups at once, 200 checked all-reduces each: %.0f ms\n",
           milliseconds(scale_busy_groups(100, 200)));
}
END_TEST

struct member {
    colld_client *client;
    colld_group *group;
    void *buffer;
    uint64_t times[SAMPLES];
};

static uint64_t time_calls(const struct member *member, size_t bytes, int calls)
{
    EXPECT_OK(colld_barrier(member->group, NULL));
    uint64_t start = clock_now();
    for (int i = 0; i < calls; i++)
        EXPECT_OK(colld_all_reduce(member->group, member->buffer, member->buffer, bytes / 4,
                                   COLLD_F32, COLLD_SUM, NULL));
    return (clock_now() - start) / (uint64_t)calls;
}

/* The two daemons take turns, so that whatever else the machine does affects both alike. */
static void compare_members(const struct rank *rank, struct member members[2], size_t bytes,
                            int calls)
{
    for (int i = 0; i < 2 * SAMPLES; i++)
        members[i % 2].times[i / 2] = time_calls(&members[i % 2], bytes, calls);
    double crowded = (double)median(members[0].times, SAMPLES) / 1000;
    double alone = (double)median(members[1].times, SAMPLES) / 1000;
    if (rank->rank == 0)
        printf("  all-reduce of %7zu B: %6.2f us alone, %6.2f us beside them (%+.1f%%)\n", bytes,
               alone, crowded, 100 * (crowded / alone - 1));
}

static void work_beside_idle_groups(struct rank *rank)
{
    struct member members[2];
    scale_hold_groups(rank, rank->client, IDLE_GROUPS);
    pid_t crowded = rank->cluster->daemons[0].pid;
    if (rank->rank == 0)
        printf("%d idle groups of 2 ranks: %d fds, %.1f MiB resident\n", IDLE_GROUPS,
               usage_fds(crowded), (double)usage_bytes(crowded, "VmRSS") / MIB);
    for (int i = 0; i < 2; i++) {
        EXPECT_OK(colld_connect(rank->cluster->daemons[i].socket, &members[i].client));
        EXPECT_OK(colld_join(members[i].client, "active", rank->rank, rank->size,
                             &(colld_join_options){.coordinator = ""}, &members[i].group));
        EXPECT_OK(colld_alloc(members[i].client, COLLD_HOST, 1 << 20, &members[i].buffer));
    }
    compare_members(rank, members, 8, 2000);
    compare_members(rank, members, 1 << 20, 100);
    for (int i = 0; i < 2; i++) {
        colld_free(members[i].buffer);
        colld_disconnect(members[i].client);
    }
}

START_TEST(many_idle_groups)
{
    struct cluster *cluster = cluster_new(2, "");
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "00", .run = work_beside_idle_groups});
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

static void time_shuffled_keys(struct rank *rank)
{
    for (int keys = 7500; keys <= 60000; keys *= 2) {
        uint64_t times[3];
        for (size_t i = 0; i < COUNT_OF(times); i++) {
            EXPECT_OK(colld_barrier(rank->group, NULL));
            uint64_t start = clock_now();
            scale_shuffled_keys(rank, keys);
            times[i] = clock_now() - start;
        }
        double time = milliseconds(median(times, COUNT_OF(times)));
        if (rank->rank == 0)
            printf("  %5d keys: %6.1f ms, %5.1f us each\n", keys, time, time * 1000 / keys);
    }
}

START_TEST(many_keys)
{
    printf("keyed calls in flight, 3 ranks on %s:\n", _i ? "3 daemons" : "1 daemon");
    run_job("", (struct job_spec){.layout = _i ? "012" : "000", .run = time_shuffled_keys});
}
END_TEST

START_TEST(many_ranks)
{
    struct block_call calls[] = {{CALL_ALL_TO_ALL, 1},  {CALL_ALL_TO_ALL_V, 1},
                                 {CALL_ALL_GATHER, 1},  {CALL_REDUCE_SCATTER, 1},
                                 {CALL_ALL_TO_ALL, 16}, {CALL_ALL_GATHER, 128}};
    scale_many_ranks(1024, _i, calls, COUNT_OF(calls));
    printf("1024 ranks on 2 daemons, %s:\n", _i ? "alternating" : "consecutive");
    for (const struct block_call *call = calls; call < calls + COUNT_OF(calls); call++)
        printf("  %-14s of %3zu B a block: %6.1f ms of daemon CPU, %5.1f MiB more memory\n",
               kind_name(call->kind), 4 * call->count, milliseconds(call->cpu_ns),
               (double)call->growth_bytes / MIB);
}
END_TEST

SUITE(figures)
{
    tcase_add_loop_test(tests, one_wide_group, 0, 2);
    tcase_add_loop_test(tests, many_ranks, 0, 2);
    tcase_add_test(tests, many_busy_groups);
    tcase_add_test(tests, many_idle_groups);
    tcase_add_loop_test(tests, many_keys, 0, 2);
}
