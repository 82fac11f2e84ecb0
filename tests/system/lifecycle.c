#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/suite.h"
#include "tests/system/operator.h"

/* Rank 0 has a call in flight when the daemon is told to stop. Rank 1 calls later, or never. */
struct late_call {
    atomic_bool submitted, draining, ended;
    bool comes;
};

static void call_across_a_stop(struct rank *rank)
{
    struct late_call *late = rank->argument;
    int value = 10 + rank->rank;
    if (rank->rank == 0) {
        colld_request *request;
        EXPECT_OK(colld_all_reduce(rank->group, &value, &value, 1, COLLD_I32, COLLD_SUM,
                                   &(colld_call){.request = &request}));
        late->submitted = true;
        EXPECT_STATUS(colld_wait(request, -1), late->comes ? COLLD_OK : COLLD_ERR_UNAVAILABLE);
        colld_release(request);
        late->ended = true;
    } else if (late->comes) {
        AWAIT(late->draining);
        EXPECT_OK(colld_all_reduce(rank->group, &value, &value, 1, COLLD_I32, COLLD_SUM, NULL));
    }
    AWAIT(late->ended);
    EXPECT(!late->comes || value == 21);
}

static struct test_job start_late_call(struct cluster *cluster, const char *layout,
                                       struct late_call *late)
{
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = layout, .run = call_across_a_stop, .argument = late});
    AWAIT(late->submitted);
    return job;
}

static void expect_exit(struct test_daemon *daemon)
{
    ck_assert_int_eq(wait_for_exit(daemon->pid), 0);
    daemon->pid = 0;
}

static void expect_joins_refused(const struct test_daemon *daemon)
{
    colld_client *client;
    colld_group *group;
    AWAIT(file_has(daemon->log, "stopping on"));
    EXPECT_OK(colld_connect(daemon->socket, &client));
    EXPECT_STATUS(colld_join(client, "new", 0, 1, NULL, &group), COLLD_ERR_UNAVAILABLE);
    EXPECT_ERROR_HAS("takes no new groups");
    colld_disconnect(client);
}

START_TEST(a_drain_refuses_new_groups_and_lets_calls_finish)
{
    bool by_signal = _i & 1;
    struct cluster *cluster = cluster_new(2, "--drain-timeout 1h");
    struct test_daemon *daemon = &cluster->daemons[0];
    struct late_call *late = shared_memory(sizeof(*late));
    late->comes = true;
    struct test_job job = start_late_call(cluster, _i & 2 ? "01" : "00", late);
    pid_t asker = fork_bound();
    if (asker == 0) {
        if (by_signal)
            kill(daemon->pid, SIGTERM);
        else
            EXPECT_OUTPUT(shell("collctl --socket %s drain", daemon->socket), 0, "has drained");
        EXPECT(by_signal || late->draining);
        _exit(EXIT_SUCCESS);
    }
    expect_joins_refused(daemon);
    /* Many polls' worth of round trips, during which the daemon has to stay. */
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(cluster_status(cluster, 0, "groups"), 1);
    late->draining = true;
    job_wait(&job);
    expect_exit(daemon);
    ck_assert_int_eq(wait_for_exit(asker), 0);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_call_that_cannot_finish_is_cut_by_the_limit_or_by_sigint)
{
    struct cluster *cluster = cluster_new(1, _i ? "--drain-timeout 1h" : "--drain-timeout 100ms");
    struct test_job job = start_late_call(cluster, "00", shared_memory(sizeof(struct late_call)));
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, _i ? SIGINT : SIGTERM), 0);
    job_wait(&job);
    ck_assert(file_has(cluster->daemons[0].log, _i ? "at once" : "drain_timeout has passed"));
    cluster_free(cluster);
}
END_TEST

START_TEST(idle_groups_do_not_delay_a_stop)
{
    struct cluster *cluster = cluster_new(1, "--drain-timeout 1h");
    colld_client *client;
    colld_group *group;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "idle", 0, 1, NULL, &group));
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, SIGTERM), 0);
    ck_assert_int_ne(access(cluster->daemons[0].socket, F_OK), 0);
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

static void reload_with(const struct test_daemon *daemon, const char *path, const char *settings,
                        const char *logged)
{
    file_write(path, settings, strlen(settings));
    kill(daemon->pid, SIGHUP);
    AWAIT(file_has(daemon->log, logged));
}

