/* Errors and collctl in the user's terms: descriptions, global ranks, sites and culprits. */
#include <jansson.h>
#include <stdlib.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define STALL_SOON "--stall-warning 100ms"

/* On the board, through one daemon, and across hosts. */
static const struct {
    const char *flags, *layout;
} places[] = {{STALL_SOON, "0000"}, {STALL_SOON NO_BOARD, "0000"}, {STALL_SOON, "0101"}};

static struct scenario start(int place, void (*run)(struct rank *rank))
{
    struct job_spec spec = {.name = "train", .layout = places[place].layout, .run = run};
    return scenario_start_job(places[place].flags, spec, 0);
}

static struct output collctl(const struct scenario *scenario, const char *arguments)
{
    return shell("collctl --socket %s %s", scenario->cluster->daemons[0].socket, arguments);
}

static void expect_json(const struct scenario *scenario, const char *arguments, const char *part)
{
    struct output output = collctl(scenario, arguments);
    json_t *value = json_loads(output.text, 0, NULL);
    ck_assert_msg(value, "%s gave: %s", arguments, output.text);
    char *compact = json_dumps(value, JSON_COMPACT);
    ck_assert_msg(strstr(compact, part), "%s is not in: %.3000s", part, compact);
    free(compact);
    json_decref(value);
    free(output.text);
}

/* Ranks 0 and 1 form one row of a 2x2 mesh, and ranks 2 and 3 the other. */
static colld_group *row_of(struct rank *rank, const char *description)
{
    colld_group *row;
    colld_join_options options = {.description = rank->rank < 2 ? "other" : description};
    EXPECT_OK(colld_split(rank->group, rank->rank / 2, 0, &options, &row));
    return row;
}

static colld_status sum_at(colld_group *group, size_t count, colld_call call)
{
    static float values[8];
    return colld_all_reduce(group, values, values, count, COLLD_F32, COLLD_SUM, &call);
}

static void expect_culprits(const colld_group *group, int count, int first, int second)
{
    int ranks[3] = {-1, -1, -1};
    int global_ranks[3];
    EXPECT(colld_last_culprits(NULL, NULL, 0) == count);
    EXPECT(colld_last_culprits(ranks, global_ranks, 3) == count);
    for (int i = 0; i < count; i++)
        EXPECT(global_ranks[i] == colld_global_rank(group, ranks[i]));
    EXPECT(ranks[0] == first && ranks[1] == second && ranks[2] == -1);
}

static void stick_in_a_mesh(struct rank *rank)
{
    colld_group *row = row_of(rank, "tp");
    colld_request *request;
    EXPECT(colld_global_rank(row, colld_rank(row)) == rank->rank);
    EXPECT_OK(sum_at(row, 1, (colld_call){.site = "train.c:200"}));
    if (rank->rank == 2)
        EXPECT_OK(sum_at(
            row, 1,
            (colld_call){.site = "train.c:212", .request = &request, .flags = COLLD_WILL_WAIT}));
    arrive(rank);
    await_phase(rank, 1);
    if (rank->rank == 2) {
        EXPECT_OK(colld_expire(request));
        EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_TIMEOUT);
        colld_release(request);
    }
    if (rank->rank >= 2) {
        AWAIT(colld_group_status(row) == COLLD_ERR_TIMEOUT);
        EXPECT_ERROR_HAS("group \"tp\" (train/1.1), all_reduce 2 at train.c:212: timed out");
        EXPECT_ERROR_HAS(": global rank 3, group rank 1 (pid ");
        EXPECT_ERROR_HAS("has not called (its last call was all_reduce 1 at train.c:200, ");
        expect_culprits(row, 1, 1, -1);
    }
    arrive(rank);
    await_phase(rank, 2);
}

