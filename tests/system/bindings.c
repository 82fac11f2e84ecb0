/* What libcolld has for other languages' types and clocks: labels, and colld_expire. */
#include "tests/support/cluster.h"
#include "tests/support/suite.h"

static const char *const layouts[] = {"00", "01"};

static void pass_labels(struct rank *rank)
{
    char byte = (char)rank->rank;
    colld_group *part;
    EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &part));
    EXPECT_STATUS(
        colld_broadcast(part, &byte, 1, COLLD_LABELLED(COLLD_U8, COLLD_LABEL_MAX + 1), 1, NULL),
        COLLD_ERR_INVALID);
    EXPECT_OK(colld_broadcast(part, &byte, 1, COLLD_LABELLED(COLLD_U8, COLLD_LABEL_MAX), 1, NULL));
    EXPECT(byte == 1);
    EXPECT_STATUS(colld_broadcast(part, &byte, 1, COLLD_LABELLED(COLLD_U8, rank->rank), 1, NULL),
                  COLLD_ERR_MISMATCH);
    EXPECT_ERROR_HAS("passed type u8, but");
    EXPECT_ERROR_HAS("passed type u8 with label 1");
}

START_TEST(ranks_must_agree_on_a_label)
{
    run_job("", (struct job_spec){
                    .layout = layouts[_i], .options.flags = COLLD_TYPE_LABELS, .run = pass_labels});
}
END_TEST

static void expire_a_receive(struct rank *rank)
{
    char byte;
    colld_request *request;
    if (rank->rank == 1) {
        colld_call call = {.request = &request, .timeout_ms = -1};
        EXPECT_OK(colld_recv(rank->group, &byte, 1, COLLD_U8, 0, 5, &call));
        EXPECT_OK(colld_expire(request));
        EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_TIMEOUT);
        EXPECT_STATUS(colld_expire(request), COLLD_ERR_TIMEOUT);
        colld_release(request);
    }
    AWAIT(colld_group_status(rank->group) == COLLD_ERR_TIMEOUT);
    EXPECT_ERROR_HAS("rank 0 (pid");
    EXPECT_ERROR_HAS("has made no matching call");
}

START_TEST(an_expired_call_names_the_rank_that_it_waited_for)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = expire_a_receive});
}
END_TEST

SUITE(bindings)
{
    tcase_add_loop_test(tests, ranks_must_agree_on_a_label, 0, 2);
    tcase_add_loop_test(tests, an_expired_call_names_the_rank_that_it_waited_for, 0, 2);
}
