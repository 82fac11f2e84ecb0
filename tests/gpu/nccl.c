/* The NCCL engine, on the emulated library, which ends a daemon that breaks one of NCCL's rules. */
#include <signal.h>
#include <stdlib.h>

#include "tests/gpu/rig.h"

#ifdef COLLD_NCCL
#define PREFERS_NCCL "--gpu-engine nccl"
#define LARGE 100000

static const char *const layouts[] = {"0", "000", "01", "1001"};

/* Runs an all-reduce with a checked result, and says whether NCCL was the one to run it. */
static bool runs_on_nccl(const struct rank *rank, struct checked_call checked)
{
    colld_stats stats = {0};
    checked.kind = checked.kind ? checked.kind : CALL_ALL_REDUCE;
    checked.type = checked.type ? checked.type : COLLD_I32;
    checked.op = checked.op ? checked.op : COLLD_SUM;
    checked.call.stats = &stats;
    if (rig.cuda) {
        checked.in = checked.seed % 2 ? &daemon_gpu_memory : &device_memory;
        checked.out = checked.seed % 3 ? &daemon_gpu_memory : &registered_memory;
        checked.call.flags = COLLD_CUDA;
        checked.call.stream = rig.stream;
    }
    checked_call_run(rank, &checked);
    return strcmp(stats.algorithm, "nccl") == 0;
}

static void each_collective(struct rank *rank)
{
    static const enum call_kind kinds[] = {CALL_ALL_REDUCE, CALL_REDUCE, CALL_BROADCAST,
                                           CALL_ALL_GATHER, CALL_REDUCE_SCATTER};
    static const colld_type types[] = {COLLD_I8,  COLLD_U8,  COLLD_I32, COLLD_U32,
                                       COLLD_I64, COLLD_U64, COLLD_F32, COLLD_F64};
    static const size_t counts[] = {1, 1001, 0};
    rig_open(rank, rank->rank);
    for (uint64_t seed = 0; seed < 25; seed++)
        EXPECT(runs_on_nccl(
            rank, (struct checked_call){.kind = kinds[seed % COUNT_OF(kinds)],
                                        .type = types[seed % COUNT_OF(types)],
                                        .op = COLLD_SUM + seed / COUNT_OF(kinds),
                                        .count = counts[seed % COUNT_OF(counts)],
                                        .root = (int)seed,
                                        .seed = seed,
                                        .call = {.algorithm = "nccl", .key = seed % 4 ? NULL : "k"},
                                        .in_place = seed / 2 % 2}));
    /* NCCL rounds a sum at every hop, so these are checked where nothing rounds. */
    for (colld_type type = COLLD_F16; type <= COLLD_BF16; type++)
        EXPECT(runs_on_nccl(
            rank, (struct checked_call){
                      .type = type, .op = COLLD_MAX, .count = 77, .call = {.algorithm = "nccl"}}));
    rig_close(rank);
}

START_TEST(five_collectives_run_on_nccl_when_a_call_names_it)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = each_collective});
}
END_TEST

static void keys_in_opposite_orders(struct rank *rank)
{
    static const char *const keys[] = {"a", "b", "c", "d", "e", "f"};
    struct pending_call *calls[COUNT_OF(keys)];
    rig_open(rank, rank->rank);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        size_t key = rank->rank % 2 ? COUNT_OF(keys) - 1 - i : i;
        calls[i] = checked_call_start(rank, &(struct checked_call){.kind = CALL_ALL_REDUCE,
                                                                   .type = COLLD_I32,
                                                                   .op = COLLD_SUM,
                                                                   .count = 10 + key,
                                                                   .seed = key,
                                                                   .call = {.key = keys[key],
                                                                            .algorithm = "nccl",
                                                                            .flags = COLLD_CUDA,
                                                                            .stream = rig.stream},
                                                                   .in = &daemon_gpu_memory,
                                                                   .out = &daemon_gpu_memory});
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        checked_call_finish(calls[i]);
    rig_close(rank);
}

