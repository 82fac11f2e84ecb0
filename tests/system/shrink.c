#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"

/* Rank 2 has a daemon to itself in all but the first two. */
static const char *const layouts[] = {"00000", "01101", "10201", "11022"};
static const char *const lone_layouts[] = {"01201", "11022", "10211"};

/* `before` lists, as digits, what each new rank must have been. */
static void expect_survivors(struct rank *rank, colld_group *survivors, const char *before)
{
    int size = (int)strlen(before);
    int own = rank->rank;
    int gathered[16];
    EXPECT_MSG(colld_size(survivors) == size, "%d survive, not %s", colld_size(survivors), before);
    EXPECT(before[colld_rank(survivors)] == '0' + own);
    EXPECT_OK(colld_all_gather(survivors, &own, gathered, 1, COLLD_I32, NULL));
    for (int i = 0; i < size; i++)
        EXPECT(gathered[i] == before[i] - '0' && colld_parent_rank(survivors, i) == gathered[i]);
    EXPECT(colld_parent_rank(survivors, size) == -1);
    EXPECT_OK(checked_sum(survivors, 100000, 1));
}

/* With no timeout, so that waiting for the wrong rank hangs. */
static colld_status shrink(struct rank *rank, const int *exclude, int count, int min_size,
                           colld_group **survivors)
{
    return colld_shrink(rank->group, exclude, count, min_size,
                        &(colld_join_options){.timeout_ms = -1}, survivors);
}

static void outlive_rank_two(struct rank *rank)
{
    colld_group *survivors;
    colld_group *second;
    arrive(rank);
    if (rank->rank == 2)
        wait_to_be_killed();
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
    EXPECT_OK(shrink(rank, NULL, 0, 3, &survivors));
    EXPECT_STATUS(shrink(rank, NULL, 0, 1, &second), COLLD_ERR_INVALID);
    EXPECT_ERROR_HAS("only one successor");
    EXPECT_STATUS(colld_group_status(rank->group), COLLD_ERR_LOST);
    EXPECT_OK(colld_leave(rank->group));
    expect_survivors(rank, survivors, "0134");
}

START_TEST(survivors_go_on_without_a_killed_rank)
{
    struct scenario scenario = scenario_start("", layouts[_i], outlive_rank_two);
    await_arrivals(&scenario, 5);
    job_kill(&scenario.job, 2);
    scenario_end(&scenario);
}
END_TEST

START_TEST(survivors_go_on_without_a_killed_daemon)
{
    struct scenario scenario = scenario_start("", lone_layouts[_i], outlive_rank_two);
    await_arrivals(&scenario, 5);
    cluster_end_daemon(scenario.cluster, lone_layouts[_i][2] - '0', SIGKILL);
    job_kill(&scenario.job, 2);
    scenario_end(&scenario);
}
END_TEST

static void outlive_rank_zero(struct rank *rank)
{
    colld_group *survivors;
    arrive(rank);
    if (rank->rank == 0)
        wait_to_be_killed();
    await_phase(rank, 1);
    EXPECT_OK(shrink(rank, NULL, 0, 3, &survivors));
    expect_survivors(rank, survivors, "123");
}

START_TEST(the_next_daemon_coordinates_when_the_lowest_cannot)
{
    struct scenario scenario = scenario_start(SHORT_PEER_TIMEOUT, "0121", outlive_rank_zero);
    await_arrivals(&scenario, 4);
    if (_i == 0)
        job_kill(&scenario.job, 0);
    else if (_i == 1)
        cluster_end_daemon(scenario.cluster, 0, SIGKILL);
    else
        freeze(scenario.cluster->daemons[0].pid);
    set_phase(&scenario, 1);
    await_others(&scenario, 0);
    scenario_end(&scenario);
}
END_TEST

static void shrink_while_rank_two_dies(struct rank *rank)
{
    colld_group *survivors;
    colld_request *request;
    if (rank->rank == 2) {
        arrive(rank);
        wait_to_be_killed();
    }
    EXPECT_OK(colld_shrink(rank->group, NULL, 0, 0,
                           &(colld_join_options){.timeout_ms = -1, .request = &request},
                           &survivors));
    EXPECT_STATUS(colld_group_status(rank->group), COLLD_ERR_ABORTED);
    EXPECT_STATUS(colld_wait(request, 50), COLLD_PENDING);
    EXPECT(colld_size(survivors) == -1);
    EXPECT_OK(colld_leave(rank->group));
    arrive(rank);
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    expect_survivors(rank, survivors, "0134");
}

