#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/address.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define AWKWARD_NAME "a\"b\\c\n\033[2J%s{é}\xff"
#define AWKWARD_LABEL "name=\"a\\\"b\\\\c??[2J%s{é}?\"}"
#define GET_METRICS "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"

/* A daemon with a group that has made three calls in place, of 4000 bytes each. */
struct scenario {
    struct cluster *cluster;
    const struct test_daemon *daemon;
    colld_client *client;
    char port[ADDRESS_MAX];
};

static struct scenario scenario_new(const char *flags)
{
    struct scenario scenario = {cluster_new(1, flags)};
    colld_group *group;
    static float values[1000];
    scenario.daemon = &scenario.cluster->daemons[0];
    EXPECT_OK(colld_connect(scenario.daemon->socket, &scenario.client));
    EXPECT_OK(colld_join(scenario.client, AWKWARD_NAME, 0, 1, NULL, &group));
    for (int i = 0; i < 3; i++)
        EXPECT_OK(colld_all_reduce(group, values, values, 1000, COLLD_F32, COLLD_SUM, NULL));
    char *log = daemon_log(scenario.daemon);
    const char *url = strstr(log, "http://");
    ck_assert(!url || sscanf(url, "http://%99[^/]", scenario.port) == 1);
    free(log);
    return scenario;
}

static void scenario_free(struct scenario *scenario)
{
    colld_disconnect(scenario->client);
    cluster_free(scenario->cluster);
}

static int dial(const struct scenario *scenario)
{
    struct address address;
    ck_assert(address_parse(&address, scenario->port));
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(connect(fd, &address.any, address.length), 0);
    return fd;
}

static struct output http(const struct scenario *scenario, const char *request)
{
    int fd = dial(scenario);
    ck_assert_int_eq(send(fd, request, strlen(request), MSG_NOSIGNAL), strlen(request));
    const size_t room = 1 << 20;
    struct output response = {.text = calloc(1, room)};
    ssize_t got;
    for (size_t at = 0; (got = read(fd, response.text + at, room - 1 - at)) > 0;)
        at += (size_t)got;
    close(fd);
    return response;
}

START_TEST(metrics_count_what_was_done_and_names_stay_text)
{
    struct scenario scenario = scenario_new("");
    struct output metrics = shell("collctl --socket %s metrics", scenario.daemon->socket);
    ck_assert_str_eq(scenario.port, "");
    ck_assert_ptr_nonnull(strstr(metrics.text, "\ncolld_groups{state=\"working\"} 1\n"));
    ck_assert_ptr_nonnull(strstr(metrics.text, "\ncolld_calls_total 3\n"));
    ck_assert_ptr_nonnull(strstr(metrics.text, AWKWARD_LABEL " 3\n"));
    EXPECT_OUTPUT(metrics, 0, AWKWARD_LABEL " 12000\n");
    struct output top = shell("collctl --socket %s top --interval 10ms", scenario.daemon->socket);
    ck_assert_ptr_null(strchr(top.text, '\033'));
    EXPECT_OUTPUT(top, 0, "a\"b\\c??[2J%s{é}?");
    scenario_free(&scenario);
}
END_TEST

START_TEST(the_port_names_no_user_or_group_unless_asked_to)
{
    struct scenario scenario = scenario_new(_i ? "--metrics-listen 127.0.0.1:0 --metrics-detail"
                                               : "--metrics-listen 127.0.0.1:0");
    struct output response = http(&scenario, GET_METRICS);
    ck_assert_int_eq(strstr(response.text, "uid=") != NULL, _i);
    ck_assert_int_eq(strstr(response.text, AWKWARD_LABEL) != NULL, _i);
    ck_assert_uint_eq(strtoul(strstr(response.text, "Length: ") + 8, NULL, 10),
                      strlen(strstr(response.text, "\r\n\r\n") + 4));
    EXPECT_OUTPUT(response, 0, "\ncolld_calls_total 3\n");
    scenario_free(&scenario);
}
END_TEST

