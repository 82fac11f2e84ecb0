/* A job that takes all it can gets COLLD_ERR_LIMIT, while a running group and collctl go on. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/context/reserve.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"
#include "tests/system/operator.h"

#define MIB ((size_t)1 << 20)
#define COUNT (1 << 20)

static void set_limit(pid_t pid, int resource, uint64_t limit)
{
    ck_assert_int_eq(prlimit(pid, resource, &(struct rlimit){limit, limit}, NULL), 0);
}

/* It makes its first large call only once the neighbour is done, so the daemon then needs links,
 * scratch memory and heap that it did not have before. */
static void run_steadily(struct rank *rank)
{
    _Atomic int *progress = rank->argument;
    float *data = malloc(COUNT * sizeof(float));
    for (size_t i = 0; i < COUNT; i++)
        data[i] = (float)(i % 1000 + (size_t)rank->rank);
    ++*progress;
    AWAIT(*progress > rank->size);
    EXPECT_OK(colld_all_reduce(rank->group, data, data, COUNT, COLLD_F32, COLLD_SUM, NULL));
    for (size_t i = 0; i < COUNT; i++)
        EXPECT(data[i] == (float)(2 * (i % 1000) + 1));
    free(data);
}

static colld_status take_connection(const char *socket, colld_client *client, int index)
{
    static colld_client *kept[1024];
    EXPECT(index < 1024);
    (void)client;
    return colld_connect(socket, &kept[index]);
}

static colld_status take_group(const char *socket, colld_client *client, int index)
{
    (void)socket;
    struct text name;
    colld_group *group;
    text_set(&name, "greedy%d", index);
    return colld_join(client, name.chars, 0, 1, NULL, &group);
}

/* Large enough to stay sparse. */
static colld_status take_memory(const char *socket, colld_client *client, int index)
{
    (void)socket;
    (void)index;
    void *memory;
    return colld_alloc(client, COLLD_HOST, 1025 * MIB, &memory);
}

static const struct {
    int resource;
    colld_status (*take)(const char *socket, colld_client *client, int index);
    const char *cause;
} shortages[] = {
    {RLIMIT_NOFILE, take_connection, "(ulimit -n)"}, {RLIMIT_NOFILE, take_group, "(ulimit -n)"},
    {RLIMIT_FSIZE, take_memory, "(ulimit -f)"},      {RLIMIT_AS, take_memory, "(ulimit -v)"},
    {RLIMIT_AS, take_group, "(ulimit -v)"},          {RLIMIT_DATA, take_group, "(ulimit -d)"},
};

static uint64_t tight_limit(pid_t daemon, int resource)
{
    if (resource == RLIMIT_NOFILE)
        return 2 * (uint64_t)usage_fds(daemon) + 40;
    if (resource == RLIMIT_FSIZE)
        return 200 * MIB;
    return usage_bytes(daemon, resource == RLIMIT_AS ? "VmSize" : "VmData") + 3072 * MIB;
}

START_TEST(what_runs_out_is_refused_and_a_running_group_goes_on)
{
    struct cluster *cluster = cluster_new(2, "--workers 2 --user-max-memory unlimited");
    const struct test_daemon *daemon = &cluster->daemons[0];
    _Atomic int *progress = shared_memory(sizeof(*progress));
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = "01", .run = run_steadily, .argument = progress});
    AWAIT(*progress == 2);
    set_limit(daemon->pid, shortages[_i].resource,
              tight_limit(daemon->pid, shortages[_i].resource));
    pid_t neighbour = fork_bound();
    if (neighbour == 0) {
        colld_client *client;
        colld_status status = colld_connect(daemon->socket, &client);
        for (int index = 0; !status; index++)
            status = shortages[_i].take(daemon->socket, client, index);
        EXPECT_STATUS(status, COLLD_ERR_LIMIT);
        EXPECT_ERROR_HAS(shortages[_i].cause);
        ++*progress;
        for (;;)
            pause();
    }
    AWAIT(*progress == 3);
    job_wait(&job);
    EXPECT_OUTPUT(shell("collctl --socket %s status", daemon->socket), 0, "clients");
    kill(neighbour, SIGKILL);
    wait_for_exit(neighbour);
    cluster_free(cluster);
}
END_TEST

/* The kernel's limit is the whole host's, so it is not lowered for real. */
START_TEST(mappings_are_refused_before_the_kernel_would)
{
    struct reserve reserve;
    struct text why;
    struct need one = {.mappings = 1};
    reserve_init(&reserve, "node1");
    ck_assert_uint_ge(reserve.mappings_max, 1000);
    reserve.mappings_max = 100;
    int taken = 0;
    while (taken < 200 && reserve_take(&reserve, one, &why))
        taken++;
    ck_assert_int_eq(taken, 75);
    ck_assert_ptr_nonnull(strstr(why.chars, "100 mappings (vm.max_map_count)"));
    reserve_return(&reserve, one);
    ck_assert(reserve_take(&reserve, one, &why));
    reserve_fini(&reserve);
}
END_TEST

