/* Ranks that disagree, about a call or about the group. */
#include <signal.h>
#include <stdlib.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"

static const char *const layouts[] = {"00000000", "01111111", "20112010"};

enum { LARGEST = 409600, PAIR = 2 };
static float in[LARGEST], out[LARGEST];

static colld_status sum(colld_group *group, size_t count, const char *key)
{
    return colld_all_reduce(group, in, out, count, COLLD_F32, COLLD_SUM, &(colld_call){.key = key});
}

static colld_status close_counts(colld_group *group, int rank)
{
    return sum(group, rank ? 409598 : 409600, NULL);
}

static colld_status distant_counts(colld_group *group, int rank)
{
    return sum(group, rank ? 4096 : 409600, NULL);
}

static colld_status nothing_against_one(colld_group *group, int rank)
{
    return sum(group, rank ? 1 : 0, NULL);
}

static colld_status keyed_counts(colld_group *group, int rank)
{
    return sum(group, rank ? 7 : 409600, "gradient");
}

static colld_status equal_bytes(colld_group *group, int rank)
{
    return colld_broadcast(group, in, rank ? 3 : 6, rank ? COLLD_I64 : COLLD_F32, 0, NULL);
}

static colld_status ops(colld_group *group, int rank)
{
    return colld_all_reduce(group, in, out, 5, COLLD_F32, rank ? COLLD_MAX : COLLD_SUM, NULL);
}

static colld_status roots(colld_group *group, int rank)
{
    return colld_broadcast(group, in, 5, COLLD_F32, rank, NULL);
}

static colld_status kinds(colld_group *group, int rank)
{
    return rank ? colld_broadcast(group, in, 5, COLLD_F32, 1, NULL) : colld_barrier(group, NULL);
}

static colld_status send_counts(colld_group *group, int rank)
{
    if (rank >= PAIR)
        return colld_barrier(group, NULL);
    return rank ? colld_recv(group, out, 409598, COLLD_F32, 0, 9, NULL)
                : colld_send(group, in, 409600, COLLD_F32, 1, 9, NULL);
}

static const struct {
    colld_status (*call)(colld_group *group, int rank);
    const char *words[2];
} disputes[] = {
    {close_counts, {"count 409600", "count 409598"}},
    {distant_counts, {"count 409600", "count 4096"}},
    {nothing_against_one, {"count 0", "count 1"}},
    {keyed_counts, {"count 409600", "count 7"}},
    {equal_bytes, {"count 6, type f32", "count 3, type i64"}},
    {ops, {"op SUM", "op MAX"}},
    {roots, {") passed root ", ", but rank "}},
    {kinds, {"called barrier", "called broadcast"}},
    {send_counts, {"sends count 409600", "receives count 409598"}},
};

static void disagree_in_every_way(struct rank *rank)
{
    for (size_t i = 0; i < sizeof(disputes) / sizeof(disputes[0]); i++) {
        colld_group *group;
        EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &group));
        EXPECT_STATUS(disputes[i].call(group, rank->rank), COLLD_ERR_MISMATCH);
        EXPECT_ERROR_HAS(disputes[i].words[0]);
        EXPECT_ERROR_HAS(disputes[i].words[1]);
        char *cause = strdup(colld_last_error());
        EXPECT_STATUS(colld_barrier(group, NULL), COLLD_ERR_MISMATCH);
        EXPECT_ERROR_HAS(cause);
        free(cause);
        EXPECT_OK(colld_leave(group));
    }
    EXPECT_OK(checked_sum(rank->group, 1000, 1));
}

START_TEST(every_rank_is_told_both_sides_of_a_mismatch)
{
    run_job(_i < 3 ? "" : NO_BOARD,
            (struct job_spec){.layout = layouts[_i % 3], .run = disagree_in_every_way});
}
END_TEST

static void join_as(struct rank *rank, int claimed, int size, unsigned flags)
{
    colld_request *request;
    rank->options.flags = flags;
    rank->options.timeout_ms = -1;
    rank->options.request = &request;
    arrive(rank);
    await_phase(rank, 1);
    EXPECT_OK(colld_join(rank->client, rank->name, claimed, size, &rank->options, &rank->group));
    arrive(rank);
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_MISMATCH);
    colld_release(request);
}

static void claim_a_rank_twice(struct rank *rank)
{
    join_as(rank, rank->rank % 2, 4, 0);
    EXPECT_ERROR_HAS("two processes join as the same rank: rank ");
    EXPECT_ERROR_HAS(") and rank ");
}

static void differ_on_the_size(struct rank *rank)
{
    join_as(rank, rank->rank, rank->rank == 1 ? 3 : 4, 0);
    EXPECT_ERROR_HAS("says that the size is 3");
    EXPECT_ERROR_HAS("says that the size is 4");
    EXPECT_ERROR_HAS("rank 1 (pid ");
}

static void differ_on_the_flags(struct rank *rank)
{
    join_as(rank, rank->rank, 4, rank->rank == 1 ? COLLD_REPRODUCIBLE : 0);
    EXPECT_ERROR_HAS("joins with COLLD_REPRODUCIBLE");
    EXPECT_ERROR_HAS("joins without COLLD_REPRODUCIBLE");
}

START_TEST(joins_that_conflict_fail_at_once)
{
    void (*const conflicts[])(struct rank *) = {claim_a_rank_twice, differ_on_the_size,
                                                differ_on_the_flags};
    struct scenario scenario = scenario_start_job(
        "",
        (struct job_spec){
            .layout = _i % 2 ? "1021" : "0000", .unjoined = true, .run = conflicts[_i / 2]},
        0);
    /* The coordinator is held, so that the claims come together however busy the machine is. */
    await_arrivals(&scenario, 4);
    freeze(scenario.cluster->daemons[0].pid);
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 8);
    kill(scenario.cluster->daemons[0].pid, SIGCONT);
    scenario_end(&scenario);
}
END_TEST

SUITE(mismatch)
{
    tcase_add_loop_test(tests, every_rank_is_told_both_sides_of_a_mismatch, 0, 4);
    tcase_add_loop_test(tests, joins_that_conflict_fail_at_once, 0, 6);
}