START_TEST(keyed_calls_reach_nccl_in_one_order)
{
    run_job("", (struct job_spec){.layout = "012", .run = keys_in_opposite_orders});
}
END_TEST

enum obstacle { NO_OBSTACLE, SHARED_GPU, HOST_BUFFERS, OTHER_TYPE, REPRODUCIBLE, OBSTACLES };

/* Ranks 1 and 2 share a daemon, so rank 0's own sees no obstacle. */
static void meet_the_obstacle(struct rank *rank)
{
    static const char *const named[] = {NULL, "shares a GPU with", "passed host buffers", "i16",
                                        "COLLD_REPRODUCIBLE"};
    enum obstacle obstacle = shared_state_of(rank)->variant;
    colld_type type = obstacle == OTHER_TYPE ? COLLD_I16 : COLLD_I32;
    if (obstacle != HOST_BUFFERS || rank->rank != 2)
        rig_open(rank, obstacle == SHARED_GPU && rank->rank == 2 ? 1 : rank->rank);
    for (uint64_t seed = 0; seed < 2; seed++)
        EXPECT(runs_on_nccl(rank, (struct checked_call){
                                      .type = type, .count = LARGE, .seed = seed}) == !obstacle);
    EXPECT(!runs_on_nccl(
        rank, (struct checked_call){.type = type, .count = LARGE, .call.algorithm = "ring"}));

    const struct test_memory *memory = rig.cuda ? &daemon_gpu_memory : &plain_memory;
    void *buffer = memory->alloc(rank, 64);
    colld_call call = {
        .algorithm = "nccl", .flags = rig.cuda ? COLLD_CUDA : 0, .stream = rig.stream};
    meet(rank);
    EXPECT_STATUS(colld_all_reduce(rank->group, buffer, buffer, 8, type, COLLD_SUM, &call),
                  obstacle ? COLLD_ERR_UNSUPPORTED : COLLD_OK);
    if (obstacle)
        EXPECT_ERROR_HAS(named[obstacle]);
    memory->free(buffer);
    if (rig.cuda)
        rig_close(rank);
}

START_TEST(what_nccl_cannot_do_falls_back_by_default_and_is_refused_by_name)
{
    struct job_spec spec = {.layout = "011",
                            .run = meet_the_obstacle,
                            .options.flags = _i == REPRODUCIBLE ? COLLD_REPRODUCIBLE : 0};
    struct scenario scenario = scenario_start_job(PREFERS_NCCL, spec, _i);
    scenario_end(&scenario);
}
END_TEST

static void two_groups_on_one_gpu(struct rank *rank)
{
    struct rank second = *rank;
    rig_open(rank, 0);
    EXPECT_OK(colld_join(rank->client, "second", 0, 1, NULL, &second.group));
    EXPECT(runs_on_nccl(rank, (struct checked_call){.count = LARGE}));
    EXPECT(!runs_on_nccl(&second, (struct checked_call){.count = LARGE}));
    EXPECT_OK(colld_leave(rank->group));
    AWAIT(runs_on_nccl(&second, (struct checked_call){.count = LARGE}));
    rig_close(rank);
}

/* Rank 1 stays in the group, so rank 0's daemon keeps it too. */
static void leave_a_group_that_goes_on(struct rank *rank)
{
    rig_open(rank, rank->rank);
    EXPECT(runs_on_nccl(rank, (struct checked_call){.count = LARGE}));
    EXPECT(
        !runs_on_nccl(rank, (struct checked_call){.count = LARGE, .call = {.algorithm = "ring"}}));
    if (rank->rank == 0) {
        struct rank second = {.cluster = rank->cluster, .size = 1, .client = rank->client};
        const struct emulator_process *daemon =
            emulator_process(emulator, rank->cluster->daemons[0].pid);
        uint64_t pinned = daemon->live[EMULATOR_PINNED]; /* the ring's scratch is among these */
        EXPECT_OK(colld_join(rank->client, "second", 0, 1, NULL, &second.group));
        EXPECT_OK(colld_leave(rank->group));
        AWAIT(daemon->live[EMULATOR_PINNED] < pinned);
        AWAIT(runs_on_nccl(&second, (struct checked_call){.count = LARGE}));
    }
    meet(rank);
    rig_close(rank);
}