START_TEST(calls_in_flight_are_charged_and_only_the_greedy_group_breaks)
{
    struct cluster *cluster = cluster_new(1, "--user-max-call-memory 4M");
    colld_client *client;
    colld_group *greedy;
    colld_group *steady;
    static colld_request *requests[20000];
    char byte;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "greedy", 0, 1, NULL, &greedy));
    EXPECT_OK(colld_join(client, "steady", 0, 1, NULL, &steady));
    int made = 0;
    while (made < 20000 && colld_recv(greedy, &byte, 1, COLLD_U8, 0, 0,
                                      &(colld_call){.request = &requests[made]}) <= COLLD_PENDING)
        made++;
    EXPECT_STATUS(colld_wait(requests[0], -1), COLLD_ERR_LIMIT);
    EXPECT_ERROR_HAS("rank 0 (pid ");
    EXPECT_ERROR_HAS("(user_max_call_memory)");
    EXPECT_OK(colld_barrier(steady, NULL));
    while (made--)
        colld_release(requests[made]);
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

START_TEST(the_daemon_dumps_no_buffers_and_is_the_last_to_be_killed)
{
    struct cluster *cluster = cluster_new(1, "");
    pid_t daemon = cluster->daemons[0].pid;
    colld_client *client;
    colld_group *group;
    void *memory;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "job", 0, 1, NULL, &group));
    EXPECT_OK(colld_alloc(client, COLLD_HOST, MIB, &memory));
    EXPECT_OUTPUT(
        shell("awk '/memfd:colld/ {ours = 1} ours && /^VmFlags/ {ours = 0; all++; kept += / dd/} "
              "END {print (all >= 3 && kept == all) ? \"none\" : \"some\"}' /proc/%d/smaps",
              daemon),
        0, "none");
    /* Lowering the score takes privilege, and the daemon leaves one that was chosen for it. */
    EXPECT_OUTPUT(
        shell(
            "f=oom_score_adj; [ $(cat /proc/self/$f) != 0 ] || echo -999 2>/dev/null >/proc/$$/$f; "
            "cmp /proc/$$/$f /proc/%d/$f",
            daemon),
        0, "");
    EXPECT_OK(colld_free(memory));
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

START_TEST(no_thread_that_answers_waits_for_memory_to_be_freed)
{
    struct cluster *cluster = cluster_new(1, "");
    const struct test_daemon *daemon = &cluster->daemons[0];
    colld_client *client;
    void *memory;
    AWAIT(shared_mappings(daemon->pid) == 0);
    pid_t thread = freeze_thread(daemon->pid, "colld-slow");
    EXPECT_OK(colld_connect(daemon->socket, &client));
    EXPECT_OK(colld_alloc(client, COLLD_HOST, 64 * MIB, &memory));
    EXPECT_OK(colld_free(memory));
    colld_disconnect(client);
    AWAIT(cluster_status(cluster, 0, "clients") == 0);
    ck_assert_int_eq(shared_mappings(daemon->pid), 2);
    EXPECT_OUTPUT(shell("collctl --socket %s why", daemon->socket), 0, "");
    thaw_thread(thread);
    AWAIT(shared_mappings(daemon->pid) == 0);
    cluster_free(cluster);
}
END_TEST

static bool is_resident(char *address)
{
    unsigned char state;
    ck_assert_int_eq(mincore(address, 1, &state), 0);
    return state & 1;
}

/* A page is charged to whoever touches it first. The daemon stands still, so that is the client. */
START_TEST(the_job_touches_its_pages_before_the_daemon_at_any_size)
{
    struct cluster *cluster = cluster_new(1, "--user-max-memory unlimited");
    colld_client *client;
    colld_group *group;
    colld_request *request;
    char *small;
    char *large;
    EXPECT_OK(colld_connect(cluster->daemons[0].socket, &client));
    EXPECT_OK(colld_join(client, "job", 0, 1, NULL, &group));
    EXPECT_OK(colld_alloc(client, COLLD_HOST, MIB, (void **)&small));
    EXPECT_OK(colld_alloc(client, COLLD_HOST, 1025 * MIB, (void **)&large));
    freeze(cluster->daemons[0].pid);
    ck_assert(is_resident(small) && is_resident(small + MIB / 2));
    ck_assert_int_le(colld_all_reduce(group, large + 3 * MIB, large + 1021 * MIB, 4 * MIB, COLLD_U8,
                                      COLLD_SUM, &(colld_call){.request = &request}),
                     COLLD_PENDING);
    ck_assert(is_resident(large + 6 * MIB) && is_resident(large + 1024 * MIB));
    ck_assert(!is_resident(large + 512 * MIB));
    kill(cluster->daemons[0].pid, SIGCONT);
    EXPECT_OK(colld_wait(request, -1));
    colld_release(request);
    EXPECT_OK(colld_free(small));
    EXPECT_OK(colld_free(large));
    colld_disconnect(client);
    cluster_free(cluster);
}
END_TEST

/* A sanitizer's shadow memory leaves no room for a limit on address space. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SHORTAGES 3
#else
#define SHORTAGES (int)(sizeof(shortages) / sizeof(shortages[0]))
#endif

SUITE(reserve)
{
    tcase_add_loop_test(tests, what_runs_out_is_refused_and_a_running_group_goes_on, 0, SHORTAGES);
    tcase_add_test(tests, mappings_are_refused_before_the_kernel_would);
    tcase_add_test(tests, calls_in_flight_are_charged_and_only_the_greedy_group_breaks);
    tcase_add_test(tests, no_thread_that_answers_waits_for_memory_to_be_freed);
    tcase_add_test(tests, the_job_touches_its_pages_before_the_daemon_at_any_size);
    tcase_add_test(tests, the_daemon_dumps_no_buffers_and_is_the_last_to_be_killed);
}
