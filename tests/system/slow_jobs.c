/* What `collctl why` says of jobs that work, on four hosts in network namespaces.
 *
 * That a healthy job is never accused cannot be promised on a machine with any load whatever, so
 * only `make verdicts` tries it. The rules themselves are tested in tests/unit/slowness.c. */
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "tests/support/netns.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define HOSTS 4
#define CALLS_IN_A_STEP 60
#define NOBODY HOSTS
#define THROTTLE "root tbf burst 32k latency 50ms rate "

/* As in FSDP: a few large calls among many small ones. The variant is the rank that dawdles. */
static void train(struct rank *rank)
{
    const struct shared_state *shared = shared_state_of(rank);
    uint64_t dice = hash_mix((uint64_t)getpid(), 0);
    for (int stop = 0; !stop;) {
        dice = hash_mix(dice, 0);
        usleep(rank->rank == shared->variant ? 700000 : 20000 + dice % 20000);
        for (uint32_t call = 1; call < CALLS_IN_A_STEP; call++)
            EXPECT_OK(checked_sum(rank->group, call % 30 == 29 ? 1 << 19 : 256, call));
        stop = shared->phase;
        EXPECT_OK(colld_all_reduce(rank->group, &stop, &stop, 1, COLLD_I32, COLLD_MAX, NULL));
        if (rank->rank == 0)
            arrive(rank);
    }
}

static struct scenario start_training(struct netns_cluster *netns, int dawdler)
{
    struct job_spec spec = {.layout = "0123", .name = "train", .run = train};
    return scenario_start_on(netns->cluster, spec, dawdler);
}

static void end_training(struct netns_cluster *netns, struct scenario *scenario)
{
    for (int rank = 0; rank < HOSTS; rank++)
        kill(scenario->job.pids[rank], SIGSTOP); /* or the others would fail, and say so */
    for (int rank = 0; rank < HOSTS; rank++)
        job_kill(&scenario->job, rank);
    cluster_free(netns->cluster);
    netns_free(netns);
}

static void throttle(struct netns_cluster *netns, int host, bool out, bool in, const char *rate)
{
    struct text command;
    text_set(&command, "tc qdisc add dev card " THROTTLE "%s", rate);
    if (out)
        netns_shell(netns, host, command.chars);
    if (in)
        EXPECT_OUTPUT(
            shell("PATH=$PATH:/usr/sbin:/sbin; tc qdisc add dev port%d " THROTTLE "%s", host, rate),
            0, "");
}

/* Its kind and its culprits, and then its lines. */
static struct text verdict_now(const struct netns_cluster *netns)
{
    struct output output =
        shell("collctl --socket %s why --json", netns->cluster->daemons[0].socket);
    json_t *reply = json_loads(output.text, 0, NULL);
    json_t *verdict = json_array_get(json_object_get(reply, "verdicts"), 0);
    struct text words = {0};
    size_t index;
    json_t *each;
    if (verdict)
        text_set(&words, "%s",
                 json_string_value(json_object_get(verdict, "kind")) + strlen("VERDICT_KIND_"));
    json_array_foreach(json_object_get(verdict, "culprits"), index, each)
        text_add(&words, " %d", (int)json_integer_value(each));
    json_array_foreach(json_object_get(verdict, "lines"), index, each)
        text_add(&words, "\n%s", json_string_value(each));
    json_decref(reply);
    free(output.text);
    return words;
}

static struct text await_verdict(const struct netns_cluster *netns, const char *start)
{
    for (uint64_t since = 0;; usleep(200000)) {
        struct text verdict = verdict_now(netns);
        if (strncmp(verdict.chars, start, strlen(start)) == 0)
            return verdict;
        await_pause(&since, verdict.chars, __FILE__, __LINE__);
    }
}

/* Whether some host's metrics show a link that is no faster than the throttle. */
static bool metrics_show_throttle(const struct netns_cluster *netns)
{
    return output_has(
        shell("for socket in %s/*.sock; do collctl --socket $socket metrics; done | "
              "awk '/^colld_link_slowest/ && $2 > 1e5 && $2 < 1e7 { print \"slow\" }'",
              netns->cluster->folder),
        "slow\n");
}

/* Both ways; only what it sends; only what it receives. The large calls must fill both channels,
 * whose rings run in opposite directions, or a single link is slow and either end may be why. */
START_TEST(why_names_a_throttled_host)
{
    struct netns_cluster *netns = netns_new(HOSTS, "--workers 1 --chunk-size 256K");
    throttle(netns, 2, _i != 2, _i != 1, "40mbit");
    struct scenario scenario = start_training(netns, NOBODY);
    struct text verdict = await_verdict(netns, "SLOW_LINK 2\n");
    ck_assert_msg(strstr(verdict.chars, "(10.9.0.3:7470) is slow") &&
                      strstr(verdict.chars, " retransmits"),
                  "%s", verdict.chars);
    AWAIT(metrics_show_throttle(netns));
    struct output peers =
        shell("collctl --socket %s peers --json", netns->cluster->daemons[2].socket);
    json_t *reply = json_loads(peers.text, 0, NULL);
    json_int_t sent = 0;
    json_int_t received = 0;
    json_int_t round_trip = 0;
    size_t index;
    json_t *peer;
    json_array_foreach(json_object_get(reply, "peers"), index, peer)
    {
        sent += json_integer_value(json_object_get(peer, "sent_bytes"));
        received += json_integer_value(json_object_get(peer, "received_bytes"));
        round_trip += json_integer_value(json_object_get(peer, "round_trip_ns"));
    }
    ck_assert_msg(sent >= 1 << 20 && sent <= cluster_status(netns->cluster, 2, "link_bytes_sent") &&
                      received >= 1 << 20 && round_trip > 0,
                  "%s", peers.text);
    json_decref(reply);
    free(peers.text);
    end_training(netns, &scenario);
}
END_TEST

START_TEST(why_names_a_straggler_whose_step_has_60_calls)
{
    struct netns_cluster *netns = netns_new(HOSTS, "--workers 1");
    struct scenario scenario = start_training(netns, 3);
    await_verdict(netns, "STRAGGLER 3\n");
    end_training(netns, &scenario);
}
END_TEST

/* A run lasts long enough for either rule to apply. In every fourth, all hosts are throttled alike.
 */
START_TEST(a_healthy_job_is_never_accused)
{
    struct netns_cluster *netns = netns_new(HOSTS, _i % 2 ? "--workers 1" : "--workers 2");
    for (int host = 0; _i % 4 == 3 && host < HOSTS; host++)
        throttle(netns, host, true, true, "200mbit");
    struct scenario scenario = start_training(netns, NOBODY);
    await_arrivals(&scenario, 1);
    for (int look = 0; look < 4; look++) {
        usleep(500000);
        struct text verdict = verdict_now(netns);
        ck_assert_msg(strncmp(verdict.chars, "HEALTHY\n", 8) == 0, "%s", verdict.chars);
    }
    end_training(netns, &scenario);
}
END_TEST

SUITE(slow_jobs)
{
    const char *runs = getenv("HEALTHY_RUNS");
    const char *obstacle = netns_unavailable();
    if (obstacle) {
        suite_skip("slow_jobs", obstacle);
        return;
    }
    tcase_add_loop_test(tests, why_names_a_throttled_host, 0, runs ? 3 : 1);
    tcase_add_test(tests, why_names_a_straggler_whose_step_has_60_calls);
    if (runs)
        tcase_add_loop_test(tests, a_healthy_job_is_never_accused, 0, (int)strtol(runs, NULL, 10));
}
