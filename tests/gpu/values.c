/* The value tests, on GPU buffers. */
#include <stdlib.h>

#include "tests/gpu/rig.h"

#define SMALL_CHUNKS "--chunk-size 4K --gpu-chunk-size 8K"

/* Each rank's daemon, and its GPU or 'h' for host memory. */
static const struct setup {
    const char *daemons, *gpus;
} setups[] = {{"0", "1"},
              {"00", "00"},
              {"00", "23"},
              {"01", "01"},
              {"000", "0h3"},
              {"0000", "0123"},
              {"0000", "1020"},
              {"01001", "32h21"},
              {"100101", "112233"},
              {"0000000", "3210h32"},
              {"01101001", "01232301"}};

static const struct test_memory *const gpu_memories[] = {
    &daemon_gpu_memory, &registered_memory, &device_memory, &daemon_gpu_memory,
    &registered_memory, &managed_memory,    &pool_memory,   &virtual_memory};

static bool open_rank(const struct rank *rank)
{
    char gpu = ((const struct setup *)rank->argument)->gpus[rank->rank];
    if (gpu != 'h')
        rig_open(rank, gpu - '0');
    return gpu != 'h';
}

static void close_rank(struct rank *rank)
{
    if (rig.cuda)
        rig_close(rank);
}

static struct checked_call placed(const struct rank *rank, struct checked_call checked)
{
    uint64_t draw = reference_hash(checked.seed, 100, (uint64_t)rank->rank);
    checked.in = checked.out = draw % 2 ? &mapped_memory : &plain_memory;
    if (rig.cuda) {
        checked.in = gpu_memories[draw % COUNT_OF(gpu_memories)];
        checked.out = gpu_memories[(draw >> 8) % COUNT_OF(gpu_memories)];
        checked.call.flags = COLLD_CUDA;
        checked.call.stream = (draw >> 16) % 4 ? rig.stream : NULL;
    }
    return checked;
}

static void each_kind_and_algorithm(struct rank *rank)
{
    static const char *const algorithms[] = {"direct", "ring", "tree", "doubling"};
    static const size_t counts[] = {2051, 1, 1024, 0, 3333};
    uint64_t seed = 0;
    open_rank(rank);
    for (unsigned kind = CALL_BARRIER; kind <= CALL_SEND; kind++) {
        for (size_t i = 0; i < COUNT_OF(algorithms); i++, seed++) {
            struct checked_call checked = {
                .kind = kind,
                .type = COLLD_I32,
                .op = COLLD_SUM,
                .count = counts[seed % COUNT_OF(counts)],
                .root = (int)seed,
                .seed = seed,
                .call = {.algorithm = algorithms[i], .channels = (int)(seed % 3)},
                .in_place = (seed / 4 + seed) % 2};
            checked = placed(rank, checked);
            if (checked_call_is_supported(rank, &checked))
                checked_call_run(rank, &checked);
        }
    }
    close_rank(rank);
}

static void run_on(const struct setup *setup, unsigned flags, void (*run)(struct rank *))
{
    run_job(SMALL_CHUNKS, (struct job_spec){.layout = setup->daemons,
                                            .options.flags = flags,
                                            .run = run,
                                            .argument = (void *)setup});
}

START_TEST(every_collective_is_exact_on_gpus)
{
    run_on(&setups[_i], 0, each_kind_and_algorithm);
}
END_TEST

static void each_type_and_op(struct rank *rank)
{
    uint64_t seed = 0;
    open_rank(rank);
    for (colld_type type = COLLD_BOOL; type <= COLLD_F64; type++) {
        for (colld_op op = COLLD_SUM; op <= COLLD_BXOR; op++, seed++) {
            struct checked_call checked = {.kind = seed % 3 ? CALL_ALL_REDUCE : CALL_REDUCE_SCATTER,
                                           .type = type,
                                           .op = op,
                                           .count = 700,
                                           .seed = seed,
                                           .rough = rank->options.flags & COLLD_REPRODUCIBLE,
                                           .call.algorithm = seed % 2 ? "ring" : NULL,
                                           .in_place = seed / 2 % 2,
                                           .shift = (size_t)rank->rank};
            checked = placed(rank, checked);
            if (reference_defines(type, op))
                checked_call_run(rank, &checked);
        }
    }
    close_rank(rank);
}

