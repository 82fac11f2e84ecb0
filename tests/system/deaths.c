/* Ranks and daemons that die, exit or abort. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "proto/support/clock.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define LARGE_BYTES (64U << 20)

enum way { COLLECTIVE, KEYED, SENDING, RECEIVING, WAYS };

/* Rank 2 stops halfway through. In a send, its partner is rank 0 and the others are in a barrier.
 */
static colld_status large_call(struct rank *rank)
{
    enum way way = shared_state_of(rank)->variant;
    void *data = pages_new(LARGE_BYTES);
    if (rank->rank == 2)
        trap_middle(rank, data, LARGE_BYTES);
    if (way == COLLECTIVE || way == KEYED)
        return colld_all_reduce(rank->group, data, data, LARGE_BYTES / 4, COLLD_F32, COLLD_SUM,
                                &(colld_call){.key = way == KEYED ? "large" : NULL});
    if (rank->rank % 2)
        return colld_barrier(rank->group, NULL);
    if ((rank->rank == 2) == (way == SENDING))
        return colld_send(rank->group, data, LARGE_BYTES, COLLD_U8, 2 - rank->rank, 0, NULL);
    return colld_recv(rank->group, data, LARGE_BYTES, COLLD_U8, 2 - rank->rank, 0, NULL);
}

/* Each survivor exits on the spot, and must not be blamed for that by the others. */
static void blame_rank_two(struct rank *rank)
{
    colld_status status = large_call(rank);
    if (rank->rank == 2) {
        EXPECT_STATUS(status, COLLD_ERR_UNAVAILABLE);
        EXPECT_ERROR_HAS(rank->cluster->daemons[rank->daemon].socket);
    } else {
        EXPECT_STATUS(status, COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("rank 2 (pid ");
    }
    _exit(EXIT_SUCCESS);
}

static struct scenario start_large_call(const char *layout, enum way way)
{
    struct scenario scenario = scenario_start_job(
        NO_BOARD,
        (struct job_spec){.layout = layout, .options.timeout_ms = -1, .run = blame_rank_two}, way);
    await_arrivals(&scenario, 1);
    return scenario;
}

START_TEST(a_rank_killed_midway_is_named_and_other_groups_go_on)
{
    const char *layout = _i / WAYS ? "1021" : "0000";
    struct scenario scenario = start_large_call(layout, _i % WAYS);
    struct scenario bystander = bystander_start(scenario.cluster, layout + 1);
    uint64_t start = clock_now();
    job_kill(&scenario.job, 2);
    job_wait(&scenario.job);
    ck_assert_int_lt(milliseconds_since(start), SLACK_MS);
    bystander_stop(&bystander);
    scenario_end(&scenario);
}
END_TEST

START_TEST(a_daemon_killed_midway_has_its_rank_named_and_other_groups_go_on)
{
    struct scenario scenario = start_large_call("1021", _i);
    struct scenario bystander = bystander_start(scenario.cluster, "01");
    uint64_t start = clock_now();
    cluster_end_daemon(scenario.cluster, 2, SIGKILL);
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
    ck_assert_int_lt(milliseconds_since(start), SLACK_MS);
    bystander_stop(&bystander);
    scenario_end(&scenario);
}
END_TEST

static void give_and_exit(struct rank *rank)
{
    static const size_t counts[] = {3, 30000, 1000000};
    size_t count = counts[shared_state_of(rank)->variant % 3];
    bool sends = shared_state_of(rank)->variant / 3;
    uint32_t *data = pages_new(count * sizeof(*data));
    for (size_t i = 0; rank->rank == 0 && i < count; i++)
        data[i] = (uint32_t)i * 3 + 1;
    if (!sends)
        EXPECT_OK(colld_broadcast(rank->group, data, count, COLLD_U32, 0, NULL));
    else if (rank->rank)
        EXPECT_OK(colld_recv(rank->group, data, count, COLLD_U32, 0, 0, NULL));
    for (int to = 1; sends && rank->rank == 0 && to < rank->size; to++)
        EXPECT_OK(colld_send(rank->group, data, count, COLLD_U32, to, 0, NULL));
    if (rank->rank == 0)
        _exit(EXIT_SUCCESS);
    for (size_t i = 0; i < count; i++)
        EXPECT(data[i] == (uint32_t)i * 3 + 1);
}

START_TEST(a_root_or_sender_may_exit_the_moment_its_call_returns)
{
    struct cluster *cluster = cluster_new(3, "");
    for (int variant = 0; variant < 6; variant++) {
        struct scenario scenario = scenario_start_on(
            cluster, (struct job_spec){.layout = _i ? "20110" : "000", .run = give_and_exit},
            variant);
        job_wait(&scenario.job);
    }
    cluster_free(cluster);
}
END_TEST

static void abort_and_regroup(struct rank *rank)
{
    colld_group *pair;
    arrive(rank);
    if (rank->rank == 2)
        wait_to_be_killed();
    await_phase(rank, 1);
    if (rank->rank == 0) {
        uint64_t start = clock_now();
        EXPECT_OK(colld_abort(rank->group, "rank 2 is gone"));
        EXPECT(milliseconds_since(start) < SLACK_MS);
        arrive(rank);
    }
    await_phase(rank, 2);
    EXPECT_OK(colld_join(rank->client, "pair", rank->rank, 2, &rank->options, &pair));
    EXPECT_OK(checked_sum(pair, 100000, 1));
    AWAIT(colld_group_status(rank->group));
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_ABORTED);
    EXPECT_ERROR_HAS("aborted by rank 0 (pid ");
    EXPECT_ERROR_HAS("rank 2 is gone");
}

