/* The public gRPC API, as stock clients see it. grpc_cases.py has the Python side. */
#include <signal.h>
#include <stdlib.h>

#include "tests/support/hosts.h"
#include "tests/support/suite.h"

static const char *python;

static void run_case(const struct cluster *cluster, int daemon, const char *environment,
                     const char *name)
{
    hosts_expect_command(0, "passed", "COLLD_SOCKET=%s DAEMON_PID=%d %s %s %s %s",
                         cluster->daemons[daemon].socket, cluster->daemons[daemon].pid, environment,
                         python, build_path("grpc/grpc_cases.py").chars, name);
}

static void be_c_or_python(struct rank *rank)
{
    if (rank->rank != 1) {
        EXPECT_OK(colld_join(rank->client, rank->name, rank->rank, rank->size, &rank->options,
                             &rank->group));
        hosts_all_reduce(rank);
        return;
    }
    struct text environment;
    text_set(&environment, "COLLD_GROUP=%s COLLD_RANK=1 COLLD_SIZE=%d COLLD_COORDINATOR=%s",
             rank->name, rank->size, rank->options.coordinator);
    run_case(rank->cluster, rank->daemon, environment.chars, "beside_c");
}

START_TEST(a_grpcio_rank_and_c_ranks_all_reduce_together)
{
    run_job("", (struct job_spec){
                    .layout = _i ? "011" : "00", .unjoined = true, .run = be_c_or_python});
}
END_TEST

static void run_alone(const char *flags, const char *name)
{
    struct cluster *cluster = cluster_new(1, flags);
    run_case(cluster, 0, "", name);
    cluster_free(cluster);
}

START_TEST(every_kind_of_call_works_on_a_stream)
{
    run_alone("", "every_kind");
}
END_TEST

START_TEST(failures_reach_a_stream_with_their_cause)
{
    run_alone("", "failures");
}
END_TEST

START_TEST(a_bad_request_ends_its_stream_and_aborts_its_group)
{
    run_alone("--user-max-memory 64M", "bad_requests");
}
END_TEST

START_TEST(an_endless_request_is_cut_off)
{
    run_alone("", "endless_request");
}
END_TEST

START_TEST(a_drain_shows_in_the_health_and_lets_results_out)
{
    struct cluster *cluster = cluster_new(1, "");
    run_case(cluster, 0, "", "draining");
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, 0), 0);
    cluster_free(cluster);
}
END_TEST

START_TEST(the_example_runs)
{
    hosts_expect_command(0, "rank 2 of 3: [3.0, 3.0, 1.5]", "collctl run -n 3 --daemons 2 -- %s %s",
                         python, build_path("grpc/grpc_rank.py").chars);
}
END_TEST

START_TEST(grpcurl_lists_describes_and_calls)
{
    static const char *const cases[][3] = {
        {"", "list",
         "colld.v1.Cluster\ncolld.v1.Collectives\ncolld.v1.Control\ngrpc.health.v1.Health\n"},
        {"", "list colld.v1.Control", "colld.v1.Control.Status"},
        {"", "describe", "rpc Participate"},
        {"", "describe colld.v1.Collective.Kind", "ALL_REDUCE = 2"},
        {"", "describe colld.v1.DrainReply", "limit_ms"},
        {"", "grpc.health.v1.Health/Check", "\"SERVING\""},
        {"", "colld.v1.Control/Status", "\"workers\""},
        {"-d '{\"file_by_filename\": \"proto/peer.proto\"}'",
         "grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "no such file"},
        {"-d '{\"list_services\": \"*\"}'",
         "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "colld.v1.Control"},
        {"-d '{\"join\": {\"name\": \"g\", \"size\": 1}} {\"call\": {\"kind\": \"ALL_GATHER\", "
         "\"type\": \"U8\", \"count\": 3, \"input\": \"AQID\"}}'",
         "colld.v1.Collectives/Participate", "\"output\": \"AQID\""},
    };
    struct cluster *cluster = cluster_new(1, "");
    const char *socket = cluster->daemons[0].socket;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
        hosts_expect_command(0, cases[i][2], "grpcurl -plaintext %s unix://%s.grpc %s", cases[i][0],
                             socket, cases[i][1]);
    hosts_expect_command(1, "not found",
                         "grpcurl -plaintext unix://%s.grpc describe colld.v1.Nothing", socket);
    cluster_free(cluster);
}
END_TEST

static bool succeeds(struct output output)
{
    free(output.text);
    return output.status == 0;
}

/* Debian's grpcio belongs to Debian's Python, which need not be the first in PATH. */
static const char *find_python(void)
{
    static const char *const candidates[] = {"/usr/bin/python3", "python3"};
    for (size_t i = 0; i < 2; i++)
        if (succeeds(shell("cd %s && %s -c 'import grpc, collective_pb2'", build_path("grpc").chars,
                           candidates[i])))
            return candidates[i];
    return NULL;
}

SUITE(grpc)
{
    if (succeeds(shell("grpcurl -version")))
        tcase_add_test(tests, grpcurl_lists_describes_and_calls);
    else
        suite_skip("grpcurl_lists_describes_and_calls", "grpcurl is missing; see `make grpcurl`");

    python = find_python();
    if (!python) {
        suite_skip("the tests of gRPC ranks", "they need protoc, and Python's grpcio and protobuf");
        return;
    }
    tcase_add_loop_test(tests, a_grpcio_rank_and_c_ranks_all_reduce_together, 0, 2);
    tcase_add_test(tests, every_kind_of_call_works_on_a_stream);
    tcase_add_test(tests, failures_reach_a_stream_with_their_cause);
    tcase_add_test(tests, a_bad_request_ends_its_stream_and_aborts_its_group);
    tcase_add_test(tests, an_endless_request_is_cut_off);
    tcase_add_test(tests, a_drain_shows_in_the_health_and_lets_results_out);
    tcase_add_test(tests, the_example_runs);
}
