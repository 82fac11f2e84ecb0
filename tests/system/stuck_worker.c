/* A worker stands still, as it would in a driver or on a dead file system. */
#include <signal.h>
#include <sys/wait.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

START_TEST(its_ranks_get_an_error_and_why_names_it)
{
    struct cluster *cluster = cluster_new(1, "--workers 1 --peer-timeout 2s");
    const struct test_daemon *daemon = &cluster->daemons[0];
    colld_client *clients[2];
    colld_group *group;
    char byte;
    for (int i = 0; i < 2; i++)
        EXPECT_OK(colld_connect(daemon->socket, &clients[i]));
    EXPECT_OK(colld_join(clients[0], "job", 0, 1, &(colld_join_options){.timeout_ms = -1}, &group));
    pid_t worker = freeze_thread(daemon->pid, "colld-worker0");
    EXPECT_STATUS(colld_recv(group, &byte, 1, COLLD_U8, 0, 0, NULL), COLLD_ERR_UNAVAILABLE);
    EXPECT_ERROR_HAS("worker 0 of the daemon on ");
    EXPECT_STATUS(colld_join(clients[1], "next", 0, 1, NULL, &group), COLLD_ERR_UNAVAILABLE);
    EXPECT_OUTPUT(shell("collctl --socket %s why job", daemon->socket), 0, "has been stuck for");
    EXPECT_OUTPUT(shell("collctl --socket %s groups", daemon->socket), 1, "has been stuck for");
    EXPECT_OUTPUT(shell("collctl --socket %s metrics", daemon->socket), 0, "colld_workers_stuck 1");

    if (_i == 0) {
        thaw_thread(worker);
        AWAIT(colld_join(clients[1], "next", 0, 1, NULL, &group) == COLLD_OK);
        EXPECT_OK(colld_barrier(group, NULL));
    } else {
        kill(daemon->pid, SIGTERM);
        ck_assert_int_eq(waitpid(worker, NULL, __WALL), worker);
        ck_assert_int_eq(cluster_end_daemon(cluster, 0, SIGTERM), 1);
    }
    for (int i = 0; i < 2; i++)
        colld_disconnect(clients[i]);
    cluster_free(cluster);
}
END_TEST

SUITE(stuck_worker)
{
    /* It moves again, or the daemon is told to stop. */
    tcase_add_loop_test(tests, its_ranks_get_an_error_and_why_names_it, 0, 2);
}