START_TEST(one_rank_aborts_without_waiting_and_the_survivors_regroup)
{
    struct scenario scenario =
        scenario_start("--peer-timeout 60s", _i ? "011" : "000", abort_and_regroup);
    await_arrivals(&scenario, 3);
    job_kill(&scenario.job, 2);
    if (_i)
        freeze(scenario.cluster->daemons[1].pid);
    set_phase(&scenario, 1);
    await_arrivals(&scenario, 4);
    if (_i)
        kill(scenario.cluster->daemons[1].pid, SIGCONT);
    set_phase(&scenario, 2);
    scenario_end(&scenario);
}
END_TEST

static void sum_old_data(struct rank *rank)
{
    uint32_t *data = pages_new(LARGE_BYTES / 8);
    memset(data, 0x55, LARGE_BYTES / 8);
    if (rank->rank == 1)
        trap_middle(rank, data, LARGE_BYTES / 8);
    colld_all_reduce(rank->group, data, data, LARGE_BYTES / 32, COLLD_U32, COLLD_SUM, NULL);
    wait_to_be_killed();
}

static void sum_new_data(struct rank *rank)
{
    EXPECT_OK(checked_sum(rank->group, LARGE_BYTES / 32, 1));
}

START_TEST(ranks_killed_midway_rejoin_under_the_same_name_and_get_only_new_data)
{
    struct job_spec spec = {.layout = _i ? "10" : "00", .name = "again", .run = sum_old_data};
    struct scenario scenario = scenario_start_job("", spec, 0);
    await_arrivals(&scenario, 1);
    job_kill(&scenario.job, 0);
    job_kill(&scenario.job, 1);
    spec.run = sum_new_data;
    scenario.job = job_start(scenario.cluster, spec);
    scenario_end(&scenario);
}
END_TEST

/* The first process to be rank 1 is killed while it waits. Rank 2 comes with its replacement. */
static void join_in_turns(struct rank *rank)
{
    colld_request *request;
    void *memory;
    if (rank->rank >= 2)
        await_phase(rank, 1);
    rank->options.request = &request;
    EXPECT_OK(colld_join(rank->client, rank->name, rank->rank == 3 ? 1 : rank->rank, 3,
                         &rank->options, &rank->group));
    /* Requests are served in order, so the daemon now has the join. */
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, 1, &memory));
    EXPECT_OK(colld_free(memory));
    arrive(rank);
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    EXPECT_OK(checked_sum(rank->group, 1000, 1));
}

START_TEST(a_joiner_that_dies_is_withdrawn_and_may_be_replaced)
{
    struct scenario scenario = scenario_start_job(
        "",
        (struct job_spec){.layout = _i ? "1201" : "0000", .unjoined = true, .run = join_in_turns},
        0);
    await_arrivals(&scenario, 2);
    int daemon = _i ? 2 : 0;
    long long clients = _i ? 0 : 3;
    job_kill(&scenario.job, 1);
    if (_i == 2)
        cluster_end_daemon(scenario.cluster, daemon, SIGKILL);
    else
        AWAIT(cluster_status(scenario.cluster, daemon, "clients") <= clients);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

static void sum_until_killed(struct rank *rank)
{
    void *memory;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, 1 << 20, &memory));
    EXPECT_OK(checked_sum(rank->group, 50000, 1));
    arrive(rank);
    while (!colld_all_reduce(rank->group, memory, memory, 1 << 18, COLLD_U32, COLLD_SUM, NULL))
        continue;
    wait_to_be_killed();
}

static void kill_a_job(struct cluster *cluster)
{
    struct scenario scenario =
        scenario_start_on(cluster, (struct job_spec){.layout = "00", .run = sum_until_killed}, 0);
    await_arrivals(&scenario, 2);
    job_kill(&scenario.job, 0);
    job_kill(&scenario.job, 1);
}

