#include "proto/support/polling.h"

#include "daemon/base/util.h"
#include "tests/support/suite.h"

#define LIMIT (200 * MICROSECOND)
#define SLICE (4 * MILLISECOND)

struct thread {
    struct polling polling;
    uint64_t now;
    uint64_t polled; /* in all */
};

static struct thread thread_new(uint64_t limit)
{
    return (struct thread){.polling = {.limit = limit}, .now = 1000 * SECOND};
}

/* Waits for news that is `delay` away, looking every `look`. Returns whether it had to sleep. */
static bool sleeps_looking(struct thread *thread, uint64_t delay, uint64_t look)
{
    uint64_t news = thread->now + delay;
    for (; thread->now < news; thread->now += look, thread->polled += look) {
        if (!polling_goes_on(&thread->polling, thread->now)) {
            thread->now = news;
            return true;
        }
    }
    polling_succeed(&thread->polling, thread->now);
    return false;
}

static bool sleeps(struct thread *thread, uint64_t delay)
{
    return sleeps_looking(thread, delay, MICROSECOND);
}

START_TEST(a_thread_whose_news_comes_in_time_never_sleeps)
{
    struct thread thread = thread_new(LIMIT);
    int slept = 0;
    for (uint64_t i = 0; i < 2000; i++)
        slept += sleeps(&thread, i * 997 % (LIMIT - MICROSECOND));
    ck_assert_int_eq(slept, 0);
}
END_TEST

START_TEST(one_wait_polls_for_the_limit_and_no_longer)
{
    uint64_t limit = (uint64_t[]){0, 5 * MICROSECOND, LIMIT, 10 * MILLISECOND}[_i];
    struct thread thread = thread_new(limit);
    ck_assert(sleeps(&thread, SECOND));
    ck_assert_uint_eq(thread.polled, limit);
}
END_TEST

START_TEST(polling_that_never_pays_takes_only_its_share)
{
    struct thread thread = thread_new(LIMIT);
    uint64_t start = thread.now;
    for (int i = 0; i < 10000; i++)
        sleeps(&thread, MILLISECOND);
    uint64_t share = (thread.now - start) / POLLING_SHARE;
    ck_assert_uint_le(thread.polled, share + 5 * LIMIT);
    ck_assert_uint_ge(thread.polled, share);
}
END_TEST

START_TEST(a_rare_long_wait_does_not_stop_polling_that_pays)
{
    struct thread thread = thread_new(LIMIT);
    int slept = 0;
    for (int i = 0; i < 2000; i++)
        slept += sleeps(&thread, i % 20 ? 5 * MICROSECOND : MILLISECOND);
    ck_assert_int_eq(slept, 100);
}
END_TEST

/* The news is there when the yield returns, but a sleeper would have had it long before. */
START_TEST(a_yield_that_costs_a_slice_is_seldom_repeated)
{
    struct thread thread = thread_new(LIMIT);
    uint64_t start = thread.now;
    for (int i = 0; i < 100000; i++)
        sleeps_looking(&thread, 50 * MICROSECOND, SLICE);
    ck_assert_uint_gt(thread.polled, 0);
    ck_assert_uint_lt(thread.polled, (thread.now - start) / 20);
}
END_TEST

START_TEST(polling_resumes_soon_after_a_stall)
{
    struct thread thread = thread_new(LIMIT);
    sleeps_looking(&thread, MICROSECOND, 10 * MILLISECOND);
    uint64_t start = thread.now;
    ck_assert(sleeps(&thread, 50));
    while (sleeps(&thread, 50) && thread.now - start < SECOND)
        continue; /* each of these waits is too short to earn anything by itself */
    ck_assert_uint_lt(thread.now - start, 110 * MILLISECOND);
    ck_assert(!sleeps(&thread, LIMIT / 2));
}
END_TEST

START_TEST(a_stretch_that_is_given_up_costs_what_it_took)
{
    struct thread thread = thread_new(LIMIT);
    int stretches = 0;
    while (stretches < 100 && polling_goes_on(&thread.polling, thread.now)) {
        thread.now += LIMIT / 2;
        polling_give_up(&thread.polling, thread.now);
        stretches++;
    }
    ck_assert_int_eq(stretches, 9);
}
END_TEST

SUITE(polling)
{
    tcase_add_test(tests, a_thread_whose_news_comes_in_time_never_sleeps);
    tcase_add_loop_test(tests, one_wait_polls_for_the_limit_and_no_longer, 0, 4);
    tcase_add_test(tests, polling_that_never_pays_takes_only_its_share);
    tcase_add_test(tests, a_rare_long_wait_does_not_stop_polling_that_pays);
    tcase_add_test(tests, a_yield_that_costs_a_slice_is_seldom_repeated);
    tcase_add_test(tests, polling_resumes_soon_after_a_stall);
    tcase_add_test(tests, a_stretch_that_is_given_up_costs_what_it_took);
}
