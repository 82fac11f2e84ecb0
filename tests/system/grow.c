#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define NAME "growing"

/* Members, newcomers, and the daemon at which they meet. */
static const struct {
    const char *members, *newcomers;
    int coordinator;
} layouts[] = {{"000", "00", 0}, {"010", "12", 0}, {"112", "10", 0}, {"001", "22", 1}};

static colld_status wait_to_be_admitted(struct rank *rank)
{
    return colld_join(rank->client, NAME, COLLD_ANY_RANK, 0, &rank->options, &rank->group);
}

static struct scenario start_members(struct cluster *cluster, const char *layout, int coordinator,
                                     void (*run)(struct rank *rank))
{
    struct job_spec spec = {.layout = layout, .name = NAME, .run = run};
    spec.options.coordinator = cluster->daemons[coordinator].address;
    return scenario_start_on(cluster, spec, 0);
}

static struct test_job start_newcomers(const struct scenario *members, const char *layout,
                                       int coordinator, void (*run)(struct rank *rank))
{
    struct job_spec spec = {
        .layout = layout, .unjoined = true, .run = run, .argument = members->shared};
    spec.options.coordinator = members->cluster->daemons[coordinator].address;
    return job_start(members->cluster, spec);
}

static bool why_says(const struct cluster *cluster, int daemon, const char *part)
{
    struct output output = shell("collctl --socket %s why", cluster->daemons[daemon].socket);
    bool found = strstr(output.text, part);
    free(output.text);
    return found;
}

/* Nothing tells a member when a newcomer's claim has arrived, so it keeps asking. */
static void grow_to(struct rank *rank, int size, int most, const colld_join_options *options)
{
    while (colld_size(rank->group) < size) {
        colld_group *larger;
        int before = colld_size(rank->group);
        AWAIT((EXPECT_OK(colld_grow(rank->group, most, options, &larger)), larger));
        EXPECT(colld_size(larger) > before && colld_size(larger) - before <= most);
        EXPECT(colld_rank(larger) == colld_rank(rank->group));
        for (int i = 0; i <= colld_size(larger); i++)
            EXPECT(colld_parent_rank(larger, i) == (i < before ? i : -1));
        EXPECT_OK(checked_sum(rank->group, 10, 1));
        EXPECT_OK(colld_leave(rank->group));
        rank->group = larger;
        EXPECT_OK(checked_sum(larger, 100000, 2));
    }
}

static void expect_admission(struct rank *rank, int first_rank)
{
    EXPECT_OK(wait_to_be_admitted(rank));
    EXPECT(colld_rank(rank->group) >= first_rank);
    EXPECT(colld_parent_rank(rank->group, colld_rank(rank->group)) == -1);
    EXPECT(colld_parent_rank(rank->group, first_rank - 1) == first_rank - 1);
    EXPECT_OK(checked_sum(rank->group, 100000, 2));
}

static void end_growth(struct scenario *members, struct test_job *newcomers)
{
    job_wait(newcomers);
    scenario_end(members);
}

static void grow_to_five(struct rank *rank)
{
    grow_to(rank, 5, shared_state_of(rank)->variant, NULL);
}

static void grow_from_three(struct rank *rank)
{
    colld_group *larger = rank->group;
    EXPECT_OK(colld_grow(rank->group, INT_MAX, NULL, &larger));
    EXPECT(!larger);
    arrive(rank);
    await_phase(rank, 1);
    grow_to_five(rank);
}

static void join_three(struct rank *rank)
{
    expect_admission(rank, 3);
    grow_to_five(rank);
}

START_TEST(newcomers_get_the_ranks_after_the_last)
{
    int coordinator = layouts[_i / 2].coordinator;
    struct scenario members =
        start_members(cluster_new(3, ""), layouts[_i / 2].members, coordinator, grow_from_three);
    await_arrivals(&members, 3);
    members.shared->variant = _i % 2 ? INT_MAX : 1;
    struct test_job newcomers =
        start_newcomers(&members, layouts[_i / 2].newcomers, coordinator, join_three);
    AWAIT(why_says(members.cluster, layouts[_i / 2].newcomers[0] - '0', "waits to be admitted"));
    set_phase(&members, 1);
    end_growth(&members, &newcomers);
}
END_TEST

