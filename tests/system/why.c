/* Each verdict of `collctl why`, and the commands around it, on real daemons and processes. */
#include <jansson.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

/* Calls count as stalled after the shorter of this and a second. */
#define FLAGS "--stall-warning 100ms --peer-timeout 1m --workers 2"

static struct cluster *cluster;
static struct test_job job;
static atomic_int *settled; /* ranks that have nothing more to do */

static void start(int daemons, struct job_spec spec)
{
    cluster = cluster_new(daemons, FLAGS);
    settled = shared_memory(sizeof(*settled));
    spec.name = "train";
    job = job_start(cluster, spec);
}

static void kill_job(struct test_job *victim)
{
    for (int rank = 0; rank < victim->size; rank++)
        if (victim->pids[rank])
            job_kill(victim, rank);
}

static void finish(void)
{
    kill_job(&job);
    cluster_free(cluster);
}

static struct output collctl(int daemon, const char *arguments)
{
    return shell("collctl --socket %s %s", cluster->daemons[daemon].socket, arguments);
}

static bool has_all(const char *text, const char *const *parts)
{
    while (*parts && strstr(text, *parts))
        parts++;
    return !*parts;
}

#define PARTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void expect_output(int daemon, const char *arguments, int status, const char *const *parts)
{
    struct output output = collctl(daemon, arguments);
    ck_assert_msg(output.status == status && has_all(output.text, parts), "%s gave %d: %s",
                  arguments, output.status, output.text);
    free(output.text);
}

static void await_output(int daemon, const char *arguments, const char *const *parts)
{
    uint64_t since = 0;
    for (bool found = false; !found;) {
        struct output output = collctl(daemon, arguments);
        found = has_all(output.text, parts);
        if (!found)
            await_pause(&since, output.text, __FILE__, __LINE__);
        free(output.text);
    }
}

static json_t *collctl_json(int daemon, const char *arguments)
{
    struct output output = collctl(daemon, arguments);
    json_t *value = json_loads(output.text, 0, NULL);
    ck_assert_msg(value && output.status == 0, "%s gave: %s", arguments, output.text);
    free(output.text);
    return value;
}

/* Waits for the words, and then checks what a program would read. */
static void await_verdict(int daemon, const char *kind, const char *culprits,
                          const char *const *parts)
{
    await_output(daemon, "why train", parts);
    json_t *reply = collctl_json(daemon, "why train --json");
    json_t *verdicts = json_object_get(reply, "verdicts");
    json_t *verdict = json_array_get(verdicts, 0);
    ck_assert_uint_eq(json_array_size(verdicts), 1);
    ck_assert_str_eq(json_string_value(json_object_get(verdict, "kind")) + strlen("VERDICT_KIND_"),
                     kind);
    char *ranks = json_dumps(json_object_get(verdict, "culprits"), JSON_COMPACT);
    ck_assert_str_eq(ranks, culprits);
    free(ranks);
    json_decref(reply);
}

static void idle(void)
{
    (*settled)++;
    for (;;)
        pause();
}

static colld_status sum(colld_group *group, size_t count, const char *key)
{
    float values[8] = {0};
    return colld_all_reduce(group, values, values, count, COLLD_F32, COLLD_SUM,
                            &(colld_call){.key = key});
}

static void sum_twice(struct rank *rank)
{
    EXPECT_OK(sum(rank->group, 4, NULL));
    EXPECT_OK(sum(rank->group, 4, "loss"));
    idle();
}

static void last_rank_drops_out(struct rank *rank)
{
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank < rank->size - 1)
        sum(rank->group, 4, NULL);
    idle();
}

START_TEST(a_healthy_group_shows_in_why_groups_and_peers)
{
    start(2, (struct job_spec){.layout = "011", .run = sum_twice});
    AWAIT(*settled == 3);
    await_verdict(0, "HEALTHY", "[]",
                  PARTS("healthy", "3 ranks on 2 hosts; 6 calls have finished"));
    expect_output(1, "groups", 0, PARTS("train", "working", " 1-2 ", " 64 B "));
    expect_output(1, "groups --json", 0, PARTS("\"calls\": 4", "\"bytes\": 64", "\"hosts\": 2"));
    expect_output(0, "peers --json", 0,
                  PARTS(cluster->daemons[1].address, "\"ranks\": 2", "\"error\": \"\""));
    expect_output(0, "why nonesuch", 1, PARTS("no group \"nonesuch\""));
    expect_output(0, "why a b", 2, PARTS("does not take \"b\""));
    kill_job(&job);
    await_output(0, "why", PARTS("no group"));
    finish();
}
END_TEST

