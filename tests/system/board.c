/* Calls that the ranks of one host run themselves: their results, and what operators see. */
#include <fenv.h>
#include <signal.h>
#include <stdlib.h>

#include "client/group.h"
#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#define TRIES 20
#define LONG_COUNT (1U << 19) /* which takes several rounds */

static const enum call_kind kinds[] = {CALL_BARRIER,        CALL_ALL_REDUCE, CALL_REDUCE,
                                       CALL_REDUCE_SCATTER, CALL_ALL_GATHER, CALL_BROADCAST,
                                       CALL_GATHER,         CALL_SCATTER,    CALL_ALL_TO_ALL};

/* For a loop that repeats a call until it has run on the board. On a busy machine a rank may come
 * so late that it goes to the daemon, and then it does so on all ranks. */
struct attempt {
    uint64_t ended;
    int tries;
};

static bool is_due(const struct rank *rank, struct attempt *attempt)
{
    if (attempt->tries && rank->group->board.ended > attempt->ended)
        return false;
    EXPECT_MSG(attempt->tries++ < TRIES, "the call never runs on the board");
    attempt->ended = rank->group->board.ended;
    return true;
}

static void call_each_kind(struct rank *rank)
{
    const struct board *board = &rank->group->board;
    size_t size = (size_t)rank->size;
    size_t cell = board->cell_bytes / 8;
    const size_t counts[] = {0,
                             1,
                             4,
                             5,
                             board->whole_bytes / 8,
                             board->whole_bytes / 8 + 1,
                             cell / size,
                             cell / size + 1,
                             cell,
                             cell + 1,
                             2 * cell + 77};
    uint64_t seed = 0;
    for (size_t i = 0; i < COUNT_OF(kinds) * COUNT_OF(counts) * 2; i++, seed++) {
        struct checked_call checked = {.kind = kinds[i / 2 % COUNT_OF(kinds)],
                                       .type = COLLD_I64,
                                       .op = COLLD_SUM,
                                       .count = counts[i / 2 / COUNT_OF(kinds)],
                                       .root = (int)(seed / 3),
                                       .seed = seed,
                                       .in_place = (i + (size_t)rank->rank / 2) % 2,
                                       .out = rank->rank == 1 && i < 100 ? &mapped_memory : NULL,
                                       .shift = seed % 3};
        for (struct attempt attempt = {0}; is_due(rank, &attempt);)
            checked_call_run(rank, &checked);
    }
}

START_TEST(every_kind_is_exact_on_both_sides_of_every_boundary)
{
    run_job("", (struct job_spec){.layout = _i ? "000" : "00", .run = call_each_kind});
}
END_TEST

static void sum_among_many(struct rank *rank)
{
    EXPECT(!rank->group->board.header == (rank->size > BOARD_RANKS_MAX));
    for (uint32_t round = 0; round < 4; round++)
        EXPECT_OK(checked_sum(rank->group, round % 2 ? 40001 : 3, round));
}

START_TEST(the_largest_group_with_a_board_works_and_so_does_the_next)
{
    static const int daemon_of[BOARD_RANKS_MAX + 1];
    run_job("", (struct job_spec){
                    .daemon_of = daemon_of, .size = BOARD_RANKS_MAX + _i, .run = sum_among_many});
}
END_TEST

/* Rounds up, and on x86 flushes subnormals to zero and traps an invalid operation. */
static void set_odd_float_mode(void)
{
    EXPECT(fesetround(FE_UPWARD) == 0 && feclearexcept(FE_ALL_EXCEPT) == 0);
#ifdef __x86_64__
    _mm_setcsr((_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON) & ~_MM_MASK_INVALID);
#endif
}

static void compare_with_daemon(struct rank *rank, colld_type type, colld_op op, size_t bytes)
{
    static uint8_t in[40000];
    static uint8_t theirs[sizeof(in)];
    static uint8_t ours[sizeof(in)];
    size_t size = reference_size(type);
    /* Any bits, but every other element is tiny, so that many are subnormal. */
    for (size_t i = 0; i < bytes; i++)
        in[i] = (uint8_t)reference_hash(type * 16 + op, (uint64_t)rank->rank, i) &
                (i % (2 * size) == size - 1 ? 0x80 : 0xff);
    colld_call in_daemon = {.algorithm = "direct"};
    uint64_t ended = rank->group->board.ended;
    EXPECT_OK(colld_all_reduce(rank->group, in, theirs, bytes / size, type, op, &in_daemon));
    EXPECT(rank->group->board.ended == ended);
    for (struct attempt attempt = {0}; is_due(rank, &attempt);)
        EXPECT_OK(colld_all_reduce(rank->group, in, ours, bytes / size, type, op, NULL));
    EXPECT_MSG(memcmp(ours, theirs, bytes) == 0, "%s of %zu bytes of %s differs", op_name(op),
               bytes, type_name(type));
}

