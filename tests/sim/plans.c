#include <stdlib.h>

#include "daemon/algo/overlay.h"
#include "daemon/base/util.h"
#include "proto/version.h"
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

static void check_drawn(uint64_t seed, uint32_t hosts, uint32_t most_ranks, enum call_kind kind,
                        enum algorithm algorithm)
{
    uint64_t state = seed;
    uint64_t busiest;
    struct layout layout = draw_layout(&state, hosts, most_ranks);
    bool one_block = kind == CALL_ALL_REDUCE || kind == CALL_REDUCE || kind == CALL_BROADCAST;
    struct model model = model_draw(&state, kind, layout.size, one_block ? 4 * hosts + 9 : 4);
    model.shape.type = draw(&state, 2) ? COLLD_BF16 : COLLD_F32;
    model.reproducible = draw(&state, 3) == 0;
    struct call_spec spec = model_spec(&model, 0);
    struct symbolic_case test = {
        &model, &layout, algorithm, 1 + (uint32_t)draw(&state, 3), draw(&state, 2) ? 1 : 5,
        state,  NULL};
    test.gpus_only = test.places > 1 && draw(&state, 2);
    test.protocol = draw(&state, 4) ? PEER_PROTOCOL : 1;
    test.chunk_bytes = 16 << draw(&state, 9);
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
                check_drawn(seed += 1 << 20, hosts, hosts <= 4 ? 12 : 3, kind, algorithm);
}
END_TEST

/* Enough ranks on a host that blocks are packed there too, and pieces are made of sections. */
START_TEST(plans_are_right_with_dozens_of_ranks_on_a_host)
{
    uint64_t seed = (uint64_t)_i << 32;
    for (unsigned kind = CALL_REDUCE_SCATTER; kind <= CALL_ALL_TO_ALL_V; kind++)
        for (unsigned algorithm = ALGORITHM_DIRECT; algorithm <= ALGORITHM_RING; algorithm++)
            check_drawn(seed += 1 << 20, 1 + (uint32_t)_i % 5, 50, kind, algorithm);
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
        struct symbolic_case test = {&model,
                                     &layout,
                                     ALGORITHM_DIRECT,
                                     1,
                                     5,
                                     state,
                                     .gpus_only = true,
                                     .gpu_chunk_bytes = 8,
                                     .protocol = PEER_PROTOCOL};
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
    test.protocol = PEER_PROTOCOL;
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

static struct layout two_hosts(uint32_t size, bool alternating)
{
    struct layout layout;
    uint32_t *host_of = xcalloc(size, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < size; rank++)
        host_of[rank] = alternating ? rank % 2 : rank >= size / 2;
    ck_assert(layout_init(&layout, host_of, size, 2));
    free(host_of);
    return layout;
}

/* More ranks than a tile's side, with every kind of buffer. */
START_TEST(an_all_to_all_of_many_tiles_is_right)
{
    uint64_t state = (uint64_t)_i << 32;
    uint64_t busiest;
    struct layout layout = two_hosts(2 * TILE_SIDE_MAX + 5, _i % 2);
    struct model model =
        model_draw(&state, _i / 2 % 2 ? CALL_ALL_TO_ALL : CALL_ALL_TO_ALL_V, layout.size, 2);
    model.shape.count = !model.counts;
    struct symbolic_case test = {
        &model, &layout, ALGORITHM_DIRECT,          2,
        2,      state,   .protocol = PEER_PROTOCOL, .chunk_bytes = 1 << 16};
    ck_assert_pstr_eq(symbolic_check(&test, &busiest), NULL);
    model_fini(&model);
    layout_fini(&layout);
}
END_TEST

#define MANY_RANKS 256

/* Host 0's steps and operands, for one element a block. */
static uint64_t plan_size(struct plan_request request, bool alternating, uint32_t protocol)
{
    static uint64_t ones[2 * MANY_RANKS];
    static const uint64_t *party_counts[MANY_RANKS / 2];
    static const struct party parties[MANY_RANKS / 2];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    for (size_t i = 0; i < COUNT_OF(party_counts); i++)
        party_counts[i] = ones;
    struct layout layout = two_hosts(MANY_RANKS, alternating);
    request.spec.counts = kind_count_arrays(request.spec.shape.kind) ? ones : NULL;
    request.spec.shape.count = !request.spec.counts;
    request.layout = &layout;
    request.tuning = &(struct tuning){.chunk_bytes = 256 << 10, .protocol = protocol};
    request.channels = request.workers = 1;
    request.party_count = MANY_RANKS / 2;
    request.parties = parties;
    request.party_counts = party_counts;
    struct plan *plan = spec_allows(&request.spec, request.algorithm) ? plan_new(&request) : NULL;
    uint64_t size = plan ? plan->strands[0].step_count + plan->strands[0].operand_count : 0;
    if (plan)
        plan_free(plan);
    layout_fini(&layout);
    return size;
}

START_TEST(plans_for_small_blocks_grow_with_the_ranks_and_not_with_their_pairs)
{
    unsigned kind = (unsigned)_i;
    bool has_pieces = kind >= CALL_REDUCE_SCATTER && kind <= CALL_ALL_GATHER_V;
    for (unsigned algorithm = ALGORITHM_DIRECT; algorithm <= ALGORITHM_DOUBLING; algorithm++) {
        struct plan_request request = {.spec = {{.kind = (uint8_t)kind,
                                                 .type = COLLD_U8,
                                                 .op = kind_reduces(kind) ? COLLD_SUM : 0},
                                                .size = MANY_RANKS},
                                       .part = algorithm == ALGORITHM_DOUBLING ? PART_UNPACK
                                                                               : PART_WHOLE,
                                       .algorithm = algorithm};
        ck_assert_uint_le(plan_size(request, false, PEER_PROTOCOL), 8 * MANY_RANKS);
        ck_assert_uint_le(plan_size(request, true, PEER_PROTOCOL), 8 * MANY_RANKS);
        if (algorithm == ALGORITHM_DIRECT && (has_pieces || kind >= CALL_ALL_TO_ALL))
            ck_assert_uint_ge(plan_size(request, false, 1), MANY_RANKS * MANY_RANKS / 2);
    }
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
    SWEEP(tests, plans_are_right_with_dozens_of_ranks_on_a_host, 15);
    SWEEP(tests, an_all_to_all_of_many_tiles_is_right, 4);
    tcase_add_loop_test(tests, plans_for_small_blocks_grow_with_the_ranks_and_not_with_their_pairs,
                        CALL_ALL_REDUCE, CALL_ALL_TO_ALL_V + 1);
    tcase_add_loop_test(tests, the_checker_notices_a_spoilt_plan, 0, 3);
    tcase_add_test(tests, announcements_reach_every_host_once_over_links_that_both_ends_have);
}
