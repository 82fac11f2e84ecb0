/* collctl's views of other hosts, and `top` on a terminal. */
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

/* Asks daemon 0 about the daemons that `hosts` has the digits of. */
static struct output ask_about(const struct cluster *cluster, const char *hosts, const char *words)
{
    struct text list = {0};
    for (; *hosts; hosts++)
        text_add(&list, "%s,", cluster->daemons[*hosts - '0'].address);
    return shell("collctl --socket %s %s --hosts %s", cluster->daemons[0].socket, words,
                 list.chars);
}

static size_t count_in(struct output output, const char *part)
{
    size_t count = 0;
    for (const char *at = output.text; (at = strstr(at, part)); at++)
        count++;
    free(output.text);
    return count;
}

static void expect_json(struct output output, const char *list, const char *field,
                        const char *wanted)
{
    json_t *reply = json_loads(output.text, 0, NULL);
    json_t *all = json_object_get(reply, list);
    ck_assert_msg(json_array_size(all) == 1, "%s", output.text);
    char *got =
        json_dumps(json_object_get(json_array_get(all, 0), field), JSON_COMPACT | JSON_ENCODE_ANY);
    ck_assert_pstr_eq(got, wanted);
    free(got);
    json_decref(reply);
    free(output.text);
}

static void wait_for_the_last_rank(struct rank *rank)
{
    EXPECT_OK(colld_barrier(rank->group, NULL));
    arrive(rank);
    if (rank->rank == rank->size - 1)
        await_phase(rank, 1);
    EXPECT_OK(colld_barrier(rank->group, NULL));
}

START_TEST(a_host_with_no_rank_sees_a_group_once_and_says_why_it_waits)
{
    struct cluster *cluster = cluster_new(4, "--stall-warning 100ms");
    struct job_spec spec = {.layout = "2121", .name = "train", .run = wait_for_the_last_rank};
    struct scenario scenario = scenario_start_on(cluster, spec, 0);
    await_arrivals(&scenario, 4);
    AWAIT(output_has(ask_about(cluster, "0123", "why"), "rank 3 is missing"));
    expect_json(ask_about(cluster, "01231", "why train --json"), "verdicts", "culprits", "[3]");
    expect_json(ask_about(cluster, "2", "why --json"), "verdicts", "culprits", "[3]");
    expect_json(ask_about(cluster, "01231", "groups --json"), "groups", "local_ranks", "[0,1,2,3]");
    expect_json(ask_about(cluster, "01231", "groups --json"), "groups", "calls", "4");
    expect_json(ask_about(cluster, "13", "groups --json"), "groups", "local_ranks", "[1,3]");
    EXPECT_OUTPUT(ask_about(cluster, "12", "groups"), 0, " 0-3 ");
    EXPECT_OUTPUT(ask_about(cluster, "12", "top --interval 10ms"), 0, "train");
    EXPECT_OUTPUT(ask_about(cluster, "03", "why train"), 1, "those hosts have no group \"train\"");

    cluster_end_daemon(cluster, 3, SIGTERM);
    EXPECT_OUTPUT(ask_about(cluster, "13", "groups"), 1, "train");
    EXPECT_OUTPUT(ask_about(cluster, "13", "why"), 1, "is left out: Connection refused");
    EXPECT_OUTPUT(ask_about(cluster, "13", "top --interval 10ms"), 0, "no answer from 1 host: 127");
    set_phase(&scenario, 1);
    scenario_end(&scenario);
}
END_TEST

START_TEST(status_has_a_line_for_each_host_of_a_list)
{
    struct cluster *cluster = cluster_new(3, "");
    const char *socket = cluster->daemons[0].socket;
    const char *ports[] = {strchr(cluster->daemons[1].address, ':') + 1,
                           strchr(cluster->daemons[2].address, ':') + 1};
    struct text pid;
    text_set(&pid, "\"pid\": %d", cluster->daemons[2].pid);
    EXPECT_OUTPUT(ask_about(cluster, "2", "status --json"), 0, pid.chars);
    ck_assert_uint_eq(count_in(shell("collctl --socket %s status -H '127.0.0.1:[%s,%s-%s]'", socket,
                                     ports[0], ports[1], ports[1]),
                               "  up\n"),
                      2);
    /* More than are asked at once. */
    ck_assert_uint_eq(
        count_in(shell("cd %s && (echo '# all'; yes 127.0.0.1:%s | head -100) >hosts && "
                       "collctl --socket %s status --hosts @hosts",
                       cluster->folder, ports[0], socket),
                 "  up\n"),
        100);
    cluster_end_daemon(cluster, 1, SIGTERM);
    EXPECT_OUTPUT(ask_about(cluster, "12", "status"), 1, "no answer: Connection refused");
    EXPECT_OUTPUT(ask_about(cluster, "12", "status"), 1, "  up\n");

    int portless = hosts_add(cluster, "--listen ''");
    EXPECT_OUTPUT(shell("collctl --socket %s status -H %s", cluster->daemons[portless].socket,
                        cluster->daemons[2].address),
                  1, "no network port");
    cluster_free(cluster);
}
END_TEST

