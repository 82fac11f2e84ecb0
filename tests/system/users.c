/* Two real users on one daemon. The ids need no accounts. */
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/support/socket_path.h"
#include "proto/version.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define OWNER 61001
#define OTHER 61002
#define MIB ((size_t)1 << 20)

struct shared_state {
    atomic_int joined;
    atomic_bool over;
};

static void become(uid_t uid)
{
    EXPECT(setgroups(0, NULL) == 0 && setgid(uid) == 0 && setuid(uid) == 0);
    /* The change has cleared both. The leak checker needs the second. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 1);
}

/* The build folder may be closed to other users, so they get their own collctl. */
static struct cluster *shared_cluster(int daemons, const char *flags)
{
    struct cluster *cluster = cluster_new(daemons, flags);
    EXPECT_OUTPUT(shell("cd %s && mkdir bin lib && cp '%s' bin && cp '%s' lib && chmod -R a+rX .",
                        cluster->folder, build_path("bin/collctl").chars,
                        build_path("lib/libcolld.so.1").chars),
                  0, "");
    return cluster;
}

static struct output collctl_as(const struct cluster *cluster, uid_t uid, const char *arguments)
{
    return shell("cd %s && setpriv --reuid %u --regid %u --clear-groups bin/collctl --socket %s %s",
                 cluster->folder, uid, uid, cluster->daemons[0].socket, arguments);
}

static void reconnect_as(struct rank *rank, uid_t uid)
{
    colld_disconnect(rank->client);
    become(uid);
    EXPECT_OK(colld_connect(rank->cluster->daemons[rank->daemon].socket, &rank->client));
}

/* Ranks 0 and 1 are one user's job and ranks 2 and 3 another's, under one name. */
static void share_a_name(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    uid_t uid = rank->rank < 2 ? OWNER : OTHER;
    reconnect_as(rank, uid);
    /* The owner's rank 0 and the other's rank 1 would make a whole group, and are waiting first. */
    bool early = rank->rank == 0 || rank->rank == 3;
    AWAIT(early || shared->over);
    colld_request *request;
    rank->options.request = &request;
    EXPECT_OK(colld_join(rank->client, "job", rank->rank % 2, 2, &rank->options, &rank->group));
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    shared->joined++;
    uint32_t sum = uid;
    EXPECT_OK(colld_all_reduce(rank->group, &sum, &sum, 1, COLLD_U32, COLLD_SUM, NULL));
    EXPECT(sum == 2 * uid);
}

START_TEST(a_user_cannot_join_anothers_group)
{
    struct cluster *cluster = shared_cluster(2, "");
    struct shared_state *shared = shared_memory(sizeof(*shared));
    struct test_job job = job_start(cluster, (struct job_spec){.layout = _i ? "0101" : "0000",
                                                               .unjoined = true,
                                                               .run = share_a_name,
                                                               .argument = shared});
    AWAIT(output_has(collctl_as(cluster, 0, "metrics"), "{state=\"forming\"} 2\n"));
    ck_assert_int_eq(shared->joined, 0);
    shared->over = true;
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

/* Rank 0 waits in a barrier until the test is over. */
static void hold_a_group(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    reconnect_as(rank, OWNER);
    EXPECT_OK(colld_join(rank->client, "secret", rank->rank, 2, &rank->options, &rank->group));
    shared->joined++;
    AWAIT(rank->rank == 0 || shared->over);
    EXPECT_OK(colld_barrier(rank->group, NULL));
}

START_TEST(a_user_can_neither_see_nor_end_anothers_group)
{
    static const char *const reports[] = {"groups --all", "metrics", "top --interval 10ms", "ops",
                                          "why"};
    struct cluster *cluster = shared_cluster(2, "");
    struct shared_state *shared = shared_memory(sizeof(*shared));
    struct test_job job = job_start(
        cluster, (struct job_spec){
                     .layout = "01", .unjoined = true, .run = hold_a_group, .argument = shared});
    AWAIT(shared->joined == 2 && output_has(collctl_as(cluster, 0, "ops"), "barrier"));
    for (size_t i = 0; i < sizeof(reports) / sizeof(*reports); i++) {
        ck_assert_msg(output_has(collctl_as(cluster, OWNER, reports[i]), "secret"), "%s",
                      reports[i]);
        struct output seen = collctl_as(cluster, OTHER, reports[i]);
        ck_assert_msg(!strstr(seen.text, "secret") && !strstr(seen.text, "\"61001\""), "%s",
                      seen.text);
        EXPECT_OUTPUT(seen, 0, "");
    }
    ck_assert(output_has(collctl_as(cluster, OWNER, "trace secret"), "traceEvents"));
    ck_assert(!output_has(collctl_as(cluster, OTHER, "trace secret"), "traceEvents"));
    EXPECT_OUTPUT(collctl_as(cluster, OTHER, "abort secret"), 1, "no group");
    struct output listing = collctl_as(cluster, 0, "groups --json");
    struct text by_id;
    text_set(&by_id, "abort %.16s", strstr(listing.text, "\"id\": \"") + 7);
    free(listing.text);
    EXPECT_OUTPUT(collctl_as(cluster, OTHER, by_id.chars), 1, "no group");
    EXPECT_OUTPUT(collctl_as(cluster, OTHER, "drain"), 1, "only root and the daemon's own user");
    EXPECT_OUTPUT(collctl_as(cluster, OTHER, "cordon"), 1, "only root and the daemon's own user");
    EXPECT_OUTPUT(collctl_as(cluster, OTHER, "uncordon"), 1, "only root and the daemon's own user");
    shared->over = true;
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

/* Each user has a group across daemons 1 and 2, and one that is stuck in forming. */
static void hold_two_groups(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    bool owner = rank->rank < 2;
    colld_request *request;
    colld_group *never;
    reconnect_as(rank, owner ? OWNER : OTHER);
    EXPECT_OK(colld_join(rank->client, owner ? "apple" : "lemon", rank->rank % 2, 2, &rank->options,
                         &rank->group));
    rank->options.request = &request;
    EXPECT_OK(colld_join(rank->client, owner ? "apple-to-be" : "lemon-to-be", rank->rank % 2, 3,
                         &rank->options, &never));
    shared->joined++;
    AWAIT(shared->over);
    _exit(EXIT_SUCCESS);
}

static struct output ask_as(const struct cluster *cluster, uid_t uid, int daemon, const char *words)
{
    struct text arguments;
    text_set(&arguments, "--socket %s %s --hosts %s,%s,%s", cluster->daemons[daemon].socket, words,
             cluster->daemons[0].address, cluster->daemons[1].address, cluster->daemons[2].address);
    return collctl_as(cluster, uid, arguments.chars);
}

START_TEST(two_users_cannot_see_each_others_groups_on_any_host)
{
    static const char *const reports[] = {"groups --all", "why", "top --interval 10ms"};
    struct cluster *cluster = shared_cluster(3, "");
    struct shared_state *shared = shared_memory(sizeof(*shared));
    struct test_job job = job_start(cluster, (struct job_spec){.layout = "1212",
                                                               .unjoined = true,
                                                               .run = hold_two_groups,
                                                               .argument = shared});
    AWAIT(shared->joined == 4 && output_has(ask_as(cluster, 0, 0, "groups"), "apple-to-be") &&
          output_has(ask_as(cluster, 0, 0, "groups"), "lemon-to-be"));
    for (int i = 0; i < 2 * 3 * 3; i++) {
        struct output seen = ask_as(cluster, i % 2 ? OWNER : OTHER, i / 2 % 3, reports[i / 6]);
        ck_assert_msg(!strstr(seen.text, i % 2 ? "lemon" : "apple"), "%s", seen.text);
        EXPECT_OUTPUT(seen, 0, i % 2 ? "apple-to-be" : "lemon-to-be");
    }
    struct output listing = ask_as(cluster, OWNER, 0, "groups --json");
    struct text by_id;
    text_set(&by_id, "why %.16s", strstr(listing.text, "\"id\": \"") + 7);
    free(listing.text);
    EXPECT_OUTPUT(ask_as(cluster, OWNER, 0, by_id.chars), 0, "\"apple\"");
    EXPECT_OUTPUT(ask_as(cluster, OTHER, 0, by_id.chars), 1, "no group");
    EXPECT_OUTPUT(ask_as(cluster, OTHER, 1, "why apple"), 1, "no group");
    struct output totals = ask_as(cluster, OTHER, 0, "status --json");
    ck_assert_msg(!strstr(totals.text, "apple") && !strstr(totals.text, "\"uid\": 61001"), "%s",
                  totals.text);
    EXPECT_OUTPUT(totals, 0, "\"groups\": 2");
    shared->over = true;
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

static void use_up_control_connections(const char *socket)
{
    char path[SOCKET_PATH_MAX];
    struct text control;
    struct text why;
    struct pollfd last = {.events = POLLRDHUP};
    text_set(&control, "%s" CONTROL_SOCKET_SUFFIX, socket);
    for (int i = 0; i < 4; i++)
        EXPECT((last.fd = socket_connect(control.chars, path, &why)) >= 0);
    EXPECT(poll(&last, 1, -1) == 1);
}

/* Takes all that its quotas allow, and then keeps the one worker busy at the highest weight. */
static void take_everything(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    const char *socket = rank->cluster->daemons[0].socket;
    colld_client *clients[4];
    colld_group *groups[5];
    char *memory;
    void *more;
    reconnect_as(rank, OTHER);
    use_up_control_connections(socket);
    for (int i = 0; i < 3; i++)
        EXPECT_OK(colld_connect(socket, &clients[i]));
    EXPECT_STATUS(colld_connect(socket, &clients[3]), COLLD_ERR_LIMIT);
    for (int i = 0; i < 5; i++)
        EXPECT_STATUS(
            colld_join(rank->client, "hog", 0, 1, &(colld_join_options){.weight = 100}, &groups[i]),
            i < 4 ? COLLD_OK : COLLD_ERR_LIMIT);
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, 64 * MIB, (void **)&memory));
    EXPECT_STATUS(colld_alloc(rank->client, COLLD_HOST, 16 * MIB, &more), COLLD_ERR_LIMIT);

    colld_request *requests[16] = {0};
    for (size_t i = 0; !shared->over; i = (i + 1) % 16) {
        if (requests[i]) {
            EXPECT_OK(colld_wait(requests[i], -1));
            colld_release(requests[i]);
            shared->joined = 1;
        }
        EXPECT_OK(colld_all_reduce(groups[i % 4], memory, memory + (8 + i * 3) * MIB, 3 * MIB,
                                   COLLD_U8, COLLD_SUM, &(colld_call){.request = &requests[i]}));
    }
    _exit(EXIT_SUCCESS);
}

static void work_as_usual(struct rank *rank)
{
    int *values;
    const size_t count = 4 * MIB;
    reconnect_as(rank, OWNER);
    EXPECT_OK(colld_join(rank->client, "modest", rank->rank, 2, &rank->options, &rank->group));
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, count * sizeof(int), (void **)&values));
    for (int round = 0; round < 3; round++) {
        values[count - 1] = round + rank->rank;
        EXPECT_OK(colld_all_reduce(rank->group, values, values, count, COLLD_I32, COLLD_SUM, NULL));
        EXPECT(values[count - 1] == 2 * round + 1);
    }
    EXPECT_OK(colld_free(values));
}