START_TEST(wrong_requests_and_idle_connections_do_not_disturb_the_port)
{
    struct scenario scenario = scenario_new("--metrics-listen 127.0.0.1:0");
    static char endless[20000];
    memset(endless, 'x', sizeof(endless) - 1);
    for (int i = 0; i < 40; i++)
        dial(&scenario);
    ck_assert(!output_has(http(&scenario, endless), "HTTP"));
    EXPECT_OUTPUT(http(&scenario, "GET /metricsx HTTP/1.0\n\n"), 0, "HTTP/1.1 404");
    EXPECT_OUTPUT(http(&scenario, "POST /metrics HTTP/1.1\r\n\r\n"), 0, "HTTP/1.1 405");
    EXPECT_OUTPUT(http(&scenario, "\n\n"), 0, "HTTP/1.1 405");
    ck_assert(!output_has(http(&scenario, "HEAD /metrics HTTP/1.1\r\n\r\n"), "colld_"));
    EXPECT_OUTPUT(http(&scenario, GET_METRICS), 0, "HTTP/1.1 200");
    EXPECT_OUTPUT(
        shell("colld --socket %s/b --metrics-listen %s", scenario.cluster->folder, scenario.port),
        1, "cannot serve metrics on 127.0.0.1:");
    scenario_free(&scenario);
}
END_TEST

START_TEST(promtool_accepts_the_metrics)
{
    struct scenario scenario = scenario_new("");
    const char *folder = scenario.cluster->folder;
    EXPECT_OUTPUT(shell("collctl --socket %s metrics >%s/m && grep -q colld_group_ %s/m && "
                        "promtool check metrics <%s/m",
                        scenario.daemon->socket, folder, folder, folder),
                  0, "");
    scenario_free(&scenario);
}
END_TEST

/* Each call has 1024 bytes, and the last one carries the word to stop. */
static void reduce_until_told(struct rank *rank)
{
    atomic_int *stop = rank->argument;
    int values[256] = {0};
    while (!values[0]) {
        values[0] = *stop;
        EXPECT_OK(colld_all_reduce(rank->group, values, values, 256, COLLD_I32, COLLD_MAX, NULL));
        usleep(1000);
    }
}

/* Returns whether the busy group came first, which it must once it has made a call. */
static bool check_top(const struct scenario *scenario)
{
    struct output top = shell("collctl --socket %s top --interval=100ms --count 1 --json",
                              scenario->daemon->socket);
    json_t *update = json_loads(top.text, 0, NULL);
    json_t *groups = json_object_get(update, "groups");
    ck_assert_msg(groups, "%s", top.text);
    json_t *busy = json_array_get(groups, 0);
    double calls = json_real_value(json_object_get(busy, "calls_per_second"));
    if (calls > 0) {
        json_t *waiting = json_object_get(busy, "waiting");
        ck_assert_str_eq(json_string_value(json_object_get(busy, "name")), "busy");
        ck_assert_double_eq_tol(json_real_value(json_object_get(busy, "bytes_per_second")) / calls,
                                1024, 1);
        ck_assert(json_real_value(waiting) >= 0 && json_real_value(waiting) <= 1);
        ck_assert(json_is_null(json_object_get(json_array_get(groups, 1), "waiting")));
    }
    json_decref(update);
    free(top.text);
    return calls > 0;
}

START_TEST(top_shows_rates_and_puts_the_busiest_group_first)
{
    struct scenario scenario = scenario_new("");
    atomic_int *stop = shared_memory(sizeof(*stop));
    struct test_job job =
        job_start(scenario.cluster,
                  (struct job_spec){
                      .layout = "00", .name = "busy", .run = reduce_until_told, .argument = stop});
    AWAIT(check_top(&scenario));
    *stop = 1;
    job_wait(&job);
    scenario_free(&scenario);
}
END_TEST

SUITE(metrics)
{
    tcase_add_test(tests, metrics_count_what_was_done_and_names_stay_text);
    tcase_add_loop_test(tests, the_port_names_no_user_or_group_unless_asked_to, 0, 2);
    tcase_add_test(tests, wrong_requests_and_idle_connections_do_not_disturb_the_port);
    tcase_add_test(tests, top_shows_rates_and_puts_the_busiest_group_first);
    if (output_has(shell("command -v promtool"), "/"))
        tcase_add_test(tests, promtool_accepts_the_metrics);
    else
        suite_skip("promtool_accepts_the_metrics",
                   "promtool is missing; `make promtool` fetches it");
}