static bool log_has(int daemon, const char *const *parts)
{
    char *log = daemon_log(&cluster->daemons[daemon]);
    bool found = has_all(log, parts);
    free(log);
    return found;
}

START_TEST(a_missing_rank_is_named_as_running_stopped_and_dead)
{
    start(2, (struct job_spec){.layout = "0101", .run = last_rank_drops_out});
    struct text culprit;
    text_set(&culprit, "rank 3 (pid %d on ", job.pids[3]);
    await_verdict(0, "MISSING", "[3]",
                  PARTS("rank 3 is missing", "ranks 0-2 have waited", "in all_reduce 2 for",
                        culprit.chars, "is running; its last call was barrier 1, "));
    expect_output(0, "ops", 0, PARTS("all_reduce 2", " 0-2 ", " 3 ", "count 4, type f32, op SUM"));
    AWAIT(log_has(0, PARTS("stalled: group \"train\"", "is running; its last call was")));

    kill(job.pids[3], SIGSTOP);
    await_verdict(0, "MISSING", "[3]", PARTS(culprit.chars, "is stopped"));
    job_kill(&job, 3);
    await_verdict(0, "BROKEN", "[3]",
                  PARTS("it broke", "is dead", "its last call was barrier 1", "group: ranks 0-2"));

    kill_job(&job);
    await_output(0, "groups --all", PARTS("gone"));
    await_output(1, "groups --all", PARTS("gone"));
    expect_output(0, "groups --json", 0, PARTS("\"groups\": []"));
    await_verdict(0, "BROKEN", "[3]", PARTS("all_reduce 2: ", culprit.chars, "no rank is left"));
    expect_output(0, "trace train", 0, PARTS("all_reduce 2", "\"failed\""));
    finish();
}
END_TEST

START_TEST(a_rank_that_dies_between_calls_is_missing)
{
    start(2, (struct job_spec){.layout = "01", .run = sum_twice});
    AWAIT(*settled == 2);
    job_kill(&job, 1);
    await_verdict(0, "MISSING", "[1]", PARTS("is dead", "its last call was a keyed all_reduce"));
    finish();
}
END_TEST

static void disagree(struct rank *rank)
{
    EXPECT_STATUS(sum(rank->group, rank->rank ? 8 : 4, NULL), COLLD_ERR_MISMATCH);
}

START_TEST(a_disagreement_shows_after_it_has_broken_the_group)
{
    start(2, (struct job_spec){.layout = "011", .run = disagree});
    job_wait(&job);
    await_verdict(1, "DISAGREEMENT", "[]", PARTS("broke it", "passed count 4", "passed count 8"));
    finish();
}
END_TEST

static void disagree_without_the_last(struct rank *rank)
{
    if (rank->rank < 2)
        sum(rank->group, rank->rank ? 8 : 4, NULL);
    idle();
}

START_TEST(a_disagreement_shows_while_a_rank_has_yet_to_call)
{
    start(2, (struct job_spec){.layout = "011", .run = disagree_without_the_last});
    await_verdict(0, "DISAGREEMENT", "[0,1]",
                  PARTS("called all_reduce 1: count 4", "called all_reduce 1: count 8",
                        "when the rest have called: rank 2"));
    finish();
}
END_TEST

static void misspell_a_key(struct rank *rank)
{
    sum(rank->group, 4, rank->rank == 1 ? "grad/1" : "grads/1");
    idle();
}

START_TEST(keys_that_never_meet_are_shown_side_by_side)
{
    start(2, (struct job_spec){.layout = "011", .run = misspell_a_key});
    await_verdict(0, "NEVER_MEET", "[1]",
                  PARTS("never meet", "with key \"grads/1\" for rank 1 ",
                        "with key \"grad/1\" for ranks 0,2"));
    finish();
}
END_TEST

