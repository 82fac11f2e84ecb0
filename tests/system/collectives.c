/* Every collective against the reference, through real daemons. */
#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

#define SMALL_CHUNKS "--chunk-size 4K"
/* Smaller buffers from malloc() are copied whole into shared memory, and not staged. */
#define STAGED_BYTES ((size_t)129 << 10)

/* 1 to 9 ranks on 1 to 4 daemons, uneven and out of order. */
static const char *const layouts[] = {"0",     "00",     "10",      "000",      "010",      "3120",
                                      "20110", "000000", "1000001", "21022012", "301230113"};

static const char *const algorithms[] = {NULL, "direct", "ring", "tree", "doubling"};

/* All mapped, all plain, or each buffer of each rank its own way. */
static void draw_memory(const struct rank *rank, struct checked_call *checked)
{
    uint64_t mode = reference_hash(checked->seed, 100, 0) % 4;
    uint64_t own = mode < 2 ? 3 * mode : reference_hash(checked->seed, 101, (uint64_t)rank->rank);
    checked->in = own & 1 ? &mapped_memory : &plain_memory;
    checked->out = own & 2 ? &mapped_memory : &plain_memory;
}

static void run_on_each_algorithm(const struct rank *rank, struct checked_call checked)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        colld_stats stats;
        checked.seed++;
        checked.call.algorithm = algorithms[i];
        checked.call.stats = &stats;
        if (!checked_call_is_supported(rank, &checked))
            continue;
        draw_memory(rank, &checked);
        checked_call_run(rank, &checked);
        EXPECT_MSG(!algorithms[i] || strcmp(stats.algorithm, algorithms[i]) == 0,
                   "%s ran on %s, not on %s", kind_name(checked.kind), stats.algorithm,
                   algorithms[i]);
    }
}

static void each_kind_and_algorithm(struct rank *rank)
{
    static const struct {
        size_t count;
        int channels;
    } sizes[] = {{0, 2}, {1, 0}, {5, 16}, {1024, 1}, {2051, 3}, {3333, 2}};
    uint64_t seed = 0;
    for (unsigned kind = CALL_BARRIER; kind <= CALL_SEND; kind++)
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            for (int in_place = 0; in_place < 2; in_place++, seed += 7)
                run_on_each_algorithm(rank,
                                      (struct checked_call){.kind = kind,
                                                            .type = COLLD_I32,
                                                            .op = COLLD_SUM,
                                                            .count = sizes[i].count,
                                                            .root = (int)(seed / 7),
                                                            .seed = seed,
                                                            .call.channels = sizes[i].channels,
                                                            .in_place = in_place});
}

START_TEST(every_collective_is_exact_on_every_algorithm)
{
    run_job(SMALL_CHUNKS, (struct job_spec){.layout = layouts[_i], .run = each_kind_and_algorithm});
}
END_TEST

static void each_type_and_op(struct rank *rank)
{
    static const enum call_kind kinds[] = {CALL_ALL_REDUCE, CALL_REDUCE_SCATTER, CALL_ALL_REDUCE,
                                           CALL_REDUCE, CALL_REDUCE_SCATTER_V};
    uint64_t seed = 0;
    for (colld_type type = COLLD_BOOL; type <= COLLD_F64; type++)
        for (colld_op op = COLLD_SUM; op <= COLLD_BXOR; op++, seed += 7)
            if (reference_defines(type, op))
                run_on_each_algorithm(
                    rank, (struct checked_call){.kind = kinds[seed % COUNT_OF(kinds)],
                                                .type = type,
                                                .op = op,
                                                .count = 1100,
                                                .root = (int)seed,
                                                .seed = seed,
                                                .rough = rank->options.flags & COLLD_REPRODUCIBLE,
                                                .in_place = seed % 2,
                                                .shift = (size_t)rank->rank});
}

START_TEST(every_type_and_operator_follows_the_numeric_rules)
{
    static const char *const few[] = {"0", "000", "20110"};
    run_job(SMALL_CHUNKS, (struct job_spec){.layout = few[_i / 2],
                                            .options.flags = _i % 2 ? COLLD_REPRODUCIBLE : 0,
                                            .run = each_type_and_op});
}
END_TEST

static void each_kind_staged(struct rank *rank)
{
    for (unsigned kind = CALL_ALL_REDUCE; kind <= CALL_SEND; kind++)
        for (int in_place = 0; in_place < 2; in_place++)
            run_on_each_algorithm(
                rank,
                (struct checked_call){.kind = kind,
                                      .type = COLLD_I64,
                                      .op = COLLD_SUM,
                                      .count = STAGED_BYTES / 8 * (1 + kind_count_arrays(kind)) + 3,
                                      .root = (int)kind + in_place,
                                      .seed = 14 * kind + 7 * in_place,
                                      .call.channels = (int)kind % 3,
                                      .in_place = in_place});
}

START_TEST(staged_and_mapped_buffers_mix_within_a_call)
{
    static const char *const few[] = {"0", "000", "1201"};
    run_job("--chunk-size 32K", (struct job_spec){.layout = few[_i], .run = each_kind_staged});
}
END_TEST

struct draws {
    const char *layout, *flags;
    unsigned join_flags;
    uint64_t count;
    size_t most_bytes;
};

static const struct draws draws[] = {
    {"0000", SMALL_CHUNKS, 0, 200, 20000},
    {"01", "--workers 3", 0, 80, 1 << 20},
    {"2102", "--chunk-size 16K --workers 1", 0, 100, 300000},
    {"00", "", COLLD_REPRODUCIBLE, 80, 400000},
    {"0101", "--chunk-size 16K", COLLD_REPRODUCIBLE, 100, 200000},
    {"3021302", SMALL_CHUNKS " --ring-offsets 0,-1,2", COLLD_REPRODUCIBLE, 200, 12000},
    {"001233", SMALL_CHUNKS " --channels 4", 0, 200, 20000},
};

static void draw_calls(struct rank *rank)
{
    const struct draws *plan = rank->argument;
    struct pending_call *pending[4] = {NULL};
    for (uint64_t i = 0; i < plan->count + COUNT_OF(pending); i++) {
        struct pending_call **slot = &pending[i % COUNT_OF(pending)];
        if (*slot)
            checked_call_finish(*slot);
        *slot = NULL;
        if (i >= plan->count)
            continue;
        struct checked_call checked =
            checked_call_draw(rank, 1000 * (plan - draws) + i, plan->most_bytes);
        checked.rough = plan->join_flags & COLLD_REPRODUCIBLE;
        draw_memory(rank, &checked);
        if (reference_hash(i, 102, (uint64_t)rank->rank) % 4)
            *slot = checked_call_start(rank, &checked);
        else
            checked_call_run(rank, &checked);
    }
}

START_TEST(seeded_mixes_of_blocking_and_overlapping_calls_are_exact)
{
    run_job(draws[_i].flags, (struct job_spec){.layout = draws[_i].layout,
                                               .options.flags = draws[_i].join_flags,
                                               .run = draw_calls,
                                               .argument = (void *)&draws[_i]});
}
END_TEST

SUITE(collectives)
{
    tcase_add_loop_test(tests, every_collective_is_exact_on_every_algorithm, 0, COUNT_OF(layouts));
    tcase_add_loop_test(tests, every_type_and_operator_follows_the_numeric_rules, 0, 6);
    tcase_add_loop_test(tests, staged_and_mapped_buffers_mix_within_a_call, 0, 3);
    tcase_add_loop_test(tests, seeded_mixes_of_blocking_and_overlapping_calls_are_exact, 0,
                        COUNT_OF(draws));
}
