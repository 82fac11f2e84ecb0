#include <stdlib.h>

#include "daemon/algo/overlay.h"
#include "daemon/base/util.h"
#include "tests/sim/sweep.h"
#include "tests/sim/symbolic.h"

static struct layout draw_layout(uint64_t *state, uint32_t hosts, uint32_t most)
{
    struct layout layout;
    uint32_t size;
    uint32_t *host_of = draw_hosts(state, hosts, most, &size);
    ck_assert(layout_init(&layout, host_of, size, hosts));
    free(host_of);
    return layout;
}

static void check_drawn(uint64_t seed, uint32_t hosts, enum call_kind kind,
                        enum algorithm algorithm)
{
    uint64_t state = seed;
    uint64_t busiest;
    struct layout layout = draw_layout(&state, hosts, hosts <= 4 ? 12 : 3);
    bool one_block = kind == CALL_ALL_REDUCE || kind == CALL_REDUCE || kind == CALL_BROADCAST;
    struct model model = model_draw(&state, kind, layout.size, one_block ? 4 * hosts + 9 : 4);
    model.shape.type = draw(&state, 2) ? COLLD_BF16 : COLLD_F32;
    model.reproducible = draw(&state, 3) == 0;
    struct call_spec spec = model_spec(&model, 0);
    struct symbolic_case test = {
        &model, &layout, algorithm, 1 + (uint32_t)draw(&state, 3), draw(&state, 2) ? 1 : 5,
        state,  NULL};
    test.gpus_only = test.places > 1 && draw(&state, 2);
    const char *wrong = spec_allows(&spec, algorithm) ? symbolic_check(&test, &busiest) : NULL;
    ck_assert_msg(!wrong, "%s by %s on %u hosts, seed %lu: %s", kind_name(kind),
                  algorithm_name(algorithm), hosts, seed, wrong);
    model_fini(&model);
    layout_fini(&layout);
}

START_TEST(every_output_gets_each_input_once_with_no_cycle_of_waits)
{
    uint32_t hosts = (uint32_t)_i;
    uint64_t seed = (uint64_t)sweep_round() << 40 | (uint64_t)hosts << 32;
    for (uint32_t repeat = 0; repeat < 1 + 40 / hosts; repeat++)
        for (unsigned kind = CALL_ALL_REDUCE; kind <= CALL_ALL_TO_ALL_V; kind++)
            for (unsigned algorithm = ALGORITHM_DIRECT; algorithm <= ALGORITHM_TREE; algorithm++)
                check_drawn(seed += 1 << 20, hosts, kind, algorithm);
}
END_TEST

START_TEST(every_collective_is_right_among_gpus)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint64_t state = (uint64_t)sweep_round() << 40 | (uint64_t)_i << 32 | seed << 20;
        uint64_t busiest;
        struct layout layout = draw_layout(&state, 1, 9);
        struct model model = model_draw(&state, (enum call_kind)_i, layout.size, 20);
        model.shape.type = seed % 2 ? COLLD_BF16 : COLLD_F32;
        model.reproducible = seed % 3 == 0;
        struct symbolic_case test = {&model, &layout, ALGORITHM_DIRECT,  1,
                                     5,      state,   .gpus_only = true, .gpu_chunk_bytes = 8};
        const char *wrong = symbolic_check(&test, &busiest);
        ck_assert_msg(!wrong, "%s, seed %lu: %s", kind_name(_i), seed, wrong);
        model_fini(&model);
        layout_fini(&layout);
    }
}
END_TEST

static const char *check_all_reduce(struct symbolic_case test, uint32_t hosts, uint32_t most,
                                    uint64_t count, uint64_t *busiest)
{
    struct layout layout = draw_layout(&test.seed, hosts, most);
    struct model model = model_draw(&test.seed, CALL_ALL_REDUCE, layout.size, 0);
    model.shape.count = count;
    test.model = &model;
    test.layout = &layout;
    test.places = 1;
    const char *wrong = symbolic_check(&test, busiest);
    layout_fini(&layout);
    return wrong;
}