static void mistake_a_tag(struct rank *rank)
{
    float value = 0;
    if (rank->rank == 0)
        colld_send(rank->group, &value, 1, COLLD_F32, 1, 7, NULL);
    else
        colld_recv(rank->group, &value, 1, COLLD_F32, 0, 8, NULL);
    idle();
}

START_TEST(tags_that_never_meet_are_shown_side_by_side)
{
    start(2, (struct job_spec){.layout = "01", .run = mistake_a_tag});
    await_output(1, "why train --json",
                 PARTS("NEVER_MEET", "send to rank 1 with tag 7", "recv from rank 0 with tag 8"));
    finish();
}
END_TEST

/* Each process shares a group with either neighbour, and waits in the one with the next. */
static void wait_in_a_ring(struct rank *rank)
{
    static const char *const names[] = {"train", "second", "third"};
    colld_group *groups[3];
    for (int i = 0; i < 3; i++)
        if (i != (rank->rank + 1) % 3)
            EXPECT_OK(
                colld_join(rank->client, names[i], i != rank->rank, 2, &rank->options, &groups[i]));
    colld_barrier(groups[rank->rank], NULL);
    idle();
}

START_TEST(a_deadlock_is_followed_through_groups_that_have_no_rank_here)
{
    start(3, (struct job_spec){.layout = "012", .run = wait_in_a_ring, .unjoined = true});
    await_verdict(0, "DEADLOCK", "[1]",
                  PARTS("across groups", "in \"train\", rank 0", "in \"second\", rank 0",
                        "in \"third\", rank 0"));
    finish();
}
END_TEST

#define STEPS 6

static void dawdle(struct rank *rank)
{
    atomic_int *calling = rank->argument;
    for (int step = 1; step <= STEPS; step++) {
        if (rank->rank == 1) {
            AWAIT(*calling == step * (rank->size - 1));
            usleep(150000);
        }
        colld_request *request;
        EXPECT_OK(colld_barrier(rank->group, &(colld_call){.request = &request}));
        *calling += rank->rank != 1;
        EXPECT_OK(colld_wait(request, -1));
        colld_release(request);
    }
    idle();
}

START_TEST(a_straggler_is_named_with_its_margin)
{
    start(2, (struct job_spec){
                 .layout = "011", .run = dawdle, .argument = shared_memory(sizeof(atomic_int))});
    AWAIT(*settled == 3);
    await_verdict(0, "STRAGGLER", "[1]",
                  PARTS("rank 1 is a straggler", "of the last 6 collectives, by up to "));
    finish();
}
END_TEST

START_TEST(a_frozen_host_is_unreachable)
{
    start(2, (struct job_spec){.layout = "011", .run = sum_twice});
    AWAIT(*settled == 3);
    kill(cluster->daemons[1].pid, SIGSTOP);
    expect_output(0, "why train --json", 0,
                  PARTS("UNREACHABLE", cluster->daemons[1].address, "ranks 1-2, does not answer"));
    finish();
}
END_TEST

static void join_as_half(struct rank *rank)
{
    colld_join(rank->client, rank->name, 2 * rank->rank, 5, &rank->options, &rank->group);
    idle();
}

START_TEST(a_forming_group_names_who_has_not_joined)
{
    start(3, (struct job_spec){.layout = "12", .run = join_as_half, .unjoined = true});
    for (int daemon = 0; daemon < 2; daemon++)
        await_verdict(daemon, "FORMING", "[1,3,4]", PARTS("2 of 5 ranks", "missing: ranks 1,3-4"));
    expect_output(1, "groups", 0, PARTS("train", "forming"));
    expect_output(1, "abort train", 1, PARTS("has not formed"));
    ck_assert_int_eq(cluster_end_daemon(cluster, 0, SIGKILL), 128 + SIGKILL);
    await_verdict(1, "UNREACHABLE", "[]", PARTS("its coordinator is unreachable"));
    finish();
}
END_TEST