static void reduce_in_odd_float_mode(struct rank *rank)
{
    static const size_t sizes[] = {24, 1000, 40000};
    set_odd_float_mode();
    for (colld_type type = COLLD_BOOL; type <= COLLD_F64; type++)
        for (colld_op op = COLLD_SUM; op <= COLLD_BXOR; op++)
            for (size_t i = 0; reference_defines(type, op) && i < COUNT_OF(sizes); i++)
                compare_with_daemon(rank, type, op, sizes[i]);
    EXPECT(!fetestexcept(FE_ALL_EXCEPT));
    volatile float tiny = 1e-10F;
    EXPECT(1 + tiny > 1);
}

START_TEST(the_bits_are_the_daemons_whatever_the_callers_float_mode)
{
    run_job("", (struct job_spec){.layout = "000", .run = reduce_in_odd_float_mode});
}
END_TEST

/* In half of the calls every rank waits. In the others each does as it likes. */
static void mix_ways_of_calling(struct rank *rank)
{
    struct pending_call *pending = NULL;
    for (uint64_t seed = 0; seed < 600; seed++) {
        struct checked_call checked = checked_call_draw(rank, seed, seed % 16 ? 20000 : 400000);
        uint64_t own = reference_hash(seed, 1, (uint64_t)rank->rank);
        bool all_wait = seed / 4 % 2;
        checked.call.algorithm = NULL;
        checked.call.channels = 0;
        checked.call.flags = all_wait || own & 1 ? COLLD_WILL_WAIT : 0;
        checked.in = own & 2 ? &mapped_memory : &plain_memory;
        checked.out = own & 4 ? &mapped_memory : &plain_memory;
        struct pending_call *started = NULL;
        if (own & 8 || checked.kind == CALL_SEND)
            checked_call_run(rank, &checked);
        else
            started = checked_call_start(rank, &checked);
        if (pending)
            checked_call_finish(pending);
        pending = all_wait ? NULL : started;
        if (started && all_wait)
            checked_call_finish(started);
    }
    if (pending)
        checked_call_finish(pending);
    EXPECT(rank->group->board.ended > 50 && rank->group->board.ended < rank->group->board.made);
}

START_TEST(ranks_mix_blocking_and_asynchronous_calls_and_kinds_of_memory)
{
    run_job("", (struct job_spec){.layout = _i ? "0000" : "00", .run = mix_ways_of_calling});
}
END_TEST

static void *sum_in_thread(void *rank)
{
    EXPECT_OK(checked_sum(((struct rank *)rank)->group, LONG_COUNT, 1));
    return NULL;
}

/* Rank 1 comes late, or stops midway, until rank 0's second thread has submitted the next call. */
static void submit_behind_a_blocked_thread(struct rank *rank)
{
    bool midway = shared_state_of(rank)->variant;
    colld_request *request;
    int next = rank->rank + 1;
    pthread_t thread;
    if (rank->rank == 1) {
        uint32_t *data = pages_new(LONG_COUNT * sizeof(*data));
        for (uint32_t i = 0; i < LONG_COUNT; i++)
            data[i] = 2 * (i + 1);
        if (midway)
            trap_middle(rank, data, LONG_COUNT * sizeof(*data));
        else
            await_phase(rank, 1);
        EXPECT_OK(
            colld_all_reduce(rank->group, data, data, LONG_COUNT, COLLD_U32, COLLD_SUM, NULL));
        EXPECT_OK(colld_all_reduce(rank->group, &next, &next, 1, COLLD_I32, COLLD_SUM, NULL));
    } else {
        EXPECT(pthread_create(&thread, NULL, sum_in_thread, rank) == 0);
        AWAIT(rank->group->board.journal->latest && shared_state_of(rank)->arrivals == midway);
        EXPECT_OK(colld_all_reduce(rank->group, &next, &next, 1, COLLD_I32, COLLD_SUM,
                                   &(colld_call){.request = &request}));
        shared_state_of(rank)->phase = 1;
        EXPECT_OK(colld_wait(request, -1));
        colld_release(request);
        pthread_join(thread, NULL);
    }
    EXPECT(next == 3);
    for (struct attempt attempt = {0}; is_due(rank, &attempt);)
        EXPECT_OK(checked_sum(rank->group, 5, 2));
}

START_TEST(a_call_behind_another_threads_keeps_its_place_and_waits_for_no_rank)
{
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = "00", .run = submit_behind_a_blocked_thread}, _i);
    scenario_end(&scenario);
}
END_TEST

