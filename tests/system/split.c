/* Splits, and joins that return at once. */
#include <stdio.h>

#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

static const char *const layouts[] = {"000000", "201102"};

static void check_values(const struct rank *rank, colld_group *group, bool rough)
{
    struct rank member = *rank;
    member.group = group;
    checked_call_run(&member, &(struct checked_call){.kind = CALL_ALL_REDUCE,
                                                     .type = COLLD_F32,
                                                     .op = COLLD_SUM,
                                                     .count = 40001,
                                                     .rough = rough});
}

static void expect_members(colld_group *part, const struct rank *rank, int size, const int *members)
{
    int gathered[JOB_MAX];
    EXPECT(colld_size(part) == size && members[colld_rank(part)] == rank->rank);
    EXPECT_OK(colld_all_gather(part, &rank->rank, gathered, 1, COLLD_I32, NULL));
    EXPECT(memcmp(gathered, members, size * sizeof(int)) == 0);
}

static void split_by_color(struct rank *rank)
{
    static const int colors[] = {7, 0, 7, -1, 7, 0};
    static const int orders[] = {5, 1, -3, 0, 5, 0};
    colld_group *part = rank->group;
    EXPECT_OK(colld_split(rank->group, colors[rank->rank], orders[rank->rank], NULL, &part));
    EXPECT(!part == (rank->rank == 3));
    EXPECT(colld_parent_rank(rank->group, 0) == -1);
    if (part) {
        const int *members = colors[rank->rank] ? (const int[]){2, 0, 4} : (const int[]){5, 1};
        int size = colors[rank->rank] ? 3 : 2;
        expect_members(part, rank, size, members);
        for (int i = -1; i <= size; i++)
            EXPECT(colld_parent_rank(part, i) == (i >= 0 && i < size ? members[i] : -1));
        check_values(rank, part, false);
    }
    check_values(rank, rank->group, false);
}

START_TEST(a_split_sorts_each_color_by_order_and_then_by_rank)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = split_by_color});
}
END_TEST

static void split_twice_and_leave(struct rank *rank)
{
    colld_group *all;
    colld_group *half;
    EXPECT_OK(colld_split(rank->group, 0, -rank->rank, NULL, &all));
    EXPECT_OK(colld_leave(rank->group));
    EXPECT_OK(colld_split(all, rank->rank % 2, 0, NULL, &half));
    expect_members(all, rank, 6, (const int[]){5, 4, 3, 2, 1, 0});
    EXPECT_OK(colld_leave(all));
    expect_members(half, rank, 3, rank->rank % 2 ? (const int[]){5, 3, 1} : (const int[]){4, 2, 0});
    check_values(rank, half, true);
}

START_TEST(a_part_outlives_its_parent_and_stays_reproducible)
{
    run_job("", (struct job_spec){.layout = layouts[_i],
                                  .options.flags = COLLD_REPRODUCIBLE,
                                  .run = split_twice_and_leave});
}
END_TEST

static void split_without_waiting(struct rank *rank)
{
    colld_group *parts[3];
    colld_request *requests[3];
    for (int i = 0; i < 3; i++)
        EXPECT_OK(colld_split(rank->group, rank->rank % (i + 1), 0,
                              &(colld_join_options){.request = &requests[i]}, &parts[i]));
    for (int i = 2; i >= 0; i--) {
        EXPECT_OK(colld_wait(requests[i], -1));
        colld_release(requests[i]);
        EXPECT(colld_size(parts[i]) == 6 / (i + 1) && colld_rank(parts[i]) == rank->rank / (i + 1));
        check_values(rank, parts[i], false);
        EXPECT_OK(colld_leave(parts[i]));
    }
}

START_TEST(several_splits_may_be_under_way)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = split_without_waiting});
}
END_TEST

static colld_request *start_join(const struct rank *rank, int as, int size, colld_group **group)
{
    colld_request *request;
    colld_join_options options = rank->options;
    options.request = &request;
    EXPECT_OK(colld_join(rank->client, "second", as, size, &options, group));
    return request;
}

static void be_two_ranks(struct rank *rank)
{
    struct rank members[] = {*rank, *rank};
    colld_request *joins[2];
    struct pending_call *calls[2];
    joins[0] = start_join(rank, rank->rank, 4, &members[0].group);
    EXPECT_STATUS(colld_wait(joins[0], 0), COLLD_PENDING);
    EXPECT_STATUS(colld_group_status(members[0].group), COLLD_PENDING);
    EXPECT_STATUS(colld_barrier(members[0].group, NULL), COLLD_ERR_INVALID);
    joins[1] = start_join(rank, 2 + rank->rank, 4, &members[1].group);
    for (int i = 0; i < 2; i++) {
        EXPECT_OK(colld_wait(joins[i], -1));
        colld_release(joins[i]);
        calls[i] = checked_call_start(
            &members[i],
            &(struct checked_call){.kind = CALL_ALL_TO_ALL, .type = COLLD_I64, .count = 20000});
    }
    for (int i = 0; i < 2; i++)
        checked_call_finish(calls[i]);
}

START_TEST(one_thread_can_be_several_ranks)
{
    run_job("", (struct job_spec){.layout = _i ? "10" : "00", .run = be_two_ranks});
}
END_TEST

static void form_subgroups(struct rank *rank)
{
    static const int wrong[][3] = {{0, 1, 1}, {0, 1, 3}, {0, 1, -1}};
    colld_group *part;
    for (size_t i = 0; i < 3; i++)
        EXPECT_STATUS(colld_subgroup(rank->group, wrong[i], 3, NULL, &part), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_subgroup(rank->group, NULL, 1, NULL, &part), COLLD_ERR_INVALID);
    for (int broken = 0; broken < 2; broken++) {
        EXPECT_STATUS(colld_subgroup(rank->group, (int[]){2, 0}, 2, NULL, &part),
                      rank->rank == 1 ? COLLD_ERR_INVALID : COLLD_OK);
        if (part) {
            EXPECT(colld_rank(part) == !rank->rank && colld_parent_rank(part, 0) == 2);
            EXPECT(colld_global_rank(part, 0) == 2);
            EXPECT_OK(colld_barrier(part, NULL));
            EXPECT_OK(colld_leave(part));
        }
        if (broken)
            return;
        EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &part));
        EXPECT_OK(colld_barrier(part, NULL));
        EXPECT_OK(colld_abort(rank->group, "a test"));
    }
}

START_TEST(only_its_members_form_a_subgroup_even_of_a_broken_group)
{
    run_job("", (struct job_spec){.layout = _i ? "011" : "000", .run = form_subgroups});
}
END_TEST

SUITE(split)
{
    tcase_add_loop_test(tests, only_its_members_form_a_subgroup_even_of_a_broken_group, 0, 2);
    tcase_add_loop_test(tests, a_split_sorts_each_color_by_order_and_then_by_rank, 0, 2);
    tcase_add_loop_test(tests, a_part_outlives_its_parent_and_stays_reproducible, 0, 2);
    tcase_add_loop_test(tests, several_splits_may_be_under_way, 0, 2);
    tcase_add_loop_test(tests, one_thread_can_be_several_ranks, 0, 2);
}