START_TEST(killed_clients_leave_nothing_in_the_daemon)
{
    struct cluster *cluster = cluster_new(1, "");
    pid_t daemon = cluster->daemons[0].pid;
    kill_a_job(cluster);
    AWAIT(shared_mappings(daemon) == 0);
    int files = open_files(daemon);
    for (int round = 0; round < 50; round++)
        kill_a_job(cluster);
    AWAIT(shared_mappings(daemon) == 0 && open_files(daemon) <= files);
    ck_assert_int_eq(cluster_status(cluster, 0, "mapped_bytes"), 0);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_killed_daemon_starts_again_over_its_stale_socket)
{
    struct cluster *cluster = cluster_new(1, "");
    for (int round = 0; round < 50; round++) {
        kill_a_job(cluster);
        cluster_end_daemon(cluster, 0, SIGKILL);
        ck_assert_int_eq(access(cluster->daemons[0].socket, F_OK), 0);
        cluster_restart_daemon(cluster, 0);
    }
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, SIGTERM), 0);
    struct output left = shell("ls -A %s", cluster->folder);
    ck_assert_str_eq(left.text, "0.log\n");
    free(left.text);
    cluster_free(cluster);
}
END_TEST

static bool mount_own_shm(void)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k") == 0;
}

START_TEST(a_full_dev_shm_is_no_obstacle_and_nothing_is_left_there)
{
    ck_assert(mount_own_shm());
    struct output output = shell("head -c 8192 /dev/zero >/dev/shm/filler");
    ck_assert_int_ne(output.status, 0);
    free(output.text);
    struct cluster *cluster = cluster_new(1, "");
    kill_a_job(cluster);
    cluster_end_daemon(cluster, 0, SIGKILL);
    output = shell("ls -A /dev/shm");
    ck_assert_str_eq(output.text, "filler\n");
    free(output.text);
    cluster_free(cluster);
}
END_TEST

static void outlive_daemon_zero(struct rank *rank)
{
    int value = rank->rank;
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank == 0) {
        EXPECT_OK(colld_leave(rank->group));
        arrive(rank);
        return;
    }
    arrive(rank);
    await_phase(rank, 1);
    if (shared_state_of(rank)->variant == SIGKILL) {
        EXPECT_STATUS(colld_recv(rank->group, &value, 1, COLLD_I32, 3 - rank->rank, 0, NULL),
                      COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("lost rank 0 (pid ");
    } else if (rank->rank == 1) {
        EXPECT_OK(colld_send(rank->group, &value, 1, COLLD_I32, 2, 0, NULL));
    } else {
        EXPECT_OK(colld_recv(rank->group, &value, 1, COLLD_I32, 1, 0, NULL));
        EXPECT(value == 1);
    }
}

/* Daemons 1 and 2 hear of each other's faults through daemon 0. */
START_TEST(a_daemon_whose_ranks_have_left_may_stop_but_not_die)
{
    int signal = _i ? SIGKILL : SIGTERM;
    struct scenario scenario = scenario_start_on(
        cluster_new(3, ""), (struct job_spec){.layout = "012", .run = outlive_daemon_zero}, signal);
    await_arrivals(&scenario, 3);
    cluster_end_daemon(scenario.cluster, 0, signal);
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

SUITE(deaths)
{
    tcase_add_loop_test(tests, a_daemon_whose_ranks_have_left_may_stop_but_not_die, 0, 2);
    tcase_add_loop_test(tests, a_rank_killed_midway_is_named_and_other_groups_go_on, 0, 2 * WAYS);
    tcase_add_loop_test(tests, a_daemon_killed_midway_has_its_rank_named_and_other_groups_go_on, 0,
                        WAYS);
    tcase_add_loop_test(tests, a_root_or_sender_may_exit_the_moment_its_call_returns, 0, 2);
    tcase_add_loop_test(tests, one_rank_aborts_without_waiting_and_the_survivors_regroup, 0, 2);
    tcase_add_loop_test(tests, ranks_killed_midway_rejoin_under_the_same_name_and_get_only_new_data,
                        0, 2);
    tcase_add_loop_test(tests, a_joiner_that_dies_is_withdrawn_and_may_be_replaced, 0, 3);
    tcase_add_test(tests, killed_clients_leave_nothing_in_the_daemon);
    tcase_add_test(tests, a_killed_daemon_starts_again_over_its_stale_socket);
    pid_t probe = fork_bound();
    if (probe == 0)
        _exit(mount_own_shm() ? EXIT_SUCCESS : EXIT_FAILURE);
    if (wait_for_exit(probe))
        suite_skip("a_full_dev_shm_is_no_obstacle_and_nothing_is_left_there",
                   "it needs the right to make a mount namespace");
    else
        tcase_add_test(tests, a_full_dev_shm_is_no_obstacle_and_nothing_is_left_there);
}
