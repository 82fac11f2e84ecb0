/* What colld costs: bytes and packets on the links, idle time, and libraries in the client. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"

#define LARGE_BYTES (12 << 20)
#define SMALL_CALLS 200 /* which fit in a queue that nobody reads */

static void all_reduce_large(struct rank *rank)
{
    float *data = xcalloc(LARGE_BYTES, 1);
    size_t count = LARGE_BYTES / sizeof(float);
    data[count - 1] = 1;
    EXPECT_OK(colld_all_reduce(rank->group, data, data, count, COLLD_F32, COLLD_SUM, NULL));
    EXPECT(data[count - 1] == (float)rank->size);
    free(data);
}

START_TEST(a_large_all_reduce_sends_no_more_than_it_must)
{
    static const char *const layouts[] = {"0100", "21022", "3012330"};
    int hosts = 2 + _i;
    struct cluster *cluster = cluster_new(hosts, "");
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = layouts[_i], .run = all_reduce_large});
    job_wait(&job);
    double ideal = 2.0 * (hosts - 1) / hosts * LARGE_BYTES;
    for (int host = 0; host < hosts; host++)
        ck_assert_double_eq_tol((double)cluster_status(cluster, host, "link_bytes_sent"), ideal,
                                ideal * 0.02);
    cluster_free(cluster);
}
END_TEST

struct progress {
    atomic_int ready, submitted, finished;
    atomic_bool may_submit, may_leave;
};

static void queue_small_calls(struct rank *rank)
{
    struct progress *progress = rank->argument;
    struct pending_call *states[SMALL_CALLS];
    EXPECT_OK(colld_barrier(rank->group, NULL));
    progress->ready++;
    AWAIT(progress->may_submit);
    for (uint64_t i = 0; i < SMALL_CALLS; i++)
        states[i] = checked_call_start(rank, &(struct checked_call){.kind = CALL_ALL_REDUCE,
                                                                    .type = COLLD_F32,
                                                                    .op = COLLD_SUM,
                                                                    .count = 4,
                                                                    .seed = i});
    progress->submitted++;
    for (size_t i = 0; i < SMALL_CALLS; i++)
        checked_call_finish(states[i]);
    progress->finished++;
    AWAIT(progress->may_leave);
}

static long segments_sent(pid_t pid)
{
    struct output output =
        shell("ss -HOtinp | sed -n 's/.*pid=%d,.* data_segs_out:\\([0-9]*\\).*/\\1/p'", pid);
    long total = 0;
    for (char *at = output.text; *at; at++)
        total += strtol(at, &at, 10);
    free(output.text);
    return total;
}

START_TEST(small_calls_that_are_queued_share_their_packets)
{
    struct progress *progress = shared_memory(sizeof(*progress));
    struct cluster *cluster = cluster_new(2, "--peer-timeout 60s");
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = "01", .run = queue_small_calls, .argument = progress});
    AWAIT(progress->ready == 2);
    long before = segments_sent(cluster->daemons[0].pid);
    for (int i = 0; i < 2; i++) {
        kill(cluster->daemons[i].pid, SIGSTOP);
        waitpid(cluster->daemons[i].pid, NULL, WUNTRACED);
    }
    progress->may_submit = true;
    AWAIT(progress->submitted == 2);
    for (int i = 0; i < 2; i++)
        kill(cluster->daemons[i].pid, SIGCONT);
    AWAIT(progress->finished == 2);
    long segments = segments_sent(cluster->daemons[0].pid) - before;
    ck_assert_int_gt(segments, 0);
    ck_assert_int_lt(segments, SMALL_CALLS / 10);
    progress->may_leave = true;
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

static void work_and_rest(struct rank *rank)
{
    struct progress *progress = rank->argument;
    all_reduce_large(rank);
    progress->finished++;
    AWAIT(progress->may_leave);
}

START_TEST(an_idle_daemon_uses_under_a_hundredth_of_a_core)
{
    struct progress *progress = shared_memory(sizeof(*progress));
    struct cluster *cluster = cluster_new(2, "");
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = "010", .run = work_and_rest, .argument = progress});
    AWAIT(progress->finished == 3);
    uint64_t start = clock_now();
    uint64_t before = usage_cpu_ns(cluster->daemons[0].pid);
    sleep(1);
    ck_assert_uint_lt(usage_cpu_ns(cluster->daemons[0].pid) - before, (clock_now() - start) / 100);
    progress->may_leave = true;
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

START_TEST(libcolld_needs_only_libc_and_protobuf_c)
{
    struct output needed = shell("readelf -d '%s' | sed -n 's/.*NEEDED.*\\[\\(.*\\)\\.so.*/\\1/p' |"
                                 "grep -vE '^(ld-linux.*|lib(a|ub|t)san|libpthread|libdl)$' | sort",
                                 build_path("lib/libcolld.so").chars);
    ck_assert_str_eq(needed.text, "libc\nlibprotobuf-c\n");
    free(needed.text);
}
END_TEST

START_TEST(libcolld_exports_no_name_but_its_own)
{
    struct output exported = shell("nm -D --defined-only '%s' | awk '$2 != \"A\" { print $3 }'",
                                   build_path("lib/libcolld.so").chars);
    ck_assert_ptr_nonnull(strstr(exported.text, "colld_all_reduce"));
    for (char *rest = exported.text, *name; (name = strsep(&rest, "\n")) && *name;)
        ck_assert_msg(strncmp(name, "colld_", 6) == 0 && name[6] != '_', "%s is exported", name);
    free(exported.text);
}
END_TEST

SUITE(footprint)
{
    tcase_add_loop_test(tests, a_large_all_reduce_sends_no_more_than_it_must, 0, 3);
    struct output ss = shell("ss -HOtin");
    if (ss.status == 0)
        tcase_add_test(tests, small_calls_that_are_queued_share_their_packets);
    else
        suite_skip("small_calls_that_are_queued_share_their_packets", "ss (iproute2) does not run");
    free(ss.text);
    tcase_add_test(tests, an_idle_daemon_uses_under_a_hundredth_of_a_core);
    tcase_add_test(tests, libcolld_needs_only_libc_and_protobuf_c);
    tcase_add_test(tests, libcolld_exports_no_name_but_its_own);
}