static void wait_for_an_operator(struct rank *rank)
{
    float value;
    (*settled)++;
    EXPECT_STATUS(colld_recv(rank->group, &value, 1, COLLD_F32, COLLD_ANY_RANK, 0, NULL),
                  COLLD_ERR_ABORTED);
    EXPECT_ERROR_HAS("aborted by an operator");
    EXPECT_ERROR_HAS(": node2 goes down");
}

START_TEST(an_abort_reaches_every_host_and_only_the_group_named)
{
    start(2, (struct job_spec){.layout = "011", .run = wait_for_an_operator});
    AWAIT(*settled == 3);
    json_t *listed = collctl_json(0, "groups --json");
    json_t *first = json_array_get(json_object_get(listed, "groups"), 0);
    struct text by_id;
    text_set(&by_id, "abort %.8s 'node2 goes down'",
             json_string_value(json_object_get(first, "id")));
    json_decref(listed);
    struct test_job twin =
        job_start(cluster, (struct job_spec){.layout = "01", .name = "train", .run = sum_twice});
    AWAIT(*settled == 5);

    expect_output(0, "abort", 2, PARTS("needs a group"));
    expect_output(0, "abort ''", 1, PARTS("name the group"));
    expect_output(0, "abort train", 1, PARTS("several groups"));
    expect_output(0, by_id.chars, 0, PARTS("aborted group \"train\""));
    job_wait(&job);
    expect_output(1, by_id.chars, 1, PARTS("broken already"));
    await_output(1, "groups --all", PARTS("gone"));
    await_verdict(1, "HEALTHY", "[]", PARTS("2 ranks"));
    kill_job(&twin);
    finish();
}
END_TEST

static size_t count_events(json_t *events, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(events); i++)
        count +=
            !strcmp(json_string_value(json_object_get(json_array_get(events, i), "name")), name);
    return count;
}

static void overlap_then_repeat(struct rank *rank)
{
    colld_request *request;
    float value;
    if (rank->rank == 0)
        EXPECT_OK(colld_recv(rank->group, &value, 1, COLLD_F32, 1, 9,
                             &(colld_call){.request = &request}));
    for (int i = 0; i < 300; i++)
        EXPECT_OK(colld_barrier(rank->group, NULL));
    idle();
}

START_TEST(a_trace_has_the_last_calls_of_every_host)
{
    start(2, (struct job_spec){.layout = "011", .run = overlap_then_repeat});
    AWAIT(*settled == 3);
    json_t *trace = collctl_json(1, "trace train");
    json_t *events = json_object_get(trace, "traceEvents");
    ck_assert_uint_eq(count_events(events, "process_name"), 1);
    ck_assert_uint_eq(count_events(events, "thread_name"), 4); /* the receive overlaps the rest */
    ck_assert_uint_eq(count_events(events, "recv from rank 1 with tag 9"), 1);
    ck_assert_uint_eq(count_events(events, "barrier 300"), 3);
    ck_assert_uint_eq(count_events(events, "barrier 45"), 3);
    ck_assert_uint_eq(count_events(events, "barrier 44"), 0);
    ck_assert_uint_ge(count_events(events, "waiting"), 256);
    json_decref(trace);
    finish();
}
END_TEST

SUITE(why)
{
    tcase_add_test(tests, a_healthy_group_shows_in_why_groups_and_peers);
    tcase_add_test(tests, a_missing_rank_is_named_as_running_stopped_and_dead);
    tcase_add_test(tests, a_rank_that_dies_between_calls_is_missing);
    tcase_add_test(tests, a_disagreement_shows_after_it_has_broken_the_group);
    tcase_add_test(tests, a_disagreement_shows_while_a_rank_has_yet_to_call);
    tcase_add_test(tests, keys_that_never_meet_are_shown_side_by_side);
    tcase_add_test(tests, tags_that_never_meet_are_shown_side_by_side);
    tcase_add_test(tests, a_deadlock_is_followed_through_groups_that_have_no_rank_here);
    tcase_add_test(tests, a_straggler_is_named_with_its_margin);
    tcase_add_test(tests, a_frozen_host_is_unreachable);
    tcase_add_test(tests, a_forming_group_names_who_has_not_joined);
    tcase_add_test(tests, an_abort_reaches_every_host_and_only_the_group_named);
    tcase_add_test(tests, a_trace_has_the_last_calls_of_every_host);
}