START_TEST(every_type_and_operator_gives_the_hosts_bits)
{
    run_on(&(struct setup){"0010", "221h"}, _i ? COLLD_REPRODUCIBLE : 0, each_type_and_op);
}
END_TEST

static void many_at_once(struct rank *rank)
{
    struct pending_call *states[16];
    open_rank(rank);
    for (uint64_t i = 0; i < COUNT_OF(states); i++) {
        struct checked_call checked = placed(rank, checked_call_draw(rank, 1000 + i, 40000));
        states[i] = checked_call_start(rank, &checked);
    }
    for (size_t i = 0; i < COUNT_OF(states); i++)
        checked_call_finish(states[i]);
    close_rank(rank);
}

START_TEST(random_calls_in_flight_together_are_exact)
{
    run_on(&(struct setup){"0100", "2130"}, 0, many_at_once);
}
END_TEST

START_TEST(calls_are_exact_where_streams_cannot_store_or_wait)
{
    setenv("EMULATOR_FAIL", "cuStreamWriteValue32:801", 1);
    run_on(&(struct setup){"001", "012"}, 0, many_at_once);
}
END_TEST

static void sum_large(struct rank *rank)
{
    open_rank(rank);
    EXPECT_OK(sum_on_gpu(rank, rank->rank ? &device_memory : &registered_memory, 1100001));
    close_rank(rank);
}

/* In several slices among peers, and in several batches between hosts. */
START_TEST(calls_longer_than_a_gpus_step_are_exact)
{
    static const struct setup long_setups[] = {{"000", "010"}, {"0011", "0123"}};
    run_job("--chunk-size 64K --gpu-chunk-size 128K",
            (struct job_spec){.layout = long_setups[_i].daemons,
                              .run = sum_large,
                              .argument = (void *)&long_setups[_i]});
}
END_TEST

START_TEST(a_false_claim_of_peer_access_is_caught)
{
    setenv("EMULATOR_LYING_PEERS", "1", 1);
    struct cluster *cluster = cluster_new(1, "--gpu-chunk-size 1M");
    struct test_job job = job_start(
        cluster,
        (struct job_spec){.layout = "00", .run = sum_large, .argument = &(struct setup){"", "23"}});
    job_wait(&job);
    ck_assert_int_eq(count_in_log(cluster, 0, "a test copy did not arrive intact"), 2);
    cluster_free(cluster);
}
END_TEST

static void see_only_own_gpu(struct rank *rank)
{
    char visible[] = {(char)('3' - rank->rank), '\0'};
    setenv("CUDA_VISIBLE_DEVICES", visible, 1);
    rig_open(rank, 3 - rank->rank);
    EXPECT(rig.device == 0);
    EXPECT_OK(sum_on_gpu(rank, &daemon_gpu_memory, 5000));
    EXPECT_OK(sum_on_gpu(rank, &registered_memory, 5000));
    rig_close(rank);
}

START_TEST(each_process_may_number_the_gpus_its_own_way)
{
    setenv("CUDA_VISIBLE_DEVICES", "1,3,0,2", 1);
    run_job("", (struct job_spec){.layout = "000", .run = see_only_own_gpu});
}
END_TEST

SUITE(values)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, every_collective_is_exact_on_gpus, 0, COUNT_OF(setups));
    tcase_add_loop_test(tests, every_type_and_operator_gives_the_hosts_bits, 0, 2);
    tcase_add_test(tests, random_calls_in_flight_together_are_exact);
    tcase_add_test(tests, calls_are_exact_where_streams_cannot_store_or_wait);
    tcase_add_loop_test(tests, calls_longer_than_a_gpus_step_are_exact, 0, 2);
    tcase_add_test(tests, a_false_claim_of_peer_access_is_caught);
    tcase_add_test(tests, each_process_may_number_the_gpus_its_own_way);
}
