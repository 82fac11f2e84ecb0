/* How daemons find each other. Most tests build a network of their own out of namespaces: host N
 * has 10.9.0.N and fd09::N on a shared switch, and 10.8.N.1 on a card that leads nowhere. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tests/support/hosts.h"
#include "tests/support/suite.h"

static int switch_room;

static struct cluster *network_new(void)
{
    ck_assert_int_eq(unshare(CLONE_NEWNET), 0);
    switch_room = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    hosts_expect_command(0, "", "ip link add switch up type bridge");
    return cluster_new(0, "");
}

/* As on Debian, the host's own name is 127.0.1.1. No name server is asked. */
static void give_names(const struct cluster *cluster, int number)
{
    struct text name;
    struct text file;
    text_set(&name, "node%d", number);
    ck_assert_int_eq(unshare(CLONE_NEWNS | CLONE_NEWUTS), 0);
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(sethostname(name.chars, name.length), 0);
    hosts_expect_command(0, "",
                         "cd %s && echo 'hosts: files' >nsswitch && printf '127.0.1.1 %s\\n%s' >%s",
                         cluster->folder, name.chars,
                         number == 1 ? "" : "fd09::1 node1\\n10.9.0.1 node1\\n", name.chars);
    text_set(&file, "%s/%s", cluster->folder, name.chars);
    ck_assert_int_eq(mount(file.chars, "/etc/hosts", NULL, MS_BIND, NULL), 0);
    text_set(&file, "%s/nsswitch", cluster->folder);
    ck_assert_int_eq(mount(file.chars, "/etc/nsswitch.conf", NULL, MS_BIND, NULL), 0);
}

/* `misleading` puts the default route on the card that leads nowhere. */
static const char *add_host(struct cluster *cluster, bool misleading, const char *flags)
{
    int n = cluster->count + 1;
    ck_assert_int_eq(unshare(CLONE_NEWNET), 0);
    give_names(cluster, n);
    hosts_expect_command(
        0, "",
        "printf '%%s\\n' 'link set lo up' 'link add dead up type veth peer name end' "
        "'link set end up' 'link add live up type veth peer name port%d netns /proc/%d/fd/%d' "
        "'addr add 10.8.%d.1/24 dev dead' 'addr add 10.9.0.%d/24 dev live' "
        "'addr add fd09::%d/64 dev live nodad' 'route add default dev %s' | ip -batch -",
        n, getpid(), switch_room, n, n, n, misleading ? "dead" : "live");
    hosts_add(cluster, "--insecure %s", flags);
    ck_assert_int_eq(setns(switch_room, CLONE_NEWNET), 0);
    hosts_expect_command(0, "", "ip link set port%d master switch up", n);
    return cluster->daemons[n - 1].address;
}

static void run(struct cluster *cluster, const char *layout, const char *coordinator)
{
    struct test_job job = job_start(cluster, (struct job_spec){.layout = layout,
                                                               .options.coordinator = coordinator,
                                                               .run = hosts_all_reduce});
    job_wait(&job);
}

static void expect_failure(struct cluster *cluster, const char *layout, const char *coordinator,
                           struct failure failure)
{
    int timeout_ms = failure.status == COLLD_ERR_TIMEOUT ? 300 : 0;
    struct test_job job = job_start(cluster, (struct job_spec){.layout = layout,
                                                               .options = {coordinator, timeout_ms},
                                                               .unjoined = true,
                                                               .run = hosts_fail,
                                                               .argument = &failure});
    job_wait(&job);
}

static void split_and_reduce(struct rank *rank)
{
    colld_group *part;
    EXPECT_OK(colld_split(rank->group, 0, -rank->rank, NULL, &part));
    rank->group = part;
    rank->rank = colld_rank(part);
    hosts_all_reduce(rank);
}

START_TEST(a_wildcard_uses_the_route_to_the_coordinator)
{
    static const char *const listens[] = {"--listen 0.0.0.0", "--listen [::]"};
    struct cluster *cluster = network_new();
    for (int i = 0; i < 3; i++)
        add_host(cluster, true, listens[_i]);
    ck_assert_str_eq(cluster->daemons[0].address, "10.8.1.1:7470");
    run(cluster, "012", "node1");
    run(cluster, "21", "10.9.0.1");
    struct test_job job = job_start(cluster, (struct job_spec){.layout = "102",
                                                               .options.coordinator = "node1",
                                                               .run = split_and_reduce});
    job_wait(&job);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_wildcard_gives_out_the_address_of_the_default_route)
{
    struct cluster *cluster = network_new();
    ck_assert_str_eq(add_host(cluster, false, "--listen [::]"), "10.9.0.1:7470");
    add_host(cluster, false, "--listen 0.0.0.0:0");
    run(cluster, "01", NULL);
    /* The second host is seen at an IPv6 address, on which it does not listen. */
    run(cluster, "01", "[fd09::1]");
    cluster_free(cluster);
}
END_TEST