START_TEST(sighup_applies_what_it_can_and_survives_a_mistake)
{
    struct text path = file_temporary();
    struct text flags;
    text_set(&flags, "--config %s --user-max-groups 9", path.chars);
    struct cluster *cluster = cluster_new(1, flags.chars);
    const struct test_daemon *daemon = &cluster->daemons[0];
    colld_client *client;
    void *memory;
    EXPECT_OK(colld_connect(daemon->socket, &client));

    reload_with(daemon, path.chars, "user_max_memory = 8M\nspin = 1ms\nuser_max_groups = 1",
                "reloaded on SIGHUP");
    ck_assert(file_has(daemon->log, "spin = 1ms takes effect only at a restart"));
    ck_assert(!file_has(daemon->log, "user_max_groups"));
    EXPECT_STATUS(colld_alloc(client, COLLD_HOST, 64 << 20, &memory), COLLD_ERR_LIMIT);

    reload_with(daemon, path.chars, "user_max_memory = 1G\nspin = fast", ":2: spin cannot be");
    EXPECT_STATUS(colld_alloc(client, COLLD_HOST, 64 << 20, &memory), COLLD_ERR_LIMIT);

    reload_with(daemon, path.chars, "log_level = error", "log_level is now error");
    EXPECT_OK(colld_alloc(client, COLLD_HOST, 64 << 20, &memory));
    EXPECT_OK(colld_free(memory));
    colld_disconnect(client);
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, SIGTERM), 0);
    ck_assert(!file_has(daemon->log, "stopping"));
    unlink(path.chars);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_second_daemon_is_refused_and_leaves_the_first_alone)
{
    struct cluster *cluster = cluster_new(1, "");
    const struct test_daemon *first = &cluster->daemons[0];
    EXPECT_OUTPUT(shell("colld --socket %s", first->socket), 1, "another daemon");
    struct output second =
        shell("colld --socket %s/b --listen %s", cluster->folder, first->address);
    ck_assert_msg(!strstr(second.text, "\nE") && strncmp(second.text, "colld: ", 7) == 0,
                  "gRPC wrote in its own format: %s", second.text);
    EXPECT_OUTPUT(second, 1, first->address);
    ck_assert_int_eq(cluster_status(cluster, 0, "pid"), first->pid);
    cluster_free(cluster);
}
END_TEST

/* Stands in for systemd: the notifications' socket, and a command that may use $FOLDER. */
struct manager {
    struct cluster *cluster;
    struct test_daemon *daemon;
    int notifications;
};

