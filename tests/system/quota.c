#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/support/socket_path.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define MIB ((size_t)1 << 20)

START_TEST(clients_are_limited_and_their_places_come_back)
{
    struct cluster *cluster = cluster_new(1, "--user-max-clients 2");
    const char *socket = cluster->daemons[0].socket;
    colld_client *clients[3];
    AWAIT(colld_connect(socket, &clients[0]) == COLLD_OK);
    AWAIT(colld_connect(socket, &clients[1]) == COLLD_OK);
    for (int i = 0; i < 200; i++)
        EXPECT_STATUS(colld_connect(socket, &clients[2]), COLLD_ERR_LIMIT);
    EXPECT_ERROR_HAS("2 (user_max_clients)");
    EXPECT_OUTPUT(shell("collctl --socket %s", socket), 0, "clients");
    EXPECT_OUTPUT(shell("grep -c user_max_clients %s | grep -x '[1-9]'", cluster->daemons[0].log),
                  0, "");
    colld_disconnect(clients[0]);
    AWAIT(colld_connect(socket, &clients[0]) == COLLD_OK);
    colld_disconnect(clients[0]);
    colld_disconnect(clients[1]);
    cluster_free(cluster);
}
END_TEST

START_TEST(silent_connections_cannot_pile_up)
{
    struct cluster *cluster = cluster_new(1, "--user-max-clients 2");
    char path[SOCKET_PATH_MAX];
    struct text why;
    struct pollfd last = {.events = POLLRDHUP};
    for (int i = 0; i < 100; i++)
        ck_assert_int_ge(last.fd = socket_connect(cluster->daemons[0].socket, path, &why), 0);
    ck_assert_int_eq(poll(&last, 1, -1), 1);
    cluster_free(cluster);
}
END_TEST

START_TEST(groups_are_limited_whether_formed_or_waiting)
{
    struct cluster *cluster = cluster_new(1, "--user-max-groups 2");
    colld_client *client;
    colld_group *groups[3];
    colld_request *waiting;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "formed", 0, 1, NULL, &groups[0]));
    EXPECT_OK(
        colld_join(client, "waits", 0, 2, &(colld_join_options){.request = &waiting}, &groups[1]));
    EXPECT_STATUS(colld_join(client, "third", 0, 1, NULL, &groups[2]), COLLD_ERR_LIMIT);
    EXPECT_ERROR_HAS("2 (user_max_groups)");
    EXPECT_OK(colld_barrier(groups[0], NULL));
    EXPECT_OK(colld_leave(groups[0]));
    EXPECT_OK(colld_join(client, "third", 0, 1, NULL, &groups[2]));
    colld_leave(groups[1]);
    colld_release(waiting);
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

START_TEST(memory_is_limited_over_all_of_a_users_clients)
{
    const char *setting = _i ? "(user_max_allocations)" : "(user_max_memory)";
    struct cluster *cluster =
        cluster_new(1, _i ? "--user-max-allocations 1" : "--user-max-memory 100M");
    colld_client *clients[2];
    void *memory[2];
    for (int i = 0; i < 2; i++)
        EXPECT_OK(colld_connect(cluster->daemons[0].socket, &clients[i]));
    EXPECT_OK(colld_alloc(clients[0], COLLD_HOST, 64 * MIB, &memory[0]));
    EXPECT_STATUS(colld_alloc(clients[1], COLLD_HOST, 64 * MIB, &memory[1]), COLLD_ERR_LIMIT);
    EXPECT_ERROR_HAS(setting);
    EXPECT_OK(colld_free(memory[0]));
    AWAIT(colld_alloc(clients[1], COLLD_HOST, 100 * MIB, &memory[1]) == COLLD_OK);
    EXPECT_OK(colld_free(memory[1]));
    for (int i = 0; i < 2; i++)
        colld_disconnect(clients[i]);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_quota_that_names_a_user_holds_for_that_user_and_reloads)
{
    struct text path = file_temporary();
    struct text text;
    text_set(&text,
             "user_max_memory.%u = 100M\nuser_max_memory = 8M\nuser_max_memory.%u = 1G\n"
             "user_max_groups.no-such-user = 1",
             geteuid(), geteuid() + 1);
    file_write(path.chars, text.chars, text.length);
    text_set(&text, "--config %s", path.chars);
    struct cluster *cluster = cluster_new(1, text.chars);
    const struct test_daemon *daemon = &cluster->daemons[0];
    colld_client *client;
    void *memory[2];
    AWAIT(file_has(daemon->log, ":4: this host has no user"));
    EXPECT_OK(colld_connect(daemon->socket, &client));
    EXPECT_OK(colld_alloc(client, COLLD_HOST, 16 * MIB, &memory[0]));
    EXPECT_STATUS(colld_alloc(client, COLLD_HOST, 100 * MIB, &memory[1]), COLLD_ERR_LIMIT);

    file_write(path.chars, "user_max_memory = 8M", strlen("user_max_memory = 8M"));
    kill(daemon->pid, SIGHUP);
    AWAIT(file_has(daemon->log, "is no longer set"));
    EXPECT_STATUS(colld_alloc(client, COLLD_HOST, 16 * MIB, &memory[1]), COLLD_ERR_LIMIT);
    EXPECT_OK(colld_free(memory[0]));
    colld_disconnect(client);
    unlink(path.chars);
    cluster_free(cluster);
}
END_TEST

SUITE(quota)
{
    tcase_add_test(tests, clients_are_limited_and_their_places_come_back);
    tcase_add_test(tests, a_quota_that_names_a_user_holds_for_that_user_and_reloads);
    tcase_add_test(tests, silent_connections_cannot_pile_up);
    tcase_add_test(tests, groups_are_limited_whether_formed_or_waiting);
    tcase_add_loop_test(tests, memory_is_limited_over_all_of_a_users_clients, 0, 2);
}