START_TEST(one_daemon_may_listen_on_ipv4_and_another_on_ipv6)
{
    struct cluster *cluster = network_new();
    add_host(cluster, true, "--listen 10.9.0.1");
    ck_assert_str_eq(add_host(cluster, true, "--listen [fd09::2]:9000"), "[fd09::2]:9000");
    run(cluster, "01", "node1"); /* which is 127.0.1.1 on that host */
    run(cluster, "01", "[fd09::2]:9000");
    cluster_free(cluster);
}
END_TEST

START_TEST(a_host_without_ipv6_names_the_address_that_it_cannot_reach)
{
    struct cluster *cluster = network_new();
    add_host(cluster, true, "--listen 10.9.0.1");
    add_host(cluster, true, "--listen [::] --advertise fd07::2");
    expect_failure(cluster, "01", NULL,
                   (struct failure){COLLD_ERR_LOST, {"[fd07::2]:7470", "unreachable"}});
    cluster_free(cluster);
}
END_TEST

START_TEST(listening_on_a_name_for_127_0_1_1_is_pointed_out)
{
    struct cluster *cluster = network_new();
    add_host(cluster, true, "--listen 10.9.0.1");
    add_host(cluster, true, "--listen node2");
    ck_assert(hosts_log_has(cluster, 1, "resolves to 127.0.1.1, which other hosts cannot reach"));
    expect_failure(cluster, "01", NULL, (struct failure){COLLD_ERR_LOST, {"127.0.1.1:7470"}});
    cluster_free(cluster);
}
END_TEST

START_TEST(a_name_that_fails_says_what_was_tried)
{
    struct cluster *cluster = network_new();
    add_host(cluster, true, "--listen [::]");
    expect_failure(cluster, "0", "node1:9",
                   (struct failure){COLLD_ERR_TIMEOUT, {"node1:9", "refused (tried 127.0.1.1)"}});
    expect_failure(cluster, "0", "node7",
                   (struct failure){COLLD_ERR_TIMEOUT, {"cannot resolve \"node7\""}});
    cluster_free(cluster);
}
END_TEST

START_TEST(advertise_keeps_the_ports_unless_it_has_one)
{
    struct cluster *cluster = network_new();
    ck_assert_str_eq(add_host(cluster, true, "--listen [::]:9000 --advertise 10.9.0.1"),
                     "10.9.0.1:9000");
    ck_assert_str_eq(add_host(cluster, true, "--listen [::]:9000 --advertise [fd09::2]:9000"),
                     "[fd09::2]:9000");
    ck_assert_str_eq(add_host(cluster, true, "--listen [::]:9000 --advertise 10.9.0.3:9100"),
                     "10.9.0.3:9100");
    run(cluster, "01", NULL);
    expect_failure(cluster, "02", NULL,
                   (struct failure){COLLD_ERR_LOST, {"10.9.0.3:9100", "refused"}});
    cluster_free(cluster);
}
END_TEST

START_TEST(an_address_that_leads_to_the_wrong_daemon_is_named)
{
    struct cluster *cluster = cluster_new(2, "");
    const char *wrong = cluster->daemons[1].address;
    hosts_add(cluster, "--advertise %s", wrong);
    expect_failure(cluster, "02", NULL,
                   (struct failure){COLLD_ERR_LOST, {wrong, "leads to another daemon"}});
    cluster_free(cluster);
}
END_TEST

START_TEST(a_port_that_cannot_be_opened_is_named)
{
    struct cluster *cluster = cluster_new(1, "");
    const char *taken = cluster->daemons[0].address;
    hosts_expect_command(1, taken, "colld --socket %s/s --listen %s", cluster->folder, taken);
    hosts_expect_command(
        2, "is a wildcard",
        "colld --socket %s/s --listen 127.0.0.1:0 --advertise ::", cluster->folder);
    hosts_expect_command(2, "must be lower", "colld --socket %s/s --listen 127.0.0.1:65535",
                         cluster->folder);
    cluster_free(cluster);
}
END_TEST

static bool can_build_networks(void)
{
    struct output output =
        shell("unshare --net --mount --uts sh -c 'ip link add switch type bridge && "
              "ip link add one type veth peer two && ip addr add fd09::1/64 dev one && "
              "mount --bind /etc/hosts /etc/nsswitch.conf'");
    free(output.text);
    return output.status == 0;
}

SUITE(addresses)
{
    tcase_add_test(tests, an_address_that_leads_to_the_wrong_daemon_is_named);
    tcase_add_test(tests, a_port_that_cannot_be_opened_is_named);
    if (!can_build_networks()) {
        suite_skip("the tests of several networks", "they need root, iproute2, veth and IPv6");
        return;
    }
    tcase_add_loop_test(tests, a_wildcard_uses_the_route_to_the_coordinator, 0, 2);
    tcase_add_test(tests, a_wildcard_gives_out_the_address_of_the_default_route);
    tcase_add_test(tests, one_daemon_may_listen_on_ipv4_and_another_on_ipv6);
    tcase_add_test(tests, a_host_without_ipv6_names_the_address_that_it_cannot_reach);
    tcase_add_test(tests, listening_on_a_name_for_127_0_1_1_is_pointed_out);
    tcase_add_test(tests, a_name_that_fails_says_what_was_tried);
    tcase_add_test(tests, advertise_keeps_the_ports_unless_it_has_one);
}