static void use_no_board(struct rank *rank)
{
    EXPECT(!rank->group->board.header);
    EXPECT_OK(checked_sum(rank->group, 5, 1));
}

static void stay_within_the_limit(struct rank *rank)
{
    EXPECT_OK(checked_sum(rank->group, 257, 1));
    EXPECT(rank->group->board.ended == 0);
    for (struct attempt attempt = {0}; is_due(rank, &attempt);)
        EXPECT_OK(checked_sum(rank->group, 256, 2));
}

START_TEST(a_setting_limits_the_board_or_turns_it_off)
{
    run_job(NO_BOARD, (struct job_spec){.layout = "00", .run = use_no_board});
    run_job("--board-limit 1K", (struct job_spec){.layout = "00", .run = stay_within_the_limit});
}
END_TEST

static struct output collctl(const struct scenario *scenario, const char *arguments)
{
    return shell("collctl --socket %s %s", scenario->cluster->daemons[0].socket, arguments);
}

/* Call 501 goes to the daemon. */
static void sum_a_thousand_times(struct rank *rank)
{
    colld_stats stats;
    for (uint32_t round = 0; round < 999; round++) {
        if (round == 500)
            EXPECT_OK(colld_barrier(rank->group, &(colld_call){.channels = 1}));
        else
            EXPECT_OK(checked_sum(rank->group, 4, round));
    }
    EXPECT_OK(colld_barrier(rank->group, &(colld_call){.stats = &stats}));
    EXPECT(stats.steps == 1 && stats.channels == 1 && stats.source == -1);
    EXPECT(rank->group->board.ended > 900);
    arrive(rank);
    await_phase(rank, 1);
}

START_TEST(status_metrics_and_traces_count_every_call)
{
    struct scenario scenario = scenario_start_job(
        "", (struct job_spec){.layout = "00", .name = "train", .run = sum_a_thousand_times}, 0);
    await_arrivals(&scenario, 2);
    ck_assert_int_eq(cluster_status(scenario.cluster, 0, "calls"), 2000);
    EXPECT_OUTPUT(collctl(&scenario, "metrics"), 0, "colld_calls_total 2000\n");
    EXPECT_OUTPUT(collctl(&scenario, "metrics"), 0, "colld_calls_in_flight 0\n");
    EXPECT_OUTPUT(collctl(&scenario, "metrics | grep ^colld_group_calls_total"), 0, "} 2000\n");
    EXPECT_OUTPUT(collctl(&scenario, "metrics | grep ^colld_group_bytes_total"), 0, "} 31936\n");
    EXPECT_OUTPUT(collctl(&scenario, "trace train"), 0, "barrier 1000");
    EXPECT_OUTPUT(collctl(&scenario, "trace train"), 0, "all_reduce 745");
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    AWAIT(cluster_status(scenario.cluster, 0, "clients") == 0);
    ck_assert_int_eq(cluster_status(scenario.cluster, 0, "calls"), 2000);
    cluster_free(scenario.cluster);
}
END_TEST

static void dawdle(struct rank *rank)
{
    for (uint32_t round = 0; round < 6; round++) {
        arrive(rank);
        if (rank->rank == 1) {
            AWAIT(shared_state_of(rank)->arrivals == 3 * ((int)round + 1));
            usleep(250000);
        }
        EXPECT_OK(checked_sum(rank->group, 4, round));
    }
    arrive(rank);
    await_phase(rank, 1);
}

START_TEST(a_straggler_is_named)
{
    struct scenario scenario = scenario_start("", "000", dawdle);
    await_arrivals(&scenario, 3 * 7);
    EXPECT_OUTPUT(collctl(&scenario, "why"), 0, "rank 1 is a straggler");
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

SUITE(board)
{
    tcase_add_loop_test(tests, every_kind_is_exact_on_both_sides_of_every_boundary, 0, 2);
    tcase_add_loop_test(tests, the_largest_group_with_a_board_works_and_so_does_the_next, 0, 2);
    tcase_add_test(tests, the_bits_are_the_daemons_whatever_the_callers_float_mode);
    tcase_add_loop_test(tests, ranks_mix_blocking_and_asynchronous_calls_and_kinds_of_memory, 0, 2);
    tcase_add_loop_test(tests, a_call_behind_another_threads_keeps_its_place_and_waits_for_no_rank,
                        0, 2);
    tcase_add_test(tests, a_setting_limits_the_board_or_turns_it_off);
    tcase_add_test(tests, status_metrics_and_traces_count_every_call);
    tcase_add_test(tests, a_straggler_is_named);
}