START_TEST(a_bad_list_of_hosts_is_named)
{
    static const char *const mistakes[][2] = {
        {"a[1-", "bad range"},
        {"a[]", "bad range"},
        {"a[3-1]", "bad range"},
        {"a[1,]", "bad range"},
        {"a[1x]", "bad range"},
        {"a[08-10]/", "\"a08/\" is not"},
        {"a:0", "host[:port]"},
        {"[::1", "host[:port]"},
        {",", "names no host"},
        {"a[1-99][1-99]", "at most 4096"},
        {"@/dev/null/hosts", "cannot read"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        EXPECT_OUTPUT(shell("collctl --socket /dev/null/s status --hosts '%s'", mistakes[i][0]), 2,
                      mistakes[i][1]);
}
END_TEST

static void join_as_one_of_four(struct rank *rank)
{
    colld_join(rank->client, rank->name, rank->rank, 4, &rank->options, &rank->group);
    wait_to_be_killed();
}

START_TEST(a_group_stuck_in_forming_has_an_age_a_metric_and_one_warning)
{
    struct cluster *cluster = cluster_new(3, "--stall-warning 100ms");
    struct test_job job = job_start(cluster, (struct job_spec){.layout = "112",
                                                               .name = "train",
                                                               .unjoined = true,
                                                               .run = join_as_one_of_four});
    AWAIT(output_has(ask_about(cluster, "12", "why"), "3 of 4 ranks"));
    expect_json(ask_about(cluster, "012", "why --json"), "verdicts", "culprits", "[3]");
    expect_json(ask_about(cluster, "012", "groups --json"), "groups", "local_ranks", "[0,1,2]");
    for (int daemon = 0; daemon < 3; daemon++) {
        const char *socket = cluster->daemons[daemon].socket;
        AWAIT(
            output_has(shell("collctl --socket %s metrics | "
                             "awk '/^colld_oldest_forming_seconds/ && $2 > 0.5 { print \"old\" }'",
                             socket),
                       "old"));
        EXPECT_OUTPUT(
            shell("collctl --socket %s groups --json | grep -c '\"age_ms\": [0-9][0-9][0-9]'",
                  socket),
            0, "1");
        AWAIT(count_in_log(cluster, daemon, "stalled: group \"train\": still forming after "));
        ck_assert_int_eq(count_in_log(cluster, daemon, "stalled: "), 1);
    }
    for (int rank = 0; rank < job.size; rank++)
        job_kill(&job, rank);
    cluster_free(cluster);
}
END_TEST

#define LONG_NAME "a-stuck-job-with-a-name-that-is-too-long-for-the-screen/éééé/7"
#define ROWS 5
#define COLUMNS 80

static pid_t start_top(const struct cluster *cluster, int *terminal)
{
    *terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    ck_assert(*terminal >= 0 && unlockpt(*terminal) == 0 &&
              ioctl(*terminal, TIOCSWINSZ, &(struct winsize){ROWS, COLUMNS}) == 0);
    pid_t top = fork_bound();
    if (top)
        return top;
    EXPECT(setsid() > 0);
    int side = open(ptsname(*terminal), O_RDWR);
    EXPECT(dup2(side, STDIN_FILENO) >= 0 && dup2(side, STDOUT_FILENO) >= 0);
    execl(build_path("bin/collctl").chars, "collctl", "--socket", cluster->daemons[0].socket, "top",
          "--interval", "50ms", (char *)NULL);
    _exit(127);
}

/* Up to the clearing of the screen for the next. */
static struct text read_drawing(int terminal)
{
    struct text drawing = {0};
    while (!strstr(drawing.chars, "\033[H\033[J"))
        ck_assert(drawing.length + 1 < TEXT_MAX &&
                  read(terminal, drawing.chars + drawing.length++, 1) == 1);
    *strchr(drawing.chars, '\033') = '\0';
    return drawing;
}

static bool echoes(int terminal)
{
    struct termios modes;
    ck_assert(tcgetattr(terminal, &modes) == 0);
    return modes.c_lflag & ECHO;
}

START_TEST(top_fits_the_terminal_with_stalled_groups_first_and_quits)
{
    struct cluster *cluster = cluster_new(1, "");
    struct job_spec spec = {.layout = "00", .name = LONG_NAME, .run = wait_for_the_last_rank};
    struct scenario stuck = scenario_start_on(cluster, spec, 0);
    struct scenario busy[] = {bystander_start(cluster, "0"), bystander_start(cluster, "0")};
    int terminal;
    pid_t top = start_top(cluster, &terminal);
    struct text drawing;
    AWAIT(strstr((drawing = read_drawing(terminal)).chars, "stalled"));
    char *rest = drawing.chars;
    for (int row = 0; row < ROWS - 1; row++) {
        static const char *const parts[] = {"OLDEST\r", "é/7  ", "working", "and 1 more"};
        const char *line = strsep(&rest, "\n");
        ck_assert_msg(line && strstr(line, parts[row]) && strlen(line) - 1 <= COLUMNS, "%s", line);
    }
    ck_assert_pstr_eq(rest, "");
    ck_assert(!echoes(terminal));
    ck_assert_int_eq(write(terminal, "q", 1), 1);
    ck_assert_int_eq(wait_for_exit(top), 0);
    ck_assert(echoes(terminal));
    close(terminal);

    top = start_top(cluster, &terminal);
    read_drawing(terminal);
    ck_assert_int_eq(write(terminal, "\003", 1), 1);
    ck_assert_int_eq(wait_for_exit(top), 128 + SIGINT);
    ck_assert(echoes(terminal));
    close(terminal);
    bystander_stop(&busy[0]);
    bystander_stop(&busy[1]);
    set_phase(&stuck, 1);
    scenario_end(&stuck);
}
END_TEST

SUITE(host_lists)
{
    tcase_add_test(tests, a_host_with_no_rank_sees_a_group_once_and_says_why_it_waits);
    tcase_add_test(tests, status_has_a_line_for_each_host_of_a_list);
    tcase_add_test(tests, a_bad_list_of_hosts_is_named);
    tcase_add_test(tests, a_group_stuck_in_forming_has_an_age_a_metric_and_one_warning);
    tcase_add_test(tests, top_fits_the_terminal_with_stalled_groups_first_and_quits);
}