START_TEST(scratch_and_the_claim_on_a_gpu_go_with_the_last_local_rank)
{
    struct scenario scenario = scenario_start(PREFERS_NCCL, "01", leave_a_group_that_goes_on);
    scenario_end(&scenario);
}
END_TEST

START_TEST(a_gpu_serves_one_communicator_at_a_time)
{
    run_job(PREFERS_NCCL, (struct job_spec){.layout = "0", .run = two_groups_on_one_gpu});
}
END_TEST

static void lose_a_peer_inside_nccl(struct rank *rank)
{
    rig_open(rank, rank->rank);
    void *buffer = numbers_new(rank, &daemon_gpu_memory, LARGE);
    colld_call call = {.algorithm = "nccl", .flags = COLLD_CUDA, .stream = rig.stream};
    EXPECT_STATUS(colld_all_reduce(rank->group, buffer, buffer, LARGE, COLLD_I32, COLLD_SUM, &call),
                  COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("rank 1 (pid");
    daemon_gpu_memory.free(buffer);
    rig_close(rank);
}

static bool has_work_parked(const struct cluster *cluster, int daemon)
{
    const struct emulator_process *process =
        emulator_process(emulator, cluster->daemons[daemon].pid);
    struct text maps;
    text_set(&maps, "/proc/%d/maps", cluster->daemons[daemon].pid);
    char *text = read_file(maps.chars);
    bool connected = strstr(text, "emulated-nccl");
    free(text);
    return connected && process && process->pending > 0;
}

enum loss { RANK_DIES, DAEMON_DIES, ABORT_HANGS, LOSSES };

START_TEST(a_lost_rank_aborts_the_communicators_under_a_deadline)
{
    setenv("EMULATED_NCCL_STALLS", "1", 1);
    if (_i == ABORT_HANGS)
        setenv("EMULATED_NCCL_ABORT_HANGS", "1", 1);
    struct scenario scenario =
        scenario_start(_i == ABORT_HANGS ? "--peer-timeout 2s" : "",
                       _i == ABORT_HANGS ? "00" : "01", lose_a_peer_inside_nccl);
    AWAIT(has_work_parked(scenario.cluster, 0));
    if (_i == DAEMON_DIES)
        cluster_end_daemon(scenario.cluster, 1, SIGKILL);
    job_kill(&scenario.job, 1);
    job_wait(&scenario.job);
    if (_i == ABORT_HANGS) {
        /* The GPUs are beyond use, so the daemon leaves it to its service manager to restart it. */
        ck_assert_int_eq(cluster_end_daemon(scenario.cluster, 0, 0), EXIT_FAILURE);
        ck_assert_int_gt(count_in_log(scenario.cluster, 0, "ncclCommAbort"), 0);
    }
    scenario_end(&scenario);
}
END_TEST

SUITE(nccl)
{
    use_emulator(tests);
    tcase_add_loop_test(tests, five_collectives_run_on_nccl_when_a_call_names_it, 0,
                        COUNT_OF(layouts));
    tcase_add_test(tests, keyed_calls_reach_nccl_in_one_order);
    tcase_add_loop_test(tests, what_nccl_cannot_do_falls_back_by_default_and_is_refused_by_name, 0,
                        OBSTACLES);
    tcase_add_test(tests, scratch_and_the_claim_on_a_gpu_go_with_the_last_local_rank);
    tcase_add_test(tests, a_gpu_serves_one_communicator_at_a_time);
    tcase_add_loop_test(tests, a_lost_rank_aborts_the_communicators_under_a_deadline, 0, LOSSES);
}
#else
SUITE(nccl)
{
    (void)tests;
    suite_skip("nccl", "this build has no nccl.h");
}
#endif
