/* Data links on UCX's TCP transport, over loopback. */
#include <signal.h>
#include <stdlib.h>

#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define UCX "--transport ucx"

static struct cluster *ucx_cluster(int daemons, const char *flags)
{
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    return cluster_new(daemons, flags);
}

static void run(struct cluster *cluster, struct job_spec spec)
{
    struct test_job job = job_start(cluster, spec);
    job_wait(&job);
}

START_TEST(a_group_runs_over_ucx)
{
    struct cluster *cluster = ucx_cluster(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    for (int i = 0; i < 3; i++)
        hosts_add(cluster, UCX " --encrypt-data no %s", _i ? flags.chars : "");
    run(cluster, (struct job_spec){.layout = "0121", .run = hosts_all_reduce});
    kill(cluster->daemons[0].pid, SIGHUP);
    AWAIT(hosts_log_has(cluster, 0, "reloaded"));
    run(cluster, (struct job_spec){.layout = "20", .run = hosts_all_reduce});
    cluster_free(cluster);
}
END_TEST

struct loss {
    int signal;
    _Atomic int ranks_ready;
};

static void lose_the_other_daemon(struct rank *rank)
{
    struct loss *loss = rank->argument;
    hosts_all_reduce(rank);
    loss->ranks_ready++;
    AWAIT(loss->ranks_ready == 2);
    if (rank->rank == 1) {
        EXPECT(colld_recv(rank->group, NULL, 0, COLLD_U8, 0, 0, NULL) != COLLD_OK);
        return;
    }
    EXPECT(kill(rank->cluster->daemons[1].pid, loss->signal) == 0);
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS(loss->signal == SIGSTOP ? "silent" : "rank 1");
}

START_TEST(a_lost_daemon_is_reported)
{
    static const int signals[] = {SIGKILL, SIGINT, SIGSTOP};
    struct loss *loss = shared_memory(sizeof(*loss));
    loss->signal = signals[_i];
    struct cluster *cluster =
        ucx_cluster(2, loss->signal == SIGSTOP ? UCX " --peer-timeout 2s" : UCX);
    run(cluster, (struct job_spec){.layout = "01", .run = lose_the_other_daemon, .argument = loss});
    int status = cluster_end_daemon(cluster, 1, loss->signal == SIGSTOP ? SIGINT : 0);
    ck_assert_int_eq(status, loss->signal == SIGKILL ? 128 + SIGKILL : 0);
    cluster_free(cluster);
}
END_TEST

static void abort_midway(struct rank *rank)
{
    enum { BYTES = 64 << 20 };
    void *data;
    colld_request *request;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, BYTES, &data));
    colld_status status = COLLD_OK;
    for (int round = 0; !status; round++) {
        if (colld_all_reduce(rank->group, data, data, BYTES / 4, COLLD_U32, COLLD_SUM,
                             &(colld_call){.request = &request}))
            break;
        if (rank->rank == 0 && round == 1 && colld_wait(request, 5) != COLLD_OK)
            colld_abort(rank->group, "midway");
        status = colld_wait(request, -1);
        colld_release(request);
        if (rank->rank == 0 && round == 1)
            break;
    }
    EXPECT_OK(colld_free(data));
}

/* UCX works in the ranks' own memory, which they free at once. Both groups use the same links. */
START_TEST(a_call_that_is_aborted_midway_harms_no_other_group)
{
    struct cluster *cluster = ucx_cluster(2, UCX " --workers 1");
    struct scenario bystander = bystander_start(cluster, "01");
    for (int round = 0; !hosts_log_has(cluster, 0, "cancelled while UCX moved its data"); round++) {
        ck_assert_int_lt(round, 50);
        run(cluster, (struct job_spec){.layout = "01", .run = abort_midway});
        run(cluster, (struct job_spec){.layout = "01", .run = hosts_all_reduce});
    }
    bystander_stop(&bystander);
    cluster_free(cluster);
}
END_TEST

START_TEST(what_ucx_logs_is_in_the_daemons_log)
{
    struct cluster *cluster = cluster_new(0, "");
    hosts_expect_command(
        1, "colld: warning: UCX: network device 'none0' is not available",
        "UCX_TLS=tcp UCX_NET_DEVICES=none0 colld --socket %s/s --listen 127.0.0.1:0 " UCX,
        cluster->folder);
    cluster_free(cluster);
}
END_TEST

START_TEST(daemons_with_different_transports_say_so)
{
    struct failure failure = {COLLD_ERR_LOST, {"transport = ucx and the other tcp"}};
    struct cluster *cluster = ucx_cluster(1, "");
    hosts_add(cluster, UCX);
    run(cluster, (struct job_spec){
                     .layout = "01", .unjoined = true, .run = hosts_fail, .argument = &failure});
    cluster_free(cluster);
}
END_TEST

START_TEST(ucx_refuses_to_promise_encryption)
{
    struct cluster *cluster = cluster_new(0, "");
    hosts_expect_command(2, "needs encrypt_data = no",
                         "colld --socket %s/s --listen 127.0.0.1:0 " UCX " %s", cluster->folder,
                         hosts_tls_flags(cluster, "ours").chars);
    cluster_free(cluster);
}
END_TEST

SUITE(ucx)
{
    bool built = false;
#ifdef COLLD_UCX
    built = true;
#endif
    tcase_add_test(tests, ucx_refuses_to_promise_encryption);
    if (!built) {
        suite_skip("the tests of UCX links", "this build has no UCX (libucx-dev)");
        return;
    }
    tcase_add_loop_test(tests, a_group_runs_over_ucx, 0, 2);
    tcase_add_loop_test(tests, a_lost_daemon_is_reported, 0, 3);
    tcase_add_test(tests, a_call_that_is_aborted_midway_harms_no_other_group);
    tcase_add_test(tests, what_ucx_logs_is_in_the_daemons_log);
    tcase_add_test(tests, daemons_with_different_transports_say_so);
}
