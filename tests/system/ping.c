/* collctl ping, between real daemons. */
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>

#include "tests/support/hosts.h"
#include "tests/support/netns.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

static struct output ping(const struct cluster *cluster, int from, int to, const char *flags)
{
    return shell("collctl --socket %s ping %s %s", cluster->daemons[from].socket,
                 cluster->daemons[to].address, flags);
}

START_TEST(a_ping_passes_every_check_and_moves_data_both_ways)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text tls = _i ? hosts_tls_flags(cluster, "ours") : (struct text){0};
    hosts_add(cluster, "%s --workers 1", tls.chars);
    hosts_add(cluster, "%s --workers 2", tls.chars);
    struct scenario job = bystander_start(cluster, "01");
    struct output output = ping(cluster, 0, 1, "--json");
    json_t *reply = json_loads(output.text, 0, NULL);
    ck_assert_msg(json_array_size(json_object_get(reply, "checks")) == 6, "%s", output.text);
    ck_assert_int_gt(json_integer_value(json_object_get(reply, "round_trip_ns")), 0);
    ck_assert_int_gt(json_integer_value(json_object_get(reply, "sent_bytes_per_second")), 0);
    ck_assert_int_gt(json_integer_value(json_object_get(reply, "received_bytes_per_second")), 0);
    json_decref(reply);
    EXPECT_OUTPUT(output, 0, _i ? "accepts the other's certificate" : "neither daemon uses it");
    bystander_stop(&job);
    EXPECT_OUTPUT(ping(cluster, 1, 1, ""), 0, "data port     ok");
    ck_assert(!hosts_log_has(cluster, 1, "dropped a connection"));
    cluster_free(cluster);
}
END_TEST

START_TEST(a_ping_names_what_stands_in_the_way)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text ours = hosts_tls_flags(cluster, "ours");
    int asker = hosts_add(cluster, "%s", ours.chars);
    int foreign = hosts_add(cluster, "%s", hosts_tls_flags(cluster, "theirs").chars);
    int plain = hosts_add(cluster, "%s --encrypt-data=no", ours.chars);
    EXPECT_OUTPUT(ping(cluster, asker, foreign, ""), 1, "certificate");
    EXPECT_OUTPUT(ping(cluster, asker, plain, ""), 1,
                  "settings      FAILED  encrypt_data is yes here and no there");
    cluster_end_daemon(cluster, plain, SIGTERM);
    EXPECT_OUTPUT(ping(cluster, asker, plain, ""), 1, "control port  FAILED");
    cluster_free(cluster);
    EXPECT_OUTPUT(shell("collctl --socket /dev/null/s ping"), 2, "takes one host");
    EXPECT_OUTPUT(shell("collctl --socket /dev/null/s ping a:b"), 2, "host[:port]");
}
END_TEST

START_TEST(a_ping_finds_a_daemon_on_a_wildcard_and_a_firewall_at_its_data_port)
{
    struct netns_cluster *netns = netns_new(2, "--listen 0.0.0.0");
    EXPECT_OUTPUT(ping(netns->cluster, 0, 1, ""), 0, "ok      10.9.0.2:7471: a round trip takes");
    netns_shell(
        netns, 1,
        "nft 'add table inet t; add chain inet t in { type filter hook input priority 0; }; "
        "add rule inet t in tcp dport 7471 reject with tcp reset'");
    EXPECT_OUTPUT(ping(netns->cluster, 0, 1, ""), 1, "FAILED  10.9.0.2:7471: Connection refused");
    cluster_free(netns->cluster);
    netns_free(netns);
}
END_TEST

SUITE(ping)
{
    tcase_add_loop_test(tests, a_ping_passes_every_check_and_moves_data_both_ways, 0, 2);
    tcase_add_test(tests, a_ping_names_what_stands_in_the_way);
    const char *obstacle = netns_unavailable();
    if (obstacle)
        suite_skip("a_ping_finds_a_daemon_on_a_wildcard_and_a_firewall_at_its_data_port", obstacle);
    else
        tcase_add_test(tests, a_ping_finds_a_daemon_on_a_wildcard_and_a_firewall_at_its_data_port);
}