static struct manager manager_start(const char *command)
{
    struct cluster *cluster = cluster_new(0, "");
    struct manager manager = {cluster, &cluster->daemons[cluster->count++],
                              socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    char folder[sizeof(cluster->folder)];
    memcpy(folder, cluster->folder, sizeof(folder));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/notify", cluster->folder);
    snprintf(manager.daemon->socket, sizeof(manager.daemon->socket), "%s/s", folder);
    snprintf(manager.daemon->log, sizeof(manager.daemon->log), "%s/log", folder);
    ck_assert_int_eq(bind(manager.notifications, (struct sockaddr *)&address, sizeof(address)), 0);
    struct text script;
    text_set(&script, "FOLDER=%s COLLD='%s'; exec 2>$FOLDER/log; %s", cluster->folder,
             build_path("bin/colld").chars, command);
    manager.daemon->pid = shell_start(script.chars, -1);
    return manager;
}

static void await_notification(const struct manager *manager, const char *wanted)
{
    char message[512];
    do {
        ssize_t bytes = recv(manager->notifications, message, sizeof(message) - 1, 0);
        ck_assert_int_gt(bytes, 0);
        message[bytes] = '\0';
    } while (strncmp(message, wanted, strlen(wanted)) != 0);
}

START_TEST(the_service_manager_hears_of_every_stage)
{
    struct manager manager = manager_start(
        "NOTIFY_SOCKET=$FOLDER/notify WATCHDOG_USEC=300000 "
        "JOURNAL_STREAM=$(stat -c %d:%i $FOLDER/log) exec \"$COLLD\" --socket $FOLDER/s");
    colld_client *client;
    await_notification(&manager, "READY=1");
    EXPECT_OK(colld_connect(manager.daemon->socket, &client));
    colld_disconnect(client);
    await_notification(&manager, "WATCHDOG=1");
    await_notification(&manager, "WATCHDOG=1");
    kill(manager.daemon->pid, SIGHUP);
    await_notification(&manager, "RELOADING=1");
    await_notification(&manager, "READY=1");
    cluster_upgrade(manager.cluster, 0);
    await_notification(&manager, "RELOADING=1");
    await_notification(&manager, "READY=1");
    await_notification(&manager, "WATCHDOG=1");
    kill(manager.daemon->pid, SIGTERM);
    await_notification(&manager, "STOPPING=1");
    expect_exit(manager.daemon);
    ck_assert(file_has(manager.daemon->log, "\n<6>stopping on SIGTERM\n"));
    cluster_free(manager.cluster);
}
END_TEST

/* A daemon then blocks at its next notification. */
static void clog_notifications(const struct manager *manager)
{
    struct sockaddr_un address;
    socklen_t length = sizeof(address);
    ck_assert_int_eq(getsockname(manager->notifications, (struct sockaddr *)&address, &length), 0);
    /* A sender may run out of room before the receiver does, so each sends once. */
    for (ssize_t sent = 1; sent > 0;) {
        int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        sent = sendto(sender, "-", 1, MSG_DONTWAIT, (struct sockaddr *)&address, length);
        close(sender);
    }
}

/* The notification of an upgrade is the old binary's last act. */
START_TEST(a_signal_just_before_an_upgrades_exec_reaches_the_new_binary)
{
    static const struct {
        int number;
        const char *line;
    } signals[] = {{SIGTERM, "stopping on SIGTERM"},
                   {SIGINT, "stopping at once on SIGINT"},
                   {SIGHUP, "reloaded on SIGHUP"}};
    struct manager manager =
        manager_start("NOTIFY_SOCKET=$FOLDER/notify exec \"$COLLD\" --socket $FOLDER/s");
    struct test_daemon *daemon = manager.daemon;
    await_notification(&manager, "READY=1");
    clog_notifications(&manager);
    struct text command;
    text_set(&command, "exec collctl --socket %s upgrade >/dev/null 2>&1", daemon->socket);
    pid_t collctl = shell_start(command.chars, -1);
    AWAIT(system_call_of(daemon->pid) == SYS_sendmsg);
    kill(daemon->pid, signals[_i].number);
    await_notification(&manager, "RELOADING=1");
    AWAIT(file_has(daemon->log, signals[_i].line));
    ck_assert(file_has(daemon->log, "upgraded from"));
    kill(collctl, SIGKILL);
    wait_for_exit(collctl);
    if (signals[_i].number != SIGHUP)
        expect_exit(daemon);
    cluster_free(manager.cluster);
}
END_TEST

#define ACTIVATE                                                                                   \
    "exec systemd-socket-activate -E NOTIFY_SOCKET=$FOLDER/notify -E ASAN_OPTIONS -E "             \
    "TSAN_OPTIONS "

START_TEST(the_first_client_starts_the_daemon_on_the_managers_sockets)
{
    struct manager manager =
        manager_start(_i ? ACTIVATE "-l $FOLDER/s.grpc -l $FOLDER/s \"$COLLD\""
                         : ACTIVATE "-l $FOLDER/s -l $FOLDER/s.grpc \"$COLLD\"");
    const struct test_daemon *daemon = manager.daemon;
    AWAIT(file_has(daemon->log, "as 4."));
    ck_assert(!file_has(daemon->log, "ready on"));
    colld_client *client;
    colld_group *group;
    EXPECT_OK(colld_connect(daemon->socket, &client));
    EXPECT_OK(colld_join(client, "first", 0, 1, NULL, &group));
    await_notification(&manager, "READY=1");
    EXPECT_OUTPUT(shell("colld --socket %s", daemon->socket), 1, "another daemon");
    ck_assert_int_eq(cluster_status(manager.cluster, 0, "groups"), 1);
    cluster_upgrade(manager.cluster, 0);
    EXPECT_OK(colld_barrier(group, NULL));
    colld_disconnect(client);
    ck_assert_int_eq(cluster_end_daemon(manager.cluster, 0, SIGTERM), 0);
    EXPECT_OUTPUT(shell("test -S %s && ls %s.grpc", daemon->socket, daemon->socket), 0, ".grpc");
    cluster_free(manager.cluster);
}
END_TEST

START_TEST(activation_with_one_socket_is_explained)
{
    struct manager manager = manager_start(ACTIVATE "-l $FOLDER/s \"$COLLD\"");
    colld_client *client;
    AWAIT(file_has(manager.daemon->log, "as 3."));
    EXPECT_STATUS(colld_connect(manager.daemon->socket, &client), COLLD_ERR_UNAVAILABLE);
    ck_assert_int_eq(wait_for_exit(manager.daemon->pid), 1);
    manager.daemon->pid = 0;
    ck_assert(file_has(manager.daemon->log, "must pass two"));
    cluster_free(manager.cluster);
}
END_TEST

SUITE(lifecycle)
{
    tcase_add_loop_test(tests, a_drain_refuses_new_groups_and_lets_calls_finish, 0, 4);
    tcase_add_loop_test(tests, a_call_that_cannot_finish_is_cut_by_the_limit_or_by_sigint, 0, 2);
    tcase_add_test(tests, idle_groups_do_not_delay_a_stop);
    tcase_add_test(tests, sighup_applies_what_it_can_and_survives_a_mistake);
    tcase_add_test(tests, a_second_daemon_is_refused_and_leaves_the_first_alone);
    tcase_add_test(tests, the_service_manager_hears_of_every_stage);
    tcase_add_loop_test(tests, a_signal_just_before_an_upgrades_exec_reaches_the_new_binary, 0, 3);
    if (!output_has(shell("command -v systemd-socket-activate"), "/")) {
        suite_skip("socket activation", "systemd-socket-activate is missing");
        return;
    }
    tcase_add_loop_test(tests, the_first_client_starts_the_daemon_on_the_managers_sockets, 0, 2);
    tcase_add_test(tests, activation_with_one_socket_is_explained);
}
