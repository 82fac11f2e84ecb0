/* collctl's status, run, bench and plan, and the examples. */
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

#define NO_DAEMON "--socket /dev/null/colld.sock"

static void expect_output(struct output output, int status, const char *part)
{
    ck_assert_msg(output.status == status && strstr(output.text, part),
                  "wanted status %d and \"%s\", and got %d: %.2000s", status, part, output.status,
                  output.text);
    free(output.text);
}

static json_t *parsed(struct output output)
{
    json_t *json = json_loads(output.text, 0, NULL);
    ck_assert_msg(output.status == 0 && json, "status %d: %.2000s", output.status, output.text);
    free(output.text);
    return json;
}

static json_int_t number_in(const json_t *object, const char *key)
{
    ck_assert_msg(json_is_integer(json_object_get(object, key)), "no number \"%s\"", key);
    return json_integer_value(json_object_get(object, key));
}

static void look_at_the_daemon(struct rank *rank)
{
    void *memory = mapped_memory.alloc(rank, 4 << 20);
    for (int i = 0; i < 7; i++)
        EXPECT_OK(colld_barrier(rank->group, NULL));
    EXPECT(cluster_status(rank->cluster, 0, "clients") == 1);
    EXPECT(cluster_status(rank->cluster, 0, "groups") == 1);
    EXPECT(cluster_status(rank->cluster, 0, "mapped_bytes") == 4 << 20);
    EXPECT(cluster_status(rank->cluster, 0, "calls") == 7);
    mapped_memory.free(memory);
}

START_TEST(status_counts_what_the_daemon_holds)
{
    struct cluster *cluster = cluster_new(1, "--workers 3 --simd portable");
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = "0", .run = look_at_the_daemon});
    job_wait(&job);
    AWAIT(cluster_status(cluster, 0, "clients") + cluster_status(cluster, 0, "groups") +
              cluster_status(cluster, 0, "mapped_bytes") ==
          0);
    ck_assert_int_eq(cluster_status(cluster, 0, "pid"), cluster->daemons[0].pid);
    expect_output(shell("COLLD_SOCKET=%s collctl", cluster->daemons[0].socket), 0,
                  "3, with portable kernels");
    expect_output(shell("collctl --socket %s/none status", cluster->folder), 1, cluster->folder);
    cluster_free(cluster);
}
END_TEST

START_TEST(run_spreads_the_ranks_and_removes_its_daemons)
{
    struct output output = shell("collctl run -n 5 --daemons 2 -- sh -c "
                                 "'echo $COLLD_RANK $COLLD_SIZE $COLLD_SOCKET' | sort");
    char sockets[5][100];
    ck_assert_int_eq(sscanf(output.text, "0 5 %99s 1 5 %99s 2 5 %99s 3 5 %99s 4 5 %99s", sockets[0],
                            sockets[1], sockets[2], sockets[3], sockets[4]),
                     5);
    ck_assert_str_eq(sockets[0], sockets[2]);
    ck_assert_str_ne(sockets[2], sockets[3]);
    ck_assert_str_eq(sockets[3], sockets[4]);
    expect_output(shell("test ! -e $(dirname %s)", sockets[0]), 0, "");
    free(output.text);
}
END_TEST

START_TEST(run_uses_the_running_daemon)
{
    struct cluster *cluster = cluster_new(1, "");
    expect_output(shell("collctl --socket %s run -n 3 -- '%s'", cluster->daemons[0].socket,
                        build_path("examples/all_reduce").chars),
                  0, "rank 2: the sum is 3");
    ck_assert_int_gt(cluster_status(cluster, 0, "calls"), 0);
    cluster_free(cluster);
}
END_TEST

START_TEST(run_exits_like_the_rank_that_failed)
{
    const char *run = "collctl run -n 2 --daemons 1 --";
    expect_output(shell("%s sh -c 'exit $((COLLD_RANK * 7))'", run), 7, "rank 1");
    expect_output(shell("%s sh -c 'kill -KILL $$'", run), 128 + SIGKILL, "signal 9");
    expect_output(shell("%s /dev/null/program", run), 127, "cannot run /dev/null/program");
    expect_output(shell("%s sh -c 'kill -TERM $PPID; exec sleep 600'", run), 128 + SIGTERM,
                  "signal 15");
}
END_TEST

