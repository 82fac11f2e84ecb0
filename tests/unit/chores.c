#include "daemon/loop/chores.h"

#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/suite.h"

#define CHORES 6

static struct chore all[CHORES];
static char order[CHORES + 1];

/* Each takes all the time that there is before a pause. */
static void work(struct chore *chore)
{
    for (uint64_t start = clock_monotonic(); clock_monotonic() - start < MILLISECOND;)
        continue;
    order[strlen(order)] = (char)('0' + (chore - all));
}

START_TEST(chores_wait_their_turn_and_each_runs_once)
{
    uv_loop_t loop;
    struct chores chores;
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    chores_open(&chores, &loop);
    for (int i = 0; i < CHORES; i++) {
        all[i].run = work;
        list_init(&all[i].node);
    }
    for (int i = 0; i < 5; i++)
        chores_do(&chores, &all[i]);
    chores_do(&chores, &all[1]);
    list_remove(&all[2].node);
    ck_assert_str_eq(order, "0");
    while (!order[1])
        uv_run(&loop, UV_RUN_NOWAIT);
    ck_assert_str_eq(order, "01");
    if (_i) /* or closing runs them */
        ck_assert_int_eq(uv_run(&loop, UV_RUN_DEFAULT), 0);
    ck_assert_str_eq(order, _i ? "0134" : "01");
    chores_close(&chores);
    chores_do(&chores, &all[5]);
    ck_assert_str_eq(order, "01345");
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
}
END_TEST

SUITE(chores)
{
    tcase_add_loop_test(tests, chores_wait_their_turn_and_each_runs_once, 0, 2);
}