START_TEST(a_rank_that_dies_during_the_shrink_is_no_longer_awaited)
{
    struct scenario scenario = scenario_start("", layouts[_i], shrink_while_rank_two_dies);
    await_arrivals(&scenario, 5);
    job_kill(&scenario.job, 2);
    scenario_end(&scenario);
}
END_TEST

static void exclude_rank_one(struct rank *rank)
{
    colld_group *survivors;
    arrive(rank);
    if (rank->rank == 1)
        wait_to_be_killed();
    await_phase(rank, 1);
    /* One rank's word is enough. */
    EXPECT_OK(shrink(rank, (int[]){1}, rank->rank == 3, 1, &survivors));
    expect_survivors(rank, survivors, "0234");
}

START_TEST(an_excluded_rank_is_not_awaited)
{
    struct scenario scenario = scenario_start("", layouts[_i], exclude_rank_one);
    await_arrivals(&scenario, 5);
    freeze(scenario.job.pids[1]);
    set_phase(&scenario, 1);
    await_others(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void all_exclude_rank_one(struct rank *rank)
{
    colld_group *survivors;
    colld_status status = shrink(rank, (int[]){1}, 1, 2, &survivors);
    EXPECT_STATUS(status, rank->rank == 1 ? COLLD_ERR_LOST : COLLD_OK);
    if (rank->rank == 1)
        EXPECT(!survivors);
    else
        expect_survivors(rank, survivors, "02");
}

START_TEST(an_excluded_rank_that_calls_is_turned_away)
{
    run_job("", (struct job_spec){.layout = "010", .run = all_exclude_rank_one});
}
END_TEST

static void leave_rank_two_behind(struct rank *rank)
{
    colld_group *survivors;
    colld_join_options options = {.timeout_ms = 1000};
    meet(rank);
    if (rank->rank != 2) {
        EXPECT_OK(colld_shrink(rank->group, NULL, 0, 2, &options, &survivors));
        EXPECT(colld_size(survivors) == 2 && colld_parent_rank(survivors, 1) == 1);
        arrive(rank);
    }
    AWAIT(shared_state_of(rank)->arrivals >= 5);
    if (rank->rank == 2) {
        EXPECT_STATUS(shrink(rank, NULL, 0, 2, &survivors), COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("1 of its 3 ranks are left, and min_size is 2");
        arrive(rank);
    }
    AWAIT(shared_state_of(rank)->arrivals == 6);
}

START_TEST(a_rank_that_comes_after_the_timeout_cannot_form_a_rival)
{
    struct scenario scenario = scenario_start("", "011", leave_rank_two_behind);
    scenario_end(&scenario);
}
END_TEST

static void ask_for_too_many(struct rank *rank)
{
    colld_group *survivors;
    arrive(rank);
    if (rank->rank == 2)
        wait_to_be_killed();
    await_phase(rank, 1);
    EXPECT_STATUS(shrink(rank, NULL, 0, 5, &survivors), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("min_size is 5: rank 2 (pid ");
    arrive(rank);
    AWAIT(shared_state_of(rank)->arrivals == 9);
    EXPECT_OK(shrink(rank, NULL, 0, 4, &survivors));
    expect_survivors(rank, survivors, "0134");
}

START_TEST(too_few_survivors_fail_and_may_try_again)
{
    struct scenario scenario = scenario_start("", layouts[_i], ask_for_too_many);
    await_arrivals(&scenario, 5);
    job_kill(&scenario.job, 2);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void shrink_to_one(struct rank *rank)
{
    while (colld_size(rank->group) > 1) {
        colld_group *survivors;
        int size = colld_size(rank->group);
        if (colld_rank(rank->group) == 0)
            _exit(EXIT_SUCCESS);
        EXPECT_OK(shrink(rank, NULL, 0, size - 1, &survivors));
        EXPECT(colld_size(survivors) == size - 1 && colld_parent_rank(survivors, 0) == 1);
        EXPECT_OK(colld_leave(rank->group));
        rank->group = survivors;
    }
    EXPECT(rank->rank == rank->size - 1);
    EXPECT_OK(checked_sum(rank->group, 100, 1));
}

START_TEST(a_shrunk_group_shrinks_again)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = shrink_to_one});
}
END_TEST

static void pass_bad_arguments(struct rank *rank)
{
    colld_group *survivors;
    EXPECT_STATUS(shrink(rank, (int[]){2}, 1, 1, &survivors), COLLD_ERR_INVALID);
    EXPECT_STATUS(shrink(rank, (int[]){-1}, 1, 1, &survivors), COLLD_ERR_INVALID);
    EXPECT_STATUS(shrink(rank, NULL, 1, 1, &survivors), COLLD_ERR_INVALID);
    EXPECT_STATUS(shrink(rank, NULL, 0, -1, &survivors), COLLD_ERR_INVALID);
    EXPECT_STATUS(shrink(rank, NULL, 0, 1, NULL), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_shrink(NULL, NULL, 0, 1, NULL, &survivors), COLLD_ERR_INVALID);
    EXPECT_OK(checked_sum(rank->group, 10, 1));
}

START_TEST(a_refused_shrink_breaks_nothing)
{
    run_job("", (struct job_spec){.layout = "00", .run = pass_bad_arguments});
}
END_TEST

/* The victim takes part in the split's exchange of colors, and goes no further. */
static void split_without(struct rank *rank, int victim)
{
    colld_group *part;
    colld_request *request;
    colld_join_options options = {.timeout_ms = -1, .request = &request};
    if (rank->rank == victim) {
        EXPECT_OK(colld_split(rank->group, 0, 0, &options, &part));
        arrive(rank);
        wait_to_be_killed();
    }
    await_phase(rank, 1);
    EXPECT_OK(colld_split(rank->group, 0, 0, &options, &part));
    AWAIT(colld_size(part) > 0 || colld_wait(request, 0) != COLLD_PENDING);
    arrive(rank);
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS(victim ? "rank 2 (pid " : "rank 0 (pid ");
    colld_release(request);
    arrive(rank);
    AWAIT(shared_state_of(rank)->arrivals == 2 * rank->size - 1);
}

static void split_without_rank_two(struct rank *rank)
{
    split_without(rank, 2);
}

static void split_without_rank_zero(struct rank *rank)
{
    split_without(rank, 0);
}

START_TEST(a_split_whose_member_dies_does_not_wait_for_the_timeout)
{
    int victim = _i % 2 * 2;
    struct scenario scenario =
        scenario_start("", "0121", victim ? split_without_rank_two : split_without_rank_zero);
    await_arrivals(&scenario, 1);
    freeze(scenario.job.pids[victim]);
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 4);
    if (_i >= 2)
        cluster_end_daemon(scenario.cluster, victim, SIGKILL);
    job_kill(&scenario.job, victim);
    scenario_end(&scenario);
}
END_TEST

/* The script kills rank 0 the moment the first step is reported. The model learns from its own
 * program, which is as good a file as any. */
START_TEST(the_training_example_finishes_without_a_killed_rank)
{
    struct text train = build_path("examples/train");
    struct output output = shell(
        "collctl run -n 4 --daemons 2 --keep-going -- "
        "sh -c 'echo rank $COLLD_RANK $$; exec \"$0\" \"$0\" 100' '%s' 2>&1 | "
        "while read -r first second rest; do echo $first $second $rest; "
        "case \"$first $second\" in 'rank 0') pid=$rest;; 'step 1') kill -9 $pid;; esac; done",
        train.chars);
    const char *const lines[] = {"rank 0 (pid ", "3 ranks go on after step ", "step 100 loss",
                                 "the weights are equal on all 3 ranks"};
    for (size_t i = 0; i < 4; i++)
        ck_assert_msg(strstr(output.text, lines[i]), "no \"%s\" in: %s", lines[i], output.text);
    ck_assert_ptr_null(strstr(output.text, "exited with status"));
    free(output.text);
}
END_TEST

SUITE(shrink)
{
    tcase_add_test(tests, the_training_example_finishes_without_a_killed_rank);
    tcase_add_loop_test(tests, survivors_go_on_without_a_killed_rank, 0, 4);
    tcase_add_loop_test(tests, survivors_go_on_without_a_killed_daemon, 0, 3);
    tcase_add_loop_test(tests, the_next_daemon_coordinates_when_the_lowest_cannot, 0, 3);
    tcase_add_loop_test(tests, a_rank_that_dies_during_the_shrink_is_no_longer_awaited, 0, 3);
    tcase_add_loop_test(tests, an_excluded_rank_is_not_awaited, 0, 2);
    tcase_add_test(tests, an_excluded_rank_that_calls_is_turned_away);
    tcase_add_test(tests, a_rank_that_comes_after_the_timeout_cannot_form_a_rival);
    tcase_add_loop_test(tests, too_few_survivors_fail_and_may_try_again, 0, 2);
    tcase_add_loop_test(tests, a_shrunk_group_shrinks_again, 0, 4);
    tcase_add_test(tests, a_refused_shrink_breaks_nothing);
    tcase_add_loop_test(tests, a_split_whose_member_dies_does_not_wait_for_the_timeout, 0, 4);
}
