/* The cache of a group's plans. */
#include "daemon/exec/cached_plan.h"

#include "daemon/algo/roster.h"
#include "tests/support/suite.h"

#define RANKS 2

/* Both ranks of a group on one host. */
struct fixture {
    struct executor executor;
    struct roster *roster;
    struct workspace workspace;
    uint64_t counts[RANKS][2 * RANKS];
};

static void fixture_init(struct fixture *fixture)
{
    *fixture = (struct fixture){.executor.limits.workers = 1,
                                .roster = roster_new((uint32_t[RANKS]){0}, RANKS, 1),
                                .counts = {{1, 2, 1, 3}, {3, 4, 2, 4}}};
    fixture->roster->tuning =
        (struct tuning){.chunk_bytes = 1 << 16, .channels = 1, .protocol = PEER_PROTOCOL};
    fixture->workspace =
        (struct workspace){.executor = &fixture->executor, .roster = fixture->roster};
}

static void fixture_fini(struct fixture *fixture)
{
    cached_plan_forget_all(&fixture->workspace);
    ck_assert_uint_eq(fixture->workspace.plan_bytes, 0);
    roster_release(fixture->roster);
}

static struct cached_plan *get(struct fixture *fixture, enum call_kind kind, uint64_t count)
{
    struct run_party parties[RANKS] = {{.counts = fixture->counts[0]},
                                       {.counts = fixture->counts[1]}};
    return cached_plan_get(
        &(struct run){.workspace = &fixture->workspace,
                      .parties = parties,
                      .party_count = RANKS,
                      .spec = {.shape = {.kind = kind, .type = COLLD_F32, .count = count},
                               .counts = kind_count_arrays(kind) ? fixture->counts[0] : NULL,
                               .size = RANKS},
                      .part = PART_WHOLE,
                      .choice = {.algorithm = ALGORITHM_DIRECT, .channels = 1}});
}

/* The caller's reference keeps `plan` alive, so no other can have its address. */
static bool is_reused(const struct cached_plan *plan, struct cached_plan *again)
{
    bool same = plan == again;
    cached_plan_release(again);
    return same;
}

START_TEST(a_plan_with_counts_serves_those_counts_only)
{
    enum call_kind kind = _i ? CALL_ALL_TO_ALL_V : CALL_ALL_GATHER_V;
    struct fixture fixture;
    fixture_init(&fixture);
    uint64_t *last = _i ? &fixture.counts[1][3] : &fixture.counts[0][1];
    struct cached_plan *plan = get(&fixture, kind, 0);
    ck_assert(is_reused(plan, get(&fixture, kind, 0)));
    ++*last;
    fixture.counts[1][1]++;
    ck_assert(!is_reused(plan, get(&fixture, kind, 0)));
    --*last;
    fixture.counts[1][1]--;
    ck_assert(is_reused(plan, get(&fixture, kind, 0)));
    cached_plan_release(plan);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(any_shapes_fill_the_cache_and_the_least_recent_goes_first)
{
    struct fixture fixture;
    struct cached_plan *plans[PLAN_CACHE_SIZE];
    fixture_init(&fixture);
    for (uint64_t i = 0; i < PLAN_CACHE_SIZE; i++)
        plans[i] = get(&fixture, CALL_ALL_GATHER, i + 1);
    for (uint64_t i = PLAN_CACHE_SIZE; i--;)
        ck_assert(is_reused(plans[i], get(&fixture, CALL_ALL_GATHER, i + 1)));
    cached_plan_release(get(&fixture, CALL_ALL_GATHER, 1000));
    for (uint64_t i = 0; i < PLAN_CACHE_SIZE; i++) {
        ck_assert(is_reused(plans[i], get(&fixture, CALL_ALL_GATHER, i + 1)) ==
                  (i < PLAN_CACHE_SIZE - 1));
        cached_plan_release(plans[i]);
    }
    fixture_fini(&fixture);
}
END_TEST

START_TEST(counts_that_never_repeat_leave_other_plans_alone)
{
    struct fixture fixture;
    fixture_init(&fixture);
    struct cached_plan *plan = get(&fixture, CALL_ALL_GATHER, 5);
    for (int i = 0; i < 10 * PLAN_CACHE_SIZE; i++) {
        fixture.counts[0][0]++;
        cached_plan_release(get(&fixture, CALL_ALL_GATHER_V, 0));
    }
    ck_assert(is_reused(plan, get(&fixture, CALL_ALL_GATHER, 5)));
    cached_plan_release(plan);
    fixture_fini(&fixture);
}
END_TEST

SUITE(cached_plan)
{
    tcase_add_loop_test(tests, a_plan_with_counts_serves_those_counts_only, 0, 2);
    tcase_add_test(tests, any_shapes_fill_the_cache_and_the_least_recent_goes_first);
    tcase_add_test(tests, counts_that_never_repeat_leave_other_plans_alone);
}
