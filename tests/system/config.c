#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

struct sample {
    const char *data;
    size_t bytes;
    const char *expected;
};

#define SAMPLE(data, expected)                                                                     \
    {                                                                                              \
        data, sizeof(data) - 1, expected                                                           \
    }
#define FIFTY "##################################################"

static const struct sample accepted[] = {
    SAMPLE("", "peer_timeout = 5s\n"),
    SAMPLE("\xef\xbb\xbfpeer_timeout = 7s\r\n", "peer_timeout = 7s\n"),
    SAMPLE("workers = 3\rpeer_timeout = 7s\r", "peer_timeout = 7s\n"),
    SAMPLE("\xff\xfes\0p\0i\0n\0=\0\x31\0s\0\r\0\n\0", "spin = 1s\n"),
    SAMPLE("[colld]\nworkers=3\n\t Peer-Timeout : 7000 ms", "peer_timeout = 7s\n"),
    SAMPLE("peer timeout = \"7 s\" # it's slow here", "peer_timeout = 7s\n"),
    SAMPLE("peer_timeout = '7s'; why\n", "peer_timeout = 7s\n"),
    SAMPLE("peer_timeout = \u201c7\u00a0s\u201d\n", "peer_timeout = 7s\n"),
    SAMPLE(FIFTY FIFTY FIFTY FIFTY FIFTY "\nspin = 0 " FIFTY FIFTY FIFTY FIFTY, "spin = 0\n"),
    SAMPLE("spin = 1ms\nspin = 1000us\n", "spin = 1ms\n"),
    SAMPLE("user_max_memory = 64 MiB", "user_max_memory = 64M\n"),
    SAMPLE("user_max_memory = 1.5gb", "user_max_memory = 1536M\n"),
    SAMPLE("user_max_memory = 25%", "user_max_memory = 25%\n"),
    SAMPLE("user_max_groups = Unlimited", "user_max_groups = unlimited\n"),
    SAMPLE("User-Max-Memory.root = 64 MiB", "\nuser_max_memory.root = 64M\n"),
    SAMPLE("user_max_groups.0: 2\nuser_max_groups.root = 2", "\nuser_max_groups.root = 2\n"),
    SAMPLE("USER_MAX_GROUPS.ROOT = 2", "\nuser_max_groups.root = 2\n"),
    SAMPLE("INSECURE = True", "insecure = yes\n"),
    SAMPLE("listen = [::1]:7000", "listen = [::1]:7000\n"),
    SAMPLE("socket = /tmp/a#b", "socket = \"/tmp/a#b\"\n"),
    SAMPLE("socket = \"/tmp/a #b\"", "socket = \"/tmp/a #b\"\n"),
};

static const struct sample refused[] = {
    SAMPLE("\r\n# x\r\npeer_timout = 5s",
           ":3: there is no setting \"peer_timout\"; the nearest is peer_timeout"),
    SAMPLE("chunk = 1M", "the nearest is chunk_size"),
    SAMPLE("loglevel = info", "the nearest is log_level"),
    SAMPLE("\npeer_timeout = 5\nworkers = 0",
           ":2: peer_timeout cannot be \"5\": it takes a duration"),
    SAMPLE("user_max_memory = 101%", ":1: user_max_memory cannot be"),
    SAMPLE("user_max_clients = 0", ":1: user_max_clients cannot be"),
    SAMPLE("workers = 2\n\nworkers = 3", ":3: line 1 has set workers to 2 already"),
    SAMPLE("user_max_groups.0 = 2\nuser_max_groups.root = 3",
           ":2: line 1 has set user_max_groups.root to 2 already"),
    SAMPLE("user_max_groups.No.One = 2", ":1: this host has no user \"No.One\""),
    SAMPLE("user_max_groups.4294967296 = 2", ":1: this host has no user"),
    SAMPLE("user_max_groups.root = lots", ":1: user_max_groups cannot be \"lots\""),
    SAMPLE("user_max_groups. = 2", ":1: only a quota can name a user"),
    SAMPLE("workers.root = 2", ":1: only a quota can name a user"),
    SAMPLE("workers 2", ":1: expected key = value"),
    SAMPLE("\n[colld\nworkers = 0", ":2: expected key = value, or a [heading]"),
    SAMPLE("socket = \"/tmp/x", ":1: the value of socket does not end with its closing quote"),
    SAMPLE("socket=" FIFTY FIFTY FIFTY FIFTY, "it takes a path of at most 101 bytes"),
    SAMPLE("workers = 2\0workers = 3", "it is not a text file"),
};

static struct output check_sample(const struct sample *sample, const char *flags)
{
    struct text path = file_temporary();
    file_write(path.chars, sample->data, sample->bytes);
    struct output output = shell("colld %s --check --config %s", flags, path.chars);
    ck_assert(output.status == 0 || strstr(output.text, path.chars));
    unlink(path.chars);
    return output;
}

START_TEST(files_are_read_as_people_save_them)
{
    struct output output = check_sample(&accepted[_i], "");
    struct sample printed = {output.text, strlen(output.text), NULL};
    EXPECT_OUTPUT(check_sample(&printed, ""), 0, output.text);
    EXPECT_OUTPUT(output, 0, accepted[_i].expected);
}
END_TEST

START_TEST(a_mistake_is_named_with_its_file_and_line)
{
    EXPECT_OUTPUT(check_sample(&refused[_i], ""), 2, refused[_i].expected);
}
END_TEST