START_TEST(a_stuck_rank_is_named_with_its_group_and_its_last_site)
{
    struct scenario scenario = start(_i, stick_in_a_mesh);
    await_arrivals(&scenario, 4);
    AWAIT(output_has(collctl(&scenario, "why tp"), "): global rank 3 is missing\n"));
    EXPECT_OUTPUT(collctl(&scenario, "why tp"), 0, "group \"tp\" (train/1.1, ");
    EXPECT_OUTPUT(collctl(&scenario, "why tp"), 0, "all_reduce 2 at train.c:212 for global rank 3");
    EXPECT_OUTPUT(collctl(&scenario, "why tp"), 0, "last call was all_reduce 1 at train.c:200, ");
    EXPECT_OUTPUT(collctl(&scenario, "ops tp"), 0, "all_reduce 2 at train.c:212");
    EXPECT_OUTPUT(collctl(&scenario, "ops tp"), 0, "1 (global 3)");
    EXPECT_OUTPUT(collctl(&scenario, "groups"), 0, "  tp\n");
    expect_json(&scenario, "why tp --json", "\"group\":\"train/1.1\"");
    expect_json(&scenario, "why tp --json", "\"culprits\":[1]");
    expect_json(&scenario, "why tp --json", "\"description\":\"tp\",\"global_culprits\":[3]");
    expect_json(&scenario, "ops tp --json", "\"global_arrived\":[2],\"global_missing\":[3]");
    expect_json(&scenario, "groups --json", "\"description\":\"tp\",\"global_ranks\":[2");
    expect_json(&scenario, "trace tp", "\"name\":\"global rank 3, group rank 1 (pid ");
    expect_json(&scenario, "trace tp", "\"outcome\":\"succeeded\",\"site\":\"train.c:200\"");
    expect_json(&scenario, "trace tp", "\"outcome\":\"in flight\",\"site\":\"train.c:212\"");
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 8);
    expect_json(&scenario, "why tp --json", "\"global_culprits\":[3]");
    set_phase(&scenario, 2);
    scenario_end(&scenario);
}
END_TEST

static colld_status counts(colld_group *group, int rank, colld_call call)
{
    return sum_at(group, 1 + (size_t)rank, call);
}

static colld_status keyed_counts(colld_group *group, int rank, colld_call call)
{
    call.key = "gradient";
    return counts(group, rank, call);
}

static colld_status transfer(colld_group *group, int rank, colld_call call)
{
    int values[2] = {0};
    return rank ? colld_recv(group, values, 2, COLLD_I32, 0, 9, &call)
                : colld_send(group, values, 1, COLLD_I32, 1, 9, &call);
}

static colld_status uneven(colld_group *group, int rank, colld_call call)
{
    int in[2] = {0};
    int out[3];
    return colld_all_to_all_v(group, in, (size_t[]){1, 1}, out, (size_t[]){1 + (size_t)rank, 1},
                              COLLD_I32, &call);
}

static void disagree(struct rank *rank)
{
    colld_status (*const disputes[])(colld_group *, int, colld_call) = {counts, keyed_counts,
                                                                        transfer, uneven};
    for (size_t i = 0; i < sizeof(disputes) / sizeof(*disputes); i++) {
        colld_group *row = row_of(rank, "tp");
        int own = colld_rank(row);
        EXPECT_STATUS(disputes[i](row, own, (colld_call){.site = own ? "b.c:2" : "a.c:1"}),
                      COLLD_ERR_MISMATCH);
        EXPECT_ERROR_HAS(") at a.c:1 ");
        EXPECT_ERROR_HAS(") at b.c:2 ");
        EXPECT(strstr(colld_last_error(), "a.c:1") < strstr(colld_last_error(), "group rank 1") ||
               rank->rank < 2);
        EXPECT_ERROR_HAS(rank->rank < 2 ? ", but rank 1 (" : ", but global rank 3, group rank 1 (");
        expect_culprits(row, 2, 0, 1);
        EXPECT_OK(colld_leave(row));
    }
}

START_TEST(a_mismatch_has_the_site_of_each_side)
{
    struct scenario scenario = start(_i, disagree);
    scenario_end(&scenario);
}
END_TEST

