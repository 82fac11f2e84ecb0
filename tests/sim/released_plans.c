/* A group with a daemon of protocol 1 must plan exactly as that daemon does. */
#include <stdlib.h>

#include "daemon/algo/cost.h"
#include "daemon/algo/plan.h"
#include "daemon/base/util.h"
#include "tests/support/suite.h"

/* What digest_all() gives with the planner of release c769779. */
#define RELEASED_DIGEST UINT64_C(0x37f112a6b5d54a81)
#define RANKS_MAX 24

/* Of all that another host can see. */
static uint64_t digest_plan(const struct plan *plan)
{
    uint64_t digest = plan->uses_links ? plan->chunk : 0;
    for (const struct strand *strand = plan->strands; strand < plan->strands + plan->strand_count;
         strand++) {
        uint64_t transfers = 0;
        for (const struct step *step = strand->steps; step < strand->steps + strand->step_count;
             step++)
            if (step->kind == STEP_SEND || step->kind == STEP_RECV)
                transfers += hash_mix(hash_mix(hash_mix(step->kind, step->peer), step->ordinal),
                                      step->count);
        digest = hash_mix(digest, transfers);
    }
    return digest;
}

static uint64_t digest_call(struct call_spec spec, const struct layout *layout)
{
    static const struct tuning tuning = {.chunk_bytes = 256 << 10,
                                         .channels = 4,
                                         .latency_ns = 15000,
                                         .bytes_per_second = 3000000000,
                                         .protocol = 1};
    static const struct party parties[RANKS_MAX];
    uint64_t counts[2 * RANKS_MAX];
    const uint64_t *party_counts[RANKS_MAX];
    for (uint32_t i = 0; i < RANKS_MAX; i++) {
        counts[i] = counts[RANKS_MAX + i] = spec.shape.count;
        party_counts[i] = counts;
    }
    if (kind_count_arrays(spec.shape.kind)) {
        spec.counts = counts;
        spec.shape.count = 0;
    }
    struct choice choice = cost_choose(&spec, layout, &tuning);
    uint64_t digest = hash_mix(choice.algorithm, choice.channels);
    for (uint32_t host = 0; choice.algorithm != ALGORITHM_DOUBLING && host < layout->hosts;
         host += 2) {
        struct plan *plan =
            plan_new(&(struct plan_request){.spec = spec,
                                            .algorithm = choice.algorithm,
                                            .channels = choice.channels,
                                            .layout = layout,
                                            .tuning = &tuning,
                                            .host = host,
                                            .workers = 2,
                                            .party_count = layout_count(layout, host),
                                            .parties = parties,
                                            .party_counts = party_counts});
        digest = hash_mix(digest, digest_plan(plan));
        plan_free(plan);
    }
    return digest;
}

static uint64_t digest_layout(const struct layout *layout)
{
    uint64_t digest = 0;
    for (enum call_kind kind = CALL_ALL_REDUCE; kind < CALL_SEND; kind++) {
        for (uint64_t count = 1, turn = 0; count < 1 << 24; count = count * 3 + 1, turn++) {
            struct call_spec spec = {.shape = {.kind = kind,
                                               .count = count,
                                               .root = kind_has_root(kind),
                                               .type = turn % 2 ? COLLD_F32 : COLLD_BF16,
                                               .op = kind_reduces(kind) ? COLLD_SUM : 0},
                                     .size = layout->size,
                                     .reproducible = turn % 3 == 2,
                                     .keyed = turn % 5 == 4};
            digest = hash_mix(digest, digest_call(spec, layout));
        }
    }
    return digest;
}

static uint64_t digest_all(void)
{
    static const uint32_t host_counts[] = {2, 3, 5, 8, 20};
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(host_counts); i++) {
        uint32_t host_of[RANKS_MAX];
        for (uint32_t rank = 0; rank < RANKS_MAX; rank++)
            host_of[rank] = rank % host_counts[i];
        struct layout layout;
        layout_init(&layout, host_of, RANKS_MAX, host_counts[i]);
        digest = hash_mix(digest, digest_layout(&layout));
        layout_fini(&layout);
    }
    return digest;
}

START_TEST(protocol_1_keeps_its_choices_and_its_transfers)
{
    ck_assert_uint_eq(digest_all(), RELEASED_DIGEST);
}
END_TEST

SUITE(released_plans)
{
    tcase_add_test(tests, protocol_1_keeps_its_choices_and_its_transfers);
}