START_TEST(flags_override_the_file_wherever_they_stand)
{
    const struct sample file = SAMPLE("workers = 3\nchannels = 5", NULL);
    EXPECT_OUTPUT(check_sample(&file, "--workers=7"), 0, "workers = 7\n");
    EXPECT_OUTPUT(check_sample(&file, "--workers 7 --insecure"), 0, "channels = 5\n");
}
END_TEST

START_TEST(the_files_in_conf_d_override_in_the_order_of_their_names)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text check;
    text_set(&check, "colld --check --config %s/colld.conf", cluster->folder);
    EXPECT_OUTPUT(
        shell("cd %s && printf 'workers=3\\nchannels=3\\nspin=0' >colld.conf && "
              "mkdir conf.d && cd conf.d && printf 'workers=4\\nchannels=4' >10-a.conf && "
              "echo workers=5 >9.conf && echo junk | tee .a.conf z.conf~ z.conf.dpkg-old",
              cluster->folder),
        0, "");
    EXPECT_OUTPUT(shell("%s | grep -E '^(workers|spin|channels) '", check.chars), 0,
                  "workers = 5\nspin = 0\nchannels = 4\n");
    EXPECT_OUTPUT(shell("%s --workers 6", check.chars), 0, "workers = 6\n");
    EXPECT_OUTPUT(shell("cd %s && colld --check --config colld.conf", cluster->folder), 0,
                  "workers = 5\n");
    EXPECT_OUTPUT(shell("echo spin=1h >%s/conf.d/b.conf && %s", cluster->folder, check.chars), 2,
                  "/conf.d/b.conf:1: spin cannot be");
    if (geteuid() == 0)
        EXPECT_OUTPUT(shell("chown 61001 %s/conf.d && %s", cluster->folder, check.chars), 0,
                      "conf.d is not read, because it belongs to uid 61001");
    cluster_free(cluster);
}
END_TEST

START_TEST(a_real_start_exits_with_2_for_a_mistake_and_1_for_what_may_pass)
{
    static const struct {
        const char *flags, *words;
        int status;
    } starts[] = {
        {"--workers 0", "workers cannot be", 2},
        {"--socket /dev/null", "is not a socket", 2},
        {"--socket gone/too/s", "socket needs the folder gone", 2},
        {"--state-dir gone", "state_dir needs the folder gone", 2},
        {"--affinity 1023", "affinity names a CPU", 2},
        {"--listen 192.0.2.1", "would trust anyone", 2},
        {"--listen 192.0.2.1 --insecure", "192.0.2.1", 1},
    };
    struct cluster *cluster = cluster_new(0, "");
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        EXPECT_OUTPUT(shell("cd %s && colld --socket s %s", cluster->folder, starts[i].flags),
                      starts[i].status, starts[i].words);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_flag_is_spelled_like_its_key)
{
    EXPECT_OUTPUT(shell("colld --Peer_Timeout=7s --check"), 0, "peer_timeout = 7s\n");
    EXPECT_OUTPUT(shell("colld --encrypt-data off --check"), 0, "encrypt_data = no\n");
    EXPECT_OUTPUT(shell("colld --insecure --check"), 0, "insecure = yes\n");
    EXPECT_OUTPUT(shell("colld --ring-offsets -1,2 --check"), 0, "ring_offsets = -1,2\n");
    EXPECT_OUTPUT(shell("colld --socket=/A-b --check"), 0, "socket = /A-b\n");
    EXPECT_OUTPUT(shell("colld --bogus --workers --help"), 0, "Usage: colld");
}
END_TEST

START_TEST(bad_flags_are_refused)
{
    EXPECT_OUTPUT(shell("colld --check --worker 2"), 2, "the nearest is workers");
    EXPECT_OUTPUT(shell("colld --check --workers"), 2, "--workers needs a value");
    EXPECT_OUTPUT(shell("colld --check --config"), 2, "--config needs a value");
    EXPECT_OUTPUT(shell("colld --check --config a --config b"), 2, "--config takes one file");
    EXPECT_OUTPUT(shell("colld --socket --check"), 2, "--socket needs a value");
    EXPECT_OUTPUT(shell("colld --check stray"), 2, "unexpected argument \"stray\"");
    EXPECT_OUTPUT(shell("colld --check --config /nonexistent"), 2, "cannot read /nonexistent");
    EXPECT_OUTPUT(shell("colld --check --config /"), 2, "cannot read /: Is a directory");
}
END_TEST

START_TEST(the_annotated_defaults_are_the_defaults)
{
    struct output defaults = shell("colld --check");
    EXPECT_OUTPUT(shell("colld --defaults | sed 's/^#\\([a-z]\\)/\\1/' | "
                        "colld --check --config /dev/stdin"),
                  0, defaults.text);
    EXPECT_OUTPUT(defaults, 0, "log_level = info\n");
}
END_TEST

SUITE(config)
{
    tcase_add_loop_test(tests, files_are_read_as_people_save_them, 0, COUNT_OF(accepted));
    tcase_add_loop_test(tests, a_mistake_is_named_with_its_file_and_line, 0, COUNT_OF(refused));
    tcase_add_test(tests, flags_override_the_file_wherever_they_stand);
    tcase_add_test(tests, the_files_in_conf_d_override_in_the_order_of_their_names);
    tcase_add_test(tests, a_real_start_exits_with_2_for_a_mistake_and_1_for_what_may_pass);
    tcase_add_test(tests, a_flag_is_spelled_like_its_key);
    tcase_add_test(tests, bad_flags_are_refused);
    tcase_add_test(tests, the_annotated_defaults_are_the_defaults);
}