static void join_two(struct rank *rank)
{
    expect_admission(rank, 2);
}

static void replace_rank_zero(struct rank *rank)
{
    colld_group *group;
    arrive(rank);
    if (rank->rank == 0)
        wait_to_be_killed();
    await_phase(rank, 1);
    EXPECT_OK(colld_shrink(rank->group, NULL, 0, 2, NULL, &group));
    EXPECT_OK(colld_leave(rank->group));
    rank->group = group;
    EXPECT_STATUS(colld_grow(rank->group, 1, NULL, &group), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS(rank->cluster->daemons[0].address);
    EXPECT(!group);
    grow_to(rank, 3, 1, &(colld_join_options){.coordinator = rank->cluster->daemons[2].address});
    /* The larger group keeps that coordinator. */
    EXPECT_OK(colld_grow(rank->group, 1, NULL, &group));
    EXPECT(!group);
}

static void join_two_and_ask_again(struct rank *rank)
{
    colld_group *larger;
    join_two(rank);
    EXPECT_OK(colld_grow(rank->group, 1, NULL, &larger));
    EXPECT(!larger);
}

START_TEST(a_shrunk_group_whose_coordinator_has_died_grows_at_another)
{
    struct scenario members = start_members(cluster_new(3, ""), "012", 0, replace_rank_zero);
    await_arrivals(&members, 3);
    cluster_end_daemon(members.cluster, 0, SIGKILL);
    job_kill(&members.job, 0);
    struct test_job newcomers = start_newcomers(&members, "1", 2, join_two_and_ask_again);
    set_phase(&members, 1);
    end_growth(&members, &newcomers);
}
END_TEST

static void grow_to_three(struct rank *rank)
{
    colld_group *larger;
    EXPECT_OK(colld_grow(rank->group, 1, NULL, &larger));
    EXPECT(!larger);
    arrive(rank);
    await_phase(rank, 1);
    grow_to(rank, 3, 1, NULL);
}

/* Daemon 0 has the group, daemon 1 the lobby, and daemon 2 the newcomer. A cordon keeps only new
 * jobs out. */
START_TEST(a_newcomer_goes_on_waiting_through_an_upgrade)
{
    struct scenario members = start_members(cluster_new(3, ""), "00", 1, grow_to_three);
    await_arrivals(&members, 2);
    struct test_job newcomers = start_newcomers(&members, "2", 1, join_two);
    AWAIT(why_says(members.cluster, 2, "waits to be admitted"));
    struct output output = shell("export COLLD_SOCKET=%s; collctl cordon && collctl upgrade",
                                 members.cluster->daemons[_i].socket);
    ck_assert_msg(output.status == 0, "%s", output.text);
    free(output.text);
    set_phase(&members, 1);
    end_growth(&members, &newcomers);
}
END_TEST

static void grow_after_a_mismatch(struct rank *rank)
{
    colld_group *larger;
    int32_t pair[2] = {1, 1};
    if (rank->rank)
        EXPECT_OK(colld_all_reduce(rank->group, pair, pair, 2, COLLD_I32, COLLD_MIN, NULL));
    else
        EXPECT_STATUS(colld_grow(rank->group, 1, NULL, &larger), COLLD_ERR_MISMATCH);
    grow_to(rank, 3, 1, NULL);
}

START_TEST(a_growth_that_met_another_call_does_not_spoil_the_next)
{
    struct scenario members = start_members(cluster_new(1, ""), "00", 0, grow_after_a_mismatch);
    struct test_job newcomers = start_newcomers(&members, "0", 0, join_two);
    end_growth(&members, &newcomers);
}
END_TEST

static void ask_in_vain(struct rank *rank)
{
    colld_group *larger;
    await_phase(rank, 1);
    EXPECT_OK(colld_grow(rank->group, 1, NULL, &larger));
    EXPECT(!larger);
    EXPECT_OK(checked_sum(rank->group, 10, 1));
}

static void wait_for_ever(struct rank *rank)
{
    EXPECT_STATUS(wait_to_be_admitted(rank), COLLD_ERR_UNAVAILABLE);
    wait_to_be_killed();
}

/* A frozen daemon's newcomer is invited, and never comes. */
START_TEST(a_newcomer_that_has_gone_is_not_admitted)
{
    struct scenario members =
        start_members(cluster_new(2, SHORT_PEER_TIMEOUT), "00", 0, ask_in_vain);
    struct test_job newcomers = start_newcomers(&members, "1", 0, wait_for_ever);
    AWAIT(why_says(members.cluster, 1, "waits to be admitted"));
    if (_i == 0) {
        job_kill(&newcomers, 0);
        AWAIT(!why_says(members.cluster, 1, "waits to be admitted"));
    } else {
        freeze(members.cluster->daemons[1].pid);
    }
    set_phase(&members, 1);
    job_wait(&members.job);
    if (_i == 1) {
        job_kill(&newcomers, 0);
        kill(members.cluster->daemons[1].pid, SIGCONT);
    }
    scenario_end(&members);
}
END_TEST

static void ask_until_phase_one(struct rank *rank)
{
    for (int phase = 0; !phase;) {
        colld_group *larger;
        EXPECT_OK(colld_grow(rank->group, 1, NULL, &larger));
        EXPECT(!larger);
        phase = shared_state_of(rank)->phase;
        EXPECT_OK(colld_all_reduce(rank->group, &phase, &phase, 1, COLLD_I32, COLLD_MAX, NULL));
    }
}

static void be_turned_away(struct rank *rank)
{
    colld_join_options options = rank->options;
    colld_group *group;
    options.timeout_ms = 100;
    EXPECT_STATUS(colld_join(rank->client, "other", COLLD_ANY_RANK, 0, &options, &group),
                  COLLD_ERR_TIMEOUT);
    EXPECT_ERROR_HAS("\"other\": timed out waiting ");
    rank->options.flags = COLLD_REPRODUCIBLE;
    EXPECT_STATUS(wait_to_be_admitted(rank), COLLD_ERR_MISMATCH);
    EXPECT_ERROR_HAS("COLLD_REPRODUCIBLE, which the group lacks");
}

START_TEST(a_newcomer_with_another_name_or_other_flags_is_not_admitted)
{
    struct scenario members = start_members(cluster_new(2, ""), "01", 0, ask_until_phase_one);
    struct test_job newcomers = start_newcomers(&members, "1", 0, be_turned_away);
    job_wait(&newcomers);
    set_phase(&members, 1);
    scenario_end(&members);
}
END_TEST

static void grow_without_blocking(struct rank *rank)
{
    colld_group *larger = NULL;
    colld_request *request;
    for (int tries = 0; colld_size(larger) < 3; tries++) {
        EXPECT_OK(colld_leave(larger));
        EXPECT_OK(colld_grow(rank->group, 1, &(colld_join_options){.request = &request}, &larger));
        EXPECT_OK(checked_sum(rank->group, 10, 1));
        EXPECT_OK(colld_wait(request, -1));
        colld_release(request);
        if (tries)
            continue;
        EXPECT(colld_size(larger) == 0 && colld_rank(larger) == -1);
        EXPECT_STATUS(colld_barrier(larger, NULL), COLLD_ERR_INVALID);
        EXPECT_ERROR_HAS("nobody waited");
        arrive(rank);
    }
    EXPECT_OK(checked_sum(larger, 100000, 2));
}

START_TEST(other_calls_go_on_beside_an_asynchronous_growth)
{
    struct scenario members = start_members(cluster_new(2, ""), "01", 1, grow_without_blocking);
    await_arrivals(&members, 2);
    struct test_job newcomers = start_newcomers(&members, "0", 1, join_two);
    end_growth(&members, &newcomers);
}
END_TEST

static void pass_bad_arguments(struct rank *rank)
{
    colld_group *group;
    EXPECT_STATUS(colld_grow(rank->group, -1, NULL, &group), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_grow(rank->group, 1, NULL, NULL), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_grow(NULL, 1, NULL, &group), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_join(rank->client, NAME, COLLD_ANY_RANK, 2, NULL, &group),
                  COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_join(rank->client, NAME, 0, 0, NULL, &group), COLLD_ERR_INVALID);
    /* Only rank 0's daemon sees this, and the other rank must not wait for it. */
    colld_join_options options = {.coordinator = "127.0.0.1:0", .timeout_ms = -1};
    EXPECT_STATUS(colld_grow(rank->group, 1, &options, &group),
                  rank->rank ? COLLD_ERR_LOST : COLLD_ERR_INVALID);
    EXPECT_ERROR_HAS(rank->rank ? "cannot grow: rank 0 (pid " : "is not of the form");
    EXPECT_OK(colld_grow(rank->group, rank->rank, &options, &group));
    EXPECT(!group);
    EXPECT_OK(checked_sum(rank->group, 10, 1));

    int32_t pair[2] = {1, 1};
    if (rank->rank)
        EXPECT_OK(colld_all_reduce(rank->group, pair, pair, 2, COLLD_I32, COLLD_MIN, NULL));
    else
        EXPECT_STATUS(colld_grow(rank->group, 1, NULL, &group), COLLD_ERR_MISMATCH);
}

START_TEST(a_refused_growth_breaks_nothing)
{
    run_job("", (struct job_spec){.layout = "01", .run = pass_bad_arguments});
}
END_TEST

/* The spare waits before the job starts. The script kills rank 0 at its first step. */
START_TEST(the_training_example_replaces_a_killed_rank)
{
    struct cluster *cluster = cluster_new(2, "");
    struct output output = shell(
        "export COLLD_COORDINATOR=%s COLLD_GROUP=train COLLD_SIZE=3; "
        "start() { COLLD_RANK=$1 COLLD_SOCKET=$2 sh -c "
        "'echo rank $COLLD_RANK $$; exec \"$0\" \"$0\" 100' '%s' & }; a=%s; b=%s; "
        "{ start any $b; until collctl --socket $b why | grep -q admitted; do sleep 0.01; done; "
        "start 0 $a; start 1 $a; start 2 $b; wait; } 2>&1 | "
        "while read -r first second rest; do echo $first $second $rest; "
        "case \"$first $second\" in 'rank 0') pid=$rest;; 'step 1') kill -9 $pid;; esac; done",
        cluster->daemons[0].address, build_path("examples/train").chars, cluster->daemons[0].socket,
        cluster->daemons[1].socket);
    const char *const lines[] = {"rank 0 (pid ", "2 ranks go on after step ",
                                 "3 ranks go on after step ", "step 100 loss",
                                 "the weights are equal on all 3 ranks"};
    const char *rest = output.text;
    for (size_t i = 0; i < 5; i++)
        ck_assert_msg((rest = strstr(rest, lines[i])), "no \"%s\" in: %s", lines[i], output.text);
    ck_assert_msg(!strstr(output.text, "train: "), "%s", output.text);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

SUITE(grow)
{
    tcase_add_loop_test(tests, newcomers_get_the_ranks_after_the_last, 0, 8);
    tcase_add_test(tests, a_shrunk_group_whose_coordinator_has_died_grows_at_another);
    tcase_add_loop_test(tests, a_newcomer_goes_on_waiting_through_an_upgrade, 0, 3);
    tcase_add_test(tests, a_growth_that_met_another_call_does_not_spoil_the_next);
    tcase_add_loop_test(tests, a_newcomer_that_has_gone_is_not_admitted, 0, 2);
    tcase_add_test(tests, a_newcomer_with_another_name_or_other_flags_is_not_admitted);
    tcase_add_test(tests, other_calls_go_on_beside_an_asynchronous_growth);
    tcase_add_test(tests, a_refused_growth_breaks_nothing);
    tcase_add_test(tests, the_training_example_replaces_a_killed_rank);
}