static const struct {
    enum algorithm algorithm;
    uint32_t hosts, most_ranks;
} large[] = {{ALGORITHM_RING, 100, 8},
             {ALGORITHM_RING, 1024, 1},
             {ALGORITHM_DIRECT, 257, 2},
             {ALGORITHM_TREE, 1000, 8},
             {ALGORITHM_TREE, 1024, 2}};

START_TEST(large_clusters_are_right_and_send_what_the_algorithm_costs)
{
    uint64_t hosts = large[_i].hosts;
    uint64_t busiest;
    bool tree = large[_i].algorithm == ALGORITHM_TREE;
    struct symbolic_case test = {.algorithm = large[_i].algorithm, .channels = tree ? 2 : 1};
    ck_assert_pstr_eq(
        check_all_reduce(test, large[_i].hosts, large[_i].most_ranks, tree ? 20 : hosts, &busiest),
        NULL);
    ck_assert_uint_eq(busiest, tree ? 2 * 20 : 2 * (hosts - 1));
}
END_TEST

static struct step *first_step(struct plan *plan, enum step_kind kind)
{
    struct step *step = plan->strands[0].steps;
    while (step->kind != kind)
        step++;
    return step;
}

static void skip_an_element(struct plan *plan)
{
    first_step(plan, STEP_COMBINE)->count--;
}

static void misaddress_a_send(struct plan *plan)
{
    first_step(plan, STEP_SEND)->ordinal += 100;
}

static void finish_twice(struct plan *plan)
{
    for (uint32_t i = 0; i < plan->strands[0].step_count; i++)
        plan->strands[0].steps[i].finishes = true;
}

START_TEST(the_checker_notices_a_spoilt_plan)
{
    void (*const tampers[])(struct plan *) = {skip_an_element, misaddress_a_send, finish_twice};
    struct symbolic_case test = {.algorithm = ALGORITHM_RING, .channels = 1, .tamper = tampers[_i]};
    uint64_t busiest;
    ck_assert_ptr_nonnull(check_all_reduce(test, 4, 3, 40, &busiest));
}
END_TEST

START_TEST(announcements_reach_every_host_once_over_links_that_both_ends_have)
{
    static uint32_t parents[1100];
    for (uint32_t hosts = 1; hosts < COUNT_OF(parents); hosts += hosts < 70 ? 1 : 53) {
        for (uint32_t host = 0; host < hosts; host++) {
            struct overlay own;
            overlay_init(&own, hosts, host);
            ck_assert(own.count <= overlay_depth(hosts) && parents[host] == (host > 0));
            parents[host] = 0;
            for (const struct stage *stage = own.stages; stage < own.stages + own.count; stage++) {
                struct overlay theirs;
                uint32_t hears = 0;
                overlay_init(&theirs, hosts, stage->peer);
                for (uint32_t i = 0; i < theirs.count; i++)
                    hears += theirs.stages[i].peer == host && theirs.stages[i].receives;
                if (hears != 1)
                    ck_abort_msg("host %u of %u does not hear host %u once", stage->peer, hosts,
                                 host);
                parents[stage->peer] += stage->announces;
            }
        }
    }
}
END_TEST

SUITE(plans)
{
    tcase_add_loop_test(tests, every_output_gets_each_input_once_with_no_cycle_of_waits, 1, 34);
    tcase_add_loop_test(tests, every_collective_is_right_among_gpus, CALL_ALL_REDUCE,
                        CALL_ALL_TO_ALL_V + 1);
    tcase_add_loop_test(tests, large_clusters_are_right_and_send_what_the_algorithm_costs, 0,
                        COUNT_OF(large));
    tcase_add_loop_test(tests, the_checker_notices_a_spoilt_plan, 0, 3);
    tcase_add_test(tests, announcements_reach_every_host_once_over_links_that_both_ends_have);
}