START_TEST(the_training_example_learns_and_ends_with_equal_weights)
{
    struct text text = build_path("tests/fox.txt");
    struct output output =
        shell("yes 'the quick brown fox jumps over the lazy dog' | head -c 9000 >'%s'; "
              "collctl run -n 4 --daemons 2 -- '%s' '%s' 20",
              text.chars, build_path("examples/train").chars, text.chars);
    const char *first = strstr(output.text, "step     1  loss ");
    const char *last = strstr(output.text, "step    20  loss ");
    ck_assert_msg(first && last, "%s", output.text);
    ck_assert_double_lt(strtod(last + 17, NULL), 0.8 * strtod(first + 17, NULL));
    expect_output(output, 0, "the weights are equal on all 4 ranks");
}
END_TEST

START_TEST(bench_checks_every_collective)
{
    struct cluster *cluster = cluster_new(1, "");
    for (unsigned kind = CALL_BARRIER; kind <= CALL_ALL_TO_ALL_V; kind++) {
        json_t *report = parsed(shell("collctl --socket %s bench %s -n 3 -b 3K -e 768K -f 256 -i 2 "
                                      "--json %s",
                                      cluster->daemons[0].socket, kind_name(kind),
                                      kind % 2 ? "--heap" : "--in-place"));
        json_t *rows = json_object_get(report, "results");
        ck_assert_uint_eq(json_array_size(rows), kind == CALL_BARRIER ? 1 : 2);
        for (size_t i = 0; i < json_array_size(rows); i++) {
            ck_assert_int_eq(number_in(json_array_get(rows, i), "wrong"), 0);
            ck_assert(json_real_value(json_object_get(json_array_get(rows, i), "time_us")) > 0);
        }
        json_decref(report);
    }
    cluster_free(cluster);
    expect_output(shell("collctl bench -n 3 --daemons 2 -b 4K -e 4K -i 2 -d bf16 -o max "
                        "--algorithm tree"),
                  0, " 0  tree\n");
}
END_TEST

static const char *const planned[] = {"direct", "ring", "tree", "doubling"};

static void report_bytes(struct rank *rank)
{
    uint64_t(*sent)[COUNT_OF(planned)] = rank->argument;
    for (size_t i = 0; i < COUNT_OF(planned); i++) {
        colld_stats stats;
        checked_call_run(
            rank, &(struct checked_call){.kind = CALL_ALL_REDUCE,
                                         .type = COLLD_F16,
                                         .op = COLLD_SUM,
                                         .count = 30001,
                                         .call = {.algorithm = planned[i], .stats = &stats}});
        if (rank->rank < 3)
            sent[rank->daemon][i] = stats.net_bytes_sent;
    }
}

START_TEST(plan_predicts_the_bytes_that_real_daemons_send)
{
    uint64_t(*sent)[COUNT_OF(planned)] = shared_memory(3 * sizeof(*sent));
    run_job("--chunk-size 8K",
            (struct job_spec){.layout = "01202", .run = report_bytes, .argument = sent});
    for (size_t i = 0; i < COUNT_OF(planned); i++) {
        json_t *plan = parsed(shell("collctl plan all_reduce --json --layout 0,1,2,0,2 --type f16 "
                                    "--count 30001 --chunk-size 8K --algorithm %s",
                                    planned[i]));
        json_t *links = json_object_get(plan, "links");
        json_int_t predicted[3] = {0};
        for (size_t at = 0; at < json_array_size(links); at++)
            predicted[number_in(json_array_get(links, at), "from")] +=
                number_in(json_array_get(links, at), "bytes");
        for (int host = 0; host < 3; host++)
            ck_assert_msg(predicted[host] > 0 && predicted[host] == (json_int_t)sent[host][i],
                          "%s: host %d sent %lld, not %lld", planned[i], host,
                          (long long)sent[host][i], predicted[host]);
        json_decref(plan);
    }
}
END_TEST

START_TEST(plan_shows_the_choice_and_the_rings)
{
    const char *rings = "collctl plan all_reduce --size 64M --hosts 3 --ranks-per-host 2 "
                        "--algorithm ring --ring-offsets 0,1";
    expect_output(shell("%s", rings), 0,
                  "ring 0     0 1 | 2 3 | 4 5\nring 1     1 0 | 5 4 | 3 2\n");
    expect_output(shell("%s --json | tr -d ' \\n'", rings), 0,
                  "\"steps\":4,\"rings\":[[0,1,2,3,4,5],[1,0,5,4,3,2]]");
    expect_output(shell("collctl plan all_reduce --size 8 --hosts 1024"), 0,
                  "algorithm  doubling\nchannels   1\nsteps      10\n");
    expect_output(shell("collctl plan all_reduce --size 1G --hosts 32"), 0, "algorithm  ring\n");
    expect_output(shell("collctl plan all_reduce --size 1M --hosts 256"), 0, "algorithm  tree\n");
    expect_output(shell("collctl plan barrier --json"), 0, "\"type\": null");
    expect_output(shell("colld plan all_reduce --size 1G --hosts 32"), 0, "algorithm  ring\n");
}
END_TEST