START_TEST(a_user_who_takes_all_that_it_can_does_not_starve_another)
{
    struct cluster *cluster =
        shared_cluster(1, "--workers 1 --user-max-clients 4 --user-max-groups 4 "
                          "--user-max-memory 64M --user-max-control 3");
    struct shared_state *shared = shared_memory(sizeof(*shared));
    struct test_job hog = job_start(
        cluster, (struct job_spec){
                     .layout = "0", .unjoined = true, .run = take_everything, .argument = shared});
    AWAIT(shared->joined);
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = "00", .unjoined = true, .run = work_as_usual});
    job_wait(&job);
    EXPECT_OUTPUT(collctl_as(cluster, OWNER, "status"), 0, "clients");
    shared->over = true;
    job_wait(&hog);
    cluster_free(cluster);
}
END_TEST

static void work_as_the_owner(struct rank *rank)
{
    reconnect_as(rank, OWNER);
    EXPECT_OK(colld_join(rank->client, "work", rank->rank, 2, &rank->options, &rank->group));
    EXPECT_OK(colld_barrier(rank->group, NULL));
}

START_TEST(work_is_billed_to_its_user_and_shown_to_no_other)
{
    struct cluster *cluster = shared_cluster(1, NO_BOARD);
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = "00", .unjoined = true, .run = work_as_the_owner});
    job_wait(&job);
    EXPECT_OUTPUT(collctl_as(cluster, OWNER, "metrics"), 0, "_calls_total{uid=\"61001\"} 2\n");
    EXPECT_OUTPUT(
        collctl_as(cluster, 0,
                   "metrics | grep ^colld_user_worker | awk '$2 > 0 {print $1}' | xargs echo ="),
        0, "= colld_user_worker_seconds_total{uid=61001}\n");
    ck_assert(!output_has(collctl_as(cluster, OTHER, "metrics"), "uid=\"61001\""));
    cluster_free(cluster);
}
END_TEST

SUITE(users)
{
    if (!output_has(shell("setpriv --reuid %d --regid %d --clear-groups id -u", OWNER, OWNER),
                    "61001\n")) {
        suite_skip("users", "only root, with setpriv, can act as two users");
        return;
    }
    tcase_add_loop_test(tests, a_user_cannot_join_anothers_group, 0, 2);
    tcase_add_test(tests, work_is_billed_to_its_user_and_shown_to_no_other);
    tcase_add_test(tests, a_user_can_neither_see_nor_end_anothers_group);
    tcase_add_test(tests, two_users_cannot_see_each_others_groups_on_any_host);
    tcase_add_test(tests, a_user_who_takes_all_that_it_can_does_not_starve_another);
}
