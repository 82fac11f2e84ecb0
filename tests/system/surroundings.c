/* What colld finds round it and must put up with: standard streams that are closed or stuck, odd
 * paths, a slow name server, and limits. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/address.h"
#include "daemon/net/resolver.h"
#include "proto/support/clock.h"
#include "tests/support/hosts.h"
#include "tests/support/netns.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define STRANGER 65000

static void run(struct cluster *cluster, struct job_spec spec)
{
    struct test_job job = job_start(cluster, spec);
    job_wait(&job);
}

static void disagree(struct rank *rank)
{
    float values[2] = {0};
    EXPECT_STATUS(colld_all_reduce(rank->group, values, values, 1 + (size_t)rank->rank, COLLD_F32,
                                   COLLD_SUM, NULL),
                  COLLD_ERR_MISMATCH);
}

static struct text log_path(const struct cluster *cluster)
{
    struct text path;
    text_set(&path, "%s/0.log", cluster->folder);
    return path;
}

START_TEST(a_log_that_nobody_reads_holds_nothing_up)
{
    struct cluster *cluster = cluster_new(0, "");
    ck_assert_int_eq(mkfifo(log_path(cluster).chars, 0600), 0);
    int pipe = open(log_path(cluster).chars, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    hosts_add(cluster, "--workers 1");
    while (write(pipe, "filler\n", 7) > 0)
        continue;
    run(cluster, (struct job_spec){.layout = "00", .run = disagree});
    run(cluster, (struct job_spec){.layout = "00", .run = hosts_all_reduce});
    EXPECT_OUTPUT(shell("collctl --socket %s why", cluster->daemons[0].socket), 0, "");
    unlink(log_path(cluster).chars);
    cluster_free(cluster);
    close(pipe);
}
END_TEST

static int connect_to(const char *numeric)
{
    struct address address;
    ck_assert(address_parse(&address, numeric));
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(connect(fd, &address.any, address.length), 0);
    return fd;
}

START_TEST(lines_that_are_lost_or_left_out_are_counted)
{
    struct cluster *cluster = cluster_new(0, "");
    ck_assert_int_eq(symlink("/dev/full", log_path(cluster).chars), 0);
    hosts_add(cluster, "--log-level warning");
    unlink(log_path(cluster).chars);
    for (int i = 0; i < 105; i++) {
        int fd = connect_to(cluster->daemons[0].address);
        ck_assert_int_eq(write(fd, (char[64]){0}, 64), 64);
        ck_assert_int_eq(poll(&(struct pollfd){fd, POLLRDHUP}, 1, 60000), 1);
        close(fd);
    }
    const char *socket = cluster->daemons[0].socket;
    EXPECT_OUTPUT(shell("collctl --socket %s metrics", socket), 0, "suppressed_lines_total 5\n");
    AWAIT(output_has(shell("collctl --socket %s metrics", socket), "dropped_lines_total 1"));
    cluster_free(cluster);
}
END_TEST

static void work_without_streams(struct rank *rank)
{
    colld_disconnect(rank->client);
    int report = dup(STDERR_FILENO);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    void *memory = NULL;
    colld_status status = colld_connect(rank->cluster->daemons[0].socket, &rank->client);
    status = status ?: colld_join(rank->client, rank->name, rank->rank, 2, NULL, &rank->group);
    status = status ?: colld_alloc(rank->client, COLLD_HOST, 1 << 20, &memory);
    status = status ?: checked_sum(rank->group, 1000, 0);
    int taken = 0;
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        taken += fcntl(fd, F_GETFD) >= 0;
    dup2(report, STDERR_FILENO);
    EXPECT_OK(status);
    EXPECT(taken == 0);
    EXPECT_OK(colld_free(memory));
}

START_TEST(nothing_depends_on_the_standard_streams)
{
    run_job("<&- >&-",
            (struct job_spec){.layout = "00", .unjoined = true, .run = work_without_streams});
    EXPECT_OUTPUT(shell("collctl run -n 2 --daemons 2 -- '%s' <&- >&- 2>&-",
                        build_path("examples/all_reduce").chars),
                  0, "");
    EXPECT_OUTPUT(shell("collctl run -n 1 --daemons 1 -- sh -c 'collctl status <&- 2>&-'"), 0,
                  "workers");
    EXPECT_OUTPUT(shell("colld --check >&-"), 1, "cannot write to standard output");
}
END_TEST

START_TEST(a_socket_path_is_no_uri)
{
    struct cluster *cluster = cluster_new(0, "");
    struct test_daemon *daemon = &cluster->daemons[cluster->count++];
    struct text path;
    text_set(&path, "/%s/%%41?b#c,d:e%%", cluster->folder);
    memcpy(daemon->socket, path.chars, path.length + 1);
    memcpy(daemon->log, log_path(cluster).chars, sizeof(daemon->log));
    cluster_restart_daemon(cluster, 0);
    EXPECT_OUTPUT(shell("collctl --socket '%s' status", daemon->socket), 0, daemon->address);
    cluster_free(cluster);
}
END_TEST

static void own_mounts(void)
{
    ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
}

START_TEST(a_runtime_folder_may_be_missing_or_come_later)
{
    own_mounts();
    /* The build folder may be closed to other users, or lie under /tmp. */
    EXPECT_OUTPUT(shell("cd '%s' && mount -t tmpfs tmpfs /tmp && mkdir /tmp/lib && "
                        "cp -r ./bin /tmp && cp ./lib/libcolld.so.1 /tmp/lib && chmod -R a+rX /tmp",
                        build_path("").chars),
                  0, "");
    setenv("XDG_RUNTIME_DIR", "/tmp/run/user", 1);
    EXPECT_OUTPUT(
        shell("cd /tmp && setpriv --reuid %d --regid %d --clear-groups sh -c 'bin/colld & "
              "while [ ! -S colld-%d/colld.sock ] && kill -0 $!; do sleep 0.01; done; "
              "export COLLD_SOCKET=; bin/collctl status && mkdir -p run/user && bin/collctl status;"
              "status=$?; kill $!; wait; exit $status'",
              STRANGER, STRANGER, STRANGER),
        0, "ready on /tmp/colld-65000/colld.sock");
}
END_TEST

