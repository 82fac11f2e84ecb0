/* A daemon in a pid namespace of its own, which cannot see its clients' processes. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define SO_PEERPIDFD_VALUE 77 /* Linux 6.5, and older headers lack it */

static void die_and_leave_a_child(struct rank *rank)
{
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank == 0) {
        EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("rank 1 (on ");
        atomic_store(&shared_state_of(rank)->phase, 1);
    } else if (fork()) {
        raise(SIGKILL);
    } else {
        await_phase(rank, 1); /* and keeps the socket open until then */
        _exit(EXIT_SUCCESS);
    }
}

START_TEST(a_death_outside_it_is_seen_and_no_pid_is_made_up)
{
    struct cluster *cluster = cluster_new(1, "");
    const char *socket = cluster->daemons[0].socket;
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, SIGTERM), 0);
    pid_t container = fork_bound();
    if (container == 0) {
        execlp("unshare", "unshare", "-pf", "--kill-child", "--mount-proc",
               build_path("bin/colld").chars, "--socket", socket, "--log-level", "error",
               (char *)NULL);
        _exit(127);
    }
    AWAIT(access(socket, F_OK) == 0);
    struct scenario scenario = scenario_start_on(
        cluster,
        (struct job_spec){.layout = "00", .options.coordinator = "", .run = die_and_leave_a_child},
        0);
    await_others(&scenario, 1);
    EXPECT_OUTPUT(shell("collctl --socket %s drain", socket), 0, "has drained");
    ck_assert_int_eq(wait_for_exit(container), 0);
    scenario_end(&scenario);
}
END_TEST

static bool kernel_can_tell(void)
{
    int ends[2];
    int pidfd = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        return false;
    getsockopt(ends[0], SOL_SOCKET, SO_PEERPIDFD_VALUE, &pidfd, &(socklen_t){sizeof(pidfd)});
    close(ends[0]);
    close(ends[1]);
    return pidfd >= 0 && close(pidfd) == 0;
}

SUITE(containers)
{
    if (kernel_can_tell() && output_has(shell("unshare -pf --mount-proc echo made"), "made"))
        tcase_add_test(tests, a_death_outside_it_is_seen_and_no_pid_is_made_up);
    else
        suite_skip("a_death_outside_it_is_seen_and_no_pid_is_made_up",
                   "it needs Linux 6.5, and the right to make a pid namespace");
}