static void leave_and_shrink(struct rank *rank)
{
    colld_group *survivors;
    colld_group *pair;
    rank->options.description = "job";
    rank->options.global_rank = &(int){-1};
    EXPECT_STATUS(colld_join(rank->client, rank->name, rank->rank, 4, &rank->options, &rank->group),
                  COLLD_ERR_INVALID);
    rank->options.global_rank = &(int){40 - 10 * rank->rank};
    EXPECT_OK(colld_join(rank->client, rank->name, rank->rank, 4, &rank->options, &rank->group));
    if (rank->rank == 1) {
        EXPECT_OK(colld_leave(rank->group));
        rank->group = NULL;
        return;
    }
    EXPECT_STATUS(colld_barrier(rank->group, &(colld_call){.site = COLLD_HERE}), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("barrier 1 at tests/system/labels.c:");
    EXPECT_ERROR_HAS("global rank 30, group rank 1 (pid ");
    int culprit;
    EXPECT(colld_last_culprits(&culprit, NULL, 1) == 1 && culprit == 1);

    EXPECT_OK(colld_shrink(rank->group, &culprit, 1, 3, NULL, &survivors));
    EXPECT(colld_global_rank(survivors, 1) == 20 && colld_global_rank(survivors, 3) == -1);
    EXPECT_OK(colld_split(survivors, 0, -rank->rank, NULL, &pair));
    EXPECT(colld_global_rank(pair, 0) == 10 && colld_global_rank(pair, 2) == 40);
    EXPECT_OK(colld_barrier(pair, NULL));
    if (rank->rank == 3)
        EXPECT_OK(colld_abort(survivors, NULL));
    AWAIT(colld_group_status(survivors) == COLLD_ERR_ABORTED);
    EXPECT_ERROR_HAS("group \"job\" (");
    expect_culprits(survivors, 1, 2, -1);
    EXPECT_STATUS(colld_barrier(NULL, NULL), COLLD_ERR_INVALID);
    expect_culprits(survivors, 0, -1, -1);
    EXPECT_OK(colld_barrier(pair, NULL));
}

START_TEST(labels_outlast_a_shrink_and_a_split)
{
    run_job("", (struct job_spec){
                    .layout = _i ? "0112" : "0000", .unjoined = true, .run = leave_and_shrink});
}
END_TEST

static void join_without_two(struct rank *rank)
{
    rank->options.description = "tp";
    rank->options.timeout_ms = rank->rank ? 1 : -1;
    if (rank->rank)
        await_phase(rank, 1);
    EXPECT_STATUS(
        colld_join(rank->client, rank->name, 2 * rank->rank, 4, &rank->options, &rank->group),
        COLLD_ERR_TIMEOUT);
    EXPECT_ERROR_HAS("group \"tp\" (train): timed out with 2 of 4 ranks joined");
    int ranks[3] = {0};
    EXPECT(colld_last_culprits(NULL, ranks, 1) == 2 && ranks[0] == 1 && ranks[1] == 0);
    EXPECT(colld_last_culprits(ranks, NULL, 3) == 2 && ranks[0] == 1 && ranks[1] == 3);
}

START_TEST(a_group_that_is_forming_has_its_description_and_culprits)
{
    struct job_spec spec = {
        .name = "train", .layout = _i ? "10" : "00", .unjoined = true, .run = join_without_two};
    struct scenario scenario = scenario_start_job("", spec, 0);
    AWAIT(output_has(collctl(&scenario, "why tp"), "1 of 4 ranks have joined"));
    EXPECT_OUTPUT(collctl(&scenario, "why tp"), 0, "group \"tp\" (train): ");
    expect_json(&scenario, "groups --json", "\"description\":\"tp\"");
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

#define TWENTY "01234567890123456789"

static void give_odd_labels(struct rank *rank)
{
    colld_group *row = row_of(rank, "a\"\\\n\033[2J\xff%s" TWENTY TWENTY TWENTY);
    /* The cut falls within the two bytes of the first letter. */
    EXPECT_OK(sum_at(row, 1, (colld_call){.site = "lost/\xc3\xa9" TWENTY TWENTY TWENTY ":1"}));
    EXPECT_OK(sum_at(row, 1, (colld_call){0}));
    EXPECT_STATUS(counts(row, colld_rank(row), (colld_call){.site = "\xc3\xa9\033\n\xff\"%n"}),
                  COLLD_ERR_MISMATCH);
    EXPECT_ERROR_HAS(" at \xc3\xa9???\"%n passed");
    if (rank->rank >= 2)
        EXPECT_ERROR_HAS("group \"a\"\\??[2J?%s" TWENTY TWENTY "012345678901\" (");
    arrive(rank);
    await_phase(rank, 1);
}

START_TEST(labels_are_cut_and_stay_text)
{
    struct scenario scenario = start(_i, give_odd_labels);
    await_arrivals(&scenario, 4);
    expect_json(&scenario, "trace train/1.1", "\"site\":\"" TWENTY TWENTY TWENTY ":1\"");
    expect_json(&scenario, "trace train/1.1", "\"outcome\":\"succeeded\"}");
    expect_json(&scenario, "groups --json", "\"description\":\"a\\\"\\\\??[2J?%s0");
    const char *const commands[] = {"why", "groups", "ops"};
    for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
        ck_assert(!output_has(collctl(&scenario, commands[i]), "\033"));
    ck_assert_int_eq(count_in_log(scenario.cluster, 0, "\033"), 0);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

SUITE(labels)
{
    tcase_add_loop_test(tests, a_stuck_rank_is_named_with_its_group_and_its_last_site, 0, 3);
    tcase_add_loop_test(tests, a_mismatch_has_the_site_of_each_side, 0, 3);
    tcase_add_loop_test(tests, labels_outlast_a_shrink_and_a_split, 0, 2);
    tcase_add_loop_test(tests, a_group_that_is_forming_has_its_description_and_culprits, 0, 2);
    tcase_add_loop_test(tests, labels_are_cut_and_stay_text, 0, 3);
}