/* Of either version of cgroups, at the root, which is an ancestor of every cgroup. */
static void limit_cpu(const char *v1, const char *v2)
{
    EXPECT_OUTPUT(shell("cd /sys/fs/cgroup && mkdir -p cpu && echo %s 100000 >cpu.max && "
                        "echo %s >cpu/cpu.cfs_quota_us && echo 100000 >cpu/cpu.cfs_period_us",
                        v2, v1),
                  0, "");
}

static long long default_workers(const char *membership)
{
    struct cluster *cluster = cluster_new(0, "");
    /* The shell's pid becomes the daemon's, whose /proc/self/cgroup is then the file. */
    EXPECT_OUTPUT(shell("printf '%s' >%s/cgroup", membership, cluster->folder), 0, "");
    hosts_add(cluster, "$(mount --bind %s/cgroup /proc/$$/cgroup)", cluster->folder);
    long long workers = cluster_status(cluster, 0, "workers");
    cluster_free(cluster);
    return workers;
}

START_TEST(the_default_for_workers_respects_the_cgroup)
{
    const char *membership = _i ? "0::/job/step\\n" : "5:cpuset:/\\n4:cpu,cpuacct:/job/step\\n";
    own_mounts();
    ck_assert_int_eq(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL), 0);
    limit_cpu(_i ? "50000" : "-1", _i ? "max" : "50000");
    ck_assert_int_gt(default_workers(membership), 1);
    limit_cpu(_i ? "-1" : "150000", _i ? "50000" : "max");
    ck_assert_int_eq(default_workers(membership), 1);
}
END_TEST

/* Takes a query, if there is one. Returns whether it asks for an IPv4 address. */
static bool take_query(int server, bool denies)
{
    uint8_t query[512];
    struct address from = {.length = sizeof(from.v6)};
    ssize_t bytes = recvfrom(server, query, sizeof(query), 0, &from.any, &from.length);
    if (bytes < 17)
        return false;
    query[2] |= 0x80; /* an answer */
    query[3] = 0x83;  /* there is no such name */
    if (denies)
        sendto(server, query, (size_t)bytes, 0, &from.any, from.length);
    return query[bytes - 3] == 1;
}

static void join_for_good(struct rank *rank)
{
    rank->options.timeout_ms = -1;
    colld_status status = colld_join(rank->client, rank->name, 0, 2, &rank->options, &rank->group);
    EXPECT_MSG(false, "the join ended with %s", colld_status_name(status));
}

static struct test_job join_at(struct cluster *cluster, const char *coordinator)
{
    return job_start(cluster, (struct job_spec){.layout = "0",
                                                .options.coordinator = coordinator,
                                                .unjoined = true,
                                                .run = join_for_good});
}

START_TEST(slow_names_delay_neither_another_name_nor_a_stop)
{
    static const char *const slow[] = {"one.test", "two.test", "three.test", "four.test",
                                       "five.test"};
    struct test_job jobs[5];
    struct cluster *cluster = cluster_new(0, "");
    int server = name_server_new(cluster);
    hosts_add(cluster, "--listen 127.0.0.1:7470");
    for (int i = 0; i < 5; i++) {
        jobs[i] = join_at(cluster, slow[i]);
        AWAIT(take_query(server, false));
    }
    run(cluster,
        (struct job_spec){.layout = "00", .options = {"quick", 10000}, .run = hosts_all_reduce});
    for (int i = 0; i < 5; i++)
        job_kill(&jobs[i], 0);
    uint64_t start = clock_now();
    cluster_free(cluster);
    ck_assert_int_lt(milliseconds_since(start), 15000); /* the lookups have twice that to go */
}
END_TEST

