#include <stdlib.h>

#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"

static const char *const pairs[] = {"00", "10"};
/* Within the offer, within the arena, and staged. */
static const size_t counts[] = {1, 5000, 100001};

static colld_request *start_send(const struct rank *rank, const uint64_t *data, size_t count,
                                 int to, uint64_t tag)
{
    colld_request *request;
    EXPECT_OK(colld_send(rank->group, data, count, COLLD_U64, to, tag,
                         &(colld_call){.request = &request}));
    return request;
}

static void finish(colld_request *request)
{
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
}

static uint64_t *message_new(size_t count, uint64_t mark)
{
    uint64_t *data = xmalloc(count * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        data[i] = mark << 32 | i;
    return data;
}

static void expect_message(const uint64_t *data, size_t count, uint64_t mark)
{
    size_t at = 0;
    while (at < count && data[at] == (mark << 32 | at))
        at++;
    EXPECT_MSG(at == count, "element %zu of message %d is wrong", at, (int)mark);
}

static void receive(const struct rank *rank, size_t count, int from, uint64_t tag, uint64_t mark)
{
    uint64_t *data = xcalloc(count, sizeof(uint64_t));
    EXPECT_OK(colld_recv(rank->group, data, count, COLLD_U64, from, tag, NULL));
    expect_message(data, count, mark);
    free(data);
}

static void swap_large_messages(struct rank *rank)
{
    const size_t count = (256 << 20) / sizeof(uint64_t);
    int other = 1 - rank->rank;
    uint64_t *data = message_new(count, 1 + (uint64_t)rank->rank);
    colld_request *sending = start_send(rank, data, count, other, 0);
    receive(rank, count, other, 0, 1 + (uint64_t)other);
    finish(sending);
    free(data);
}

START_TEST(two_ranks_may_both_send_256_mib_before_they_receive)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = swap_large_messages});
}
END_TEST

static void send_across_an_all_reduce(struct rank *rank)
{
    const size_t count = 1 << 20;
    uint64_t *data = message_new(count, 1);
    colld_request *sending = rank->rank == 0 ? start_send(rank, data, count, 1, 0) : NULL;
    checked_call_run(
        rank, &(struct checked_call){
                  .kind = CALL_ALL_REDUCE, .type = COLLD_I64, .op = COLLD_SUM, .count = 200000});
    if (sending)
        finish(sending);
    else
        receive(rank, count, 0, 0, 1);
    free(data);
}

START_TEST(a_waiting_send_does_not_hold_up_a_collective)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = send_across_an_all_reduce});
}
END_TEST

static void receive_by_tag(struct rank *rank)
{
    static const uint64_t tags[] = {1, 2, UINT64_MAX, 1};
    static const size_t order[] = {1, 2, 0, 3};
    for (size_t size = 0; size < COUNT_OF(counts); size++) {
        uint64_t *data[COUNT_OF(tags)];
        colld_request *requests[COUNT_OF(tags)];
        for (size_t i = 0; rank->rank == 1 && i < COUNT_OF(tags); i++)
            receive(rank, counts[size], 0, tags[order[i]], 1 + order[i]);
        if (rank->rank == 1)
            continue;
        for (size_t i = 0; i < COUNT_OF(tags); i++) {
            data[i] = message_new(counts[size], 1 + i);
            requests[i] = start_send(rank, data[i], counts[size], 1, tags[i]);
        }
        for (size_t i = 0; i < COUNT_OF(tags); i++) {
            finish(requests[i]);
            free(data[i]);
        }
    }
}

START_TEST(messages_match_by_tag_and_equal_tags_keep_their_order)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = receive_by_tag});
}
END_TEST

static void receive_from_anyone(struct rank *rank)
{
    for (size_t size = 0; size < COUNT_OF(counts); size++) {
        size_t count = counts[size];
        uint64_t *own = message_new(count, 1 + (uint64_t)rank->rank);
        uint64_t *data = xcalloc(count, sizeof(uint64_t));
        colld_request *sending = start_send(rank, own, count, 1, size);
        unsigned seen = 0;
        for (int i = 0; rank->rank == 1 && i < rank->size; i++) {
            colld_stats stats;
            EXPECT_OK(colld_recv(rank->group, data, count, COLLD_U64, COLLD_ANY_RANK, size,
                                 &(colld_call){.stats = &stats}));
            expect_message(data, count, 1 + (uint64_t)stats.source);
            seen |= 1U << stats.source;
        }
        EXPECT(rank->rank != 1 || seen == (1U << rank->size) - 1);
        finish(sending);
        free(own);
        free(data);
    }
    EXPECT_OK(colld_barrier(rank->group, NULL));
}

START_TEST(a_receive_from_any_rank_names_its_sender)
{
    run_job("", (struct job_spec){.layout = _i ? "20110" : "000", .run = receive_from_anyone});
}
END_TEST