START_TEST(a_mistake_on_the_command_line_is_named)
{
    static const char *const mistakes[][2] = {
        {"frobnicate", "no command \"frobnicate\""},
        {"status extra", "\"extra\""},
        {"run -n 2", "needs -n N and a program"},
        {"run -n 0 -- true", "-n"},
        {"run -n 2 --daemons 3 -- true", "--daemons"},
        {"bench all_reduce -d f12", "\"f12\""},
        {"bench -b 2M -e 1M", "--min-bytes"},
        {"plan", "Usage"},
        {"plan send", "\"send\""},
        {"plan all_reduce --size 1X", "--size cannot be \"1X\""},
        {"plan all_reduce --size", "--size needs a value"},
        {"plan all_reduce --size --json", "--size needs a value"},
        {"plan all_reduce --hosts many", "--hosts cannot be \"many\""},
        {"plan all_reduce --layout 0,2", "no gap"},
        {"plan all_reduce --op bxor", "BXOR is not defined on f32"},
        {"plan all_reduce --keyed --size 8K --algorithm doubling", "4096"},
        {"plan broadcast --root 2", "root 2"},
        {"plan all_to_all --algorithm tree", "cannot serve"},
        {"plan all_reduce --colour red", "\"colour\""},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        expect_output(shell("collctl " NO_DAEMON " %s", mistakes[i][0]), 2, mistakes[i][1]);
}
END_TEST

START_TEST(every_command_has_help_with_an_example)
{
    struct output names = shell("collctl --help | sed -n 's/^  \\([a-z-]*\\) .*/\\1/p'");
    size_t count = 0;
    for (char *rest = names.text, *name; (name = strsep(&rest, "\n")) && *name; count++) {
        struct text usage;
        text_set(&usage, "Usage: collctl %s", name);
        expect_output(shell("collctl " NO_DAEMON " %s --help", name), 0, usage.chars);
        expect_output(shell("collctl " NO_DAEMON " help %s", name), 0, "\nExamples:\n  ");
    }
    ck_assert_uint_ge(count, 16);
    free(names.text);
    expect_output(shell("collctl " NO_DAEMON " help frobnicate"), 2, "no command \"frobnicate\"");
}
END_TEST

/* An empty /run hides any daemon that this host really has. */
#define WITH_EMPTY_RUN(command)                                                                    \
    "env -u COLLD_SOCKET unshare --mount sh -c 'mount -t tmpfs none /run && " command "'"

START_TEST(with_the_service_down_errors_point_to_systemctl)
{
    expect_output(shell(WITH_EMPTY_RUN("collctl groups")), 1, "`systemctl status colld`");
    struct output private = shell("collctl --socket /nonexistent/colld.sock groups");
    ck_assert_ptr_null(strstr(private.text, "systemctl"));
    expect_output(private, 1, "start one with `colld`");
}
END_TEST

SUITE(collctl)
{
    struct output trial = shell(WITH_EMPTY_RUN("true"));
    free(trial.text);
    if (trial.status)
        suite_skip("with_the_service_down_errors_point_to_systemctl", "it needs a mount namespace");
    else
        tcase_add_test(tests, with_the_service_down_errors_point_to_systemctl);
    tcase_add_test(tests, every_command_has_help_with_an_example);
    tcase_add_test(tests, status_counts_what_the_daemon_holds);
    tcase_add_test(tests, run_spreads_the_ranks_and_removes_its_daemons);
    tcase_add_test(tests, run_uses_the_running_daemon);
    tcase_add_test(tests, run_exits_like_the_rank_that_failed);
    tcase_add_test(tests, the_training_example_learns_and_ends_with_equal_weights);
    tcase_add_test(tests, bench_checks_every_collective);
    tcase_add_test(tests, plan_predicts_the_bytes_that_real_daemons_send);
    tcase_add_test(tests, plan_shows_the_choice_and_the_rings);
    tcase_add_test(tests, a_mistake_on_the_command_line_is_named);
}