static void join_at_many_slow_names(struct rank *rank)
{
    colld_disconnect(rank->client);
    EXPECT(setuid(STRANGER) == 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* which the change has cleared */
    EXPECT_OK(colld_connect(rank->cluster->daemons[0].socket, &rank->client));
    colld_request *request;
    for (int i = 0; i < 2 * RESOLVER_LOOKUPS_MAX; i++) {
        struct text name;
        text_set(&name, "slow%d.test.", i);
        colld_join_options options = {name.chars, -1, .request = &request};
        EXPECT_OK(colld_join(rank->client, rank->name, 0, 2, &options, &rank->group));
    }
    /* The daemon answers this after it has begun them all. */
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, 1, &(void *){0}));
    *(atomic_bool *)rank->argument = true;
    colld_wait(request, -1);
}

START_TEST(one_users_slow_names_leave_lookups_for_another)
{
    struct cluster *cluster = cluster_new(0, "");
    atomic_bool *begun = shared_memory(sizeof(*begun));
    name_server_new(cluster);
    hosts_add(cluster, "--listen 127.0.0.1:7470");
    ck_assert_int_eq(chmod(cluster->folder, 0755), 0);
    struct test_job greedy = job_start(cluster, (struct job_spec){.layout = "0",
                                                                  .unjoined = true,
                                                                  .run = join_at_many_slow_names,
                                                                  .argument = begun});
    AWAIT(*begun);
    run(cluster,
        (struct job_spec){.layout = "00", .options = {"quick", 10000}, .run = hosts_all_reduce});
    job_kill(&greedy, 0);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_name_that_fails_is_not_looked_up_for_each_attempt)
{
    struct cluster *cluster = cluster_new(0, "");
    int server = name_server_new(cluster);
    hosts_add(cluster, "--listen 127.0.0.1:7470");
    uint64_t start = clock_now();
    struct test_job job = join_at(cluster, "none.test.");
    int repeats = 0;
    AWAIT(take_query(server, true));
    for (uint64_t first = clock_now(); milliseconds_since(first) < 500;) {
        poll(&(struct pollfd){server, POLLIN}, 1, 10);
        repeats += take_query(server, true);
    }
    ck_assert_int_le(repeats, milliseconds_since(start) / 1000);
    job_kill(&job, 0);
    cluster_free(cluster);
}
END_TEST

static int count_open(const int *fds, int count)
{
    int open = 0;
    for (int i = 0; i < count; i++)
        open += poll(&(struct pollfd){fds[i], POLLRDHUP}, 1, 0) == 0;
    return open;
}

/* Strangers say nothing. Peers, which on loopback is anyone, open gRPC. */
START_TEST(connections_to_the_ports_leave_descriptors_for_jobs)
{
    static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    enum { LIMIT = 512, CONNECTIONS = 300 };
    int fds[CONNECTIONS];
    struct cluster *cluster = cluster_new(1, "--workers 1 --peer-timeout 100s");
    const struct test_daemon *daemon = &cluster->daemons[0];
    ck_assert_int_eq(prlimit(daemon->pid, RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}, NULL), 0);
    for (int i = 0; i < CONNECTIONS; i++) {
        fds[i] = connect_to(daemon->address);
        ck_assert(!_i || write(fds[i], preface, sizeof(preface) - 1) > 0);
    }
    AWAIT(count_open(fds, CONNECTIONS) <= LIMIT / 8);
    run(cluster,
        (struct job_spec){.layout = "00", .options.coordinator = "", .run = hosts_all_reduce});
    cluster_free(cluster);
}
END_TEST

SUITE(surroundings)
{
    tcase_add_test(tests, a_log_that_nobody_reads_holds_nothing_up);
    tcase_add_test(tests, lines_that_are_lost_or_left_out_are_counted);
    tcase_add_test(tests, nothing_depends_on_the_standard_streams);
    tcase_add_test(tests, a_socket_path_is_no_uri);
    tcase_add_loop_test(tests, connections_to_the_ports_leave_descriptors_for_jobs, 0, 2);
    if (name_server_unavailable()) {
        suite_skip("the tests of names, cgroups and XDG_RUNTIME_DIR", name_server_unavailable());
        return;
    }
    tcase_add_test(tests, a_runtime_folder_may_be_missing_or_come_later);
    tcase_add_test(tests, slow_names_delay_neither_another_name_nor_a_stop);
    tcase_add_test(tests, one_users_slow_names_leave_lookups_for_another);
    tcase_add_test(tests, a_name_that_fails_is_not_looked_up_for_each_attempt);
    if (output_has(shell("[ $(nproc) -gt 1 ] && echo several"), "several"))
        tcase_add_loop_test(tests, the_default_for_workers_respects_the_cgroup, 0, 2);
    else
        suite_skip("the_default_for_workers_respects_the_cgroup", "it needs two CPUs");
}