static void receive_when_alone(struct rank *rank)
{
    if (rank->rank == 1) {
        EXPECT_OK(colld_leave(rank->group));
        return;
    }
    uint64_t *data = message_new(1, 1);
    colld_request *sending = start_send(rank, data, 1, 0, 0);
    AWAIT(cluster_status(rank->cluster, 0, "clients") == 1);
    receive(rank, 1, COLLD_ANY_RANK, 0, 1);
    finish(sending);
    EXPECT_STATUS(colld_recv(rank->group, data, 1, COLLD_U64, COLLD_ANY_RANK, 0, NULL),
                  COLLD_ERR_LOST);
    free(data);
}

START_TEST(the_last_rank_can_still_receive_its_own_send_from_any_rank)
{
    run_job("", (struct job_spec){.layout = "00", .run = receive_when_alone});
}
END_TEST

static void send_before_the_receive(struct rank *rank)
{
    uint64_t *data = message_new(1, 1);
    colld_request *sending = rank->rank == 0 ? start_send(rank, data, 1, 1, 0) : NULL;
    for (int i = 0; i < 3; i++)
        EXPECT_OK(colld_barrier(rank->group, NULL));
    if (sending)
        EXPECT_STATUS(colld_wait(sending, 0), COLLD_PENDING);
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (sending)
        finish(sending);
    else
        receive(rank, 1, 0, 0, 1);
    free(data);
}

START_TEST(a_send_completes_only_once_its_receive_is_called)
{
    run_job("", (struct job_spec){.layout = pairs[_i], .run = send_before_the_receive});
}
END_TEST

#define EARLY_SENDS 60000
#define EARLY_COUNT 1024 /* 8 KiB */
#define EARLY_BATCH 100
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define EARLY_MEMORY_MAX (900 << 20) /* a sanitizer keeps much of its own */
#else
#define EARLY_MEMORY_MAX (300 << 20)
#endif

static void receive_early(const struct rank *rank, int from, uint64_t first)
{
    static uint64_t data[EARLY_BATCH][EARLY_COUNT];
    colld_request *requests[EARLY_BATCH];
    for (size_t i = 0; i < EARLY_BATCH; i++)
        EXPECT_OK(colld_recv(rank->group, data[i], EARLY_COUNT, COLLD_U64, from, 0,
                             &(colld_call){.request = &requests[i]}));
    for (size_t i = 0; i < EARLY_BATCH; i++) {
        uint64_t start = (uint64_t)from << 32 | (first + i);
        finish(requests[i]);
        EXPECT(data[i][0] == start && data[i][EARLY_COUNT - 1] == start + EARLY_COUNT - 1);
    }
}

/* Ranks 1 and 2 send to rank 0, which is late. Each message is another stretch of one array. */
static void send_early(struct rank *rank)
{
    uint64_t *data = message_new(EARLY_SENDS + EARLY_COUNT, (uint64_t)rank->rank);
    colld_request **requests = xcalloc(EARLY_SENDS, sizeof(colld_request *));
    for (size_t i = 0; rank->rank && i < EARLY_SENDS; i++)
        requests[i] = start_send(rank, data + i, EARLY_COUNT, 0, 0);
    EXPECT_OK(colld_barrier(rank->group, NULL));
    for (size_t i = 0; rank->rank && i < EARLY_SENDS; i++)
        finish(requests[i]);
    for (size_t i = 0; !rank->rank && i < 2 * (size_t)EARLY_SENDS; i += EARLY_BATCH)
        receive_early(rank, i < EARLY_SENDS ? 2 : 1, i % EARLY_SENDS);
    free(requests);
    free(data);
}

START_TEST(sends_to_a_late_rank_do_not_pile_up_in_the_daemons)
{
    struct cluster *cluster = cluster_new(2, "");
    struct test_job job = job_start(cluster, (struct job_spec){.layout = "011", .run = send_early});
    job_wait(&job);
    for (int i = 0; i < 2; i++)
        ck_assert_uint_lt(usage_bytes(cluster->daemons[i].pid, "VmHWM"), EARLY_MEMORY_MAX);
    cluster_free(cluster);
}
END_TEST

SUITE(send_recv)
{
    tcase_add_test(tests, sends_to_a_late_rank_do_not_pile_up_in_the_daemons);
    tcase_add_loop_test(tests, two_ranks_may_both_send_256_mib_before_they_receive, 0, 2);
    tcase_add_loop_test(tests, a_waiting_send_does_not_hold_up_a_collective, 0, 2);
    tcase_add_loop_test(tests, messages_match_by_tag_and_equal_tags_keep_their_order, 0, 2);
    tcase_add_loop_test(tests, a_receive_from_any_rank_names_its_sender, 0, 2);
    tcase_add_test(tests, the_last_rank_can_still_receive_its_own_send_from_any_rank);
    tcase_add_loop_test(tests, a_send_completes_only_once_its_receive_is_called, 0, 2);
}
