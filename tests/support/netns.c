#include "tests/support/netns.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "daemon/base/address.h"

#define TOOLS "PATH=$PATH:/usr/sbin:/sbin; "
#define TABLE                                                                                      \
    "add table inet t; add chain inet t in { type filter hook input priority 0; }; "               \
    "flush table inet t; "
#define RESET "add rule inet t in iifname card tcp flags & rst == 0 reject with tcp reset"

const char *netns_unavailable(void)
{
    struct output output = shell(TOOLS "unshare --net sh -c \"ip link add switch type bridge && "
                                       "ip link add one type veth peer name two && "
                                       "nft '" TABLE RESET "'\"");
    free(output.text);
    return output.status ? "it needs ip, nft and the right to make network namespaces" : NULL;
}

static void expect_success(struct output output)
{
    EXPECT_MSG(output.status == 0, "cannot set the network up: %s", output.text);
    free(output.text);
}

static int namespace_new(void)
{
    EXPECT(unshare(CLONE_NEWNET) == 0);
    int namespace = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    EXPECT(namespace >= 0);
    return namespace;
}

static void go_to(int namespace)
{
    EXPECT(setns(namespace, CLONE_NEWNET) == 0);
}

void netns_restart_daemon(struct netns_cluster *netns, int daemon)
{
    struct text flags;
    text_set(&flags, "--insecure --listen 10.9.0.%d:7470 %s", daemon + 1, netns->flags.chars);
    netns->cluster->flags = flags.chars;
    go_to(netns->namespaces[daemon]);
    cluster_restart_daemon(netns->cluster, daemon);
    go_to(netns->switch_namespace);
    netns->cluster->flags = "";
}

static void add_namespace(struct netns_cluster *netns, int index)
{
    struct cluster *cluster = netns->cluster;
    struct test_daemon *daemon = &cluster->daemons[cluster->count++];
    char folder[sizeof(cluster->folder)];
    memcpy(folder, cluster->folder, sizeof(folder));
    snprintf(daemon->socket, sizeof(daemon->socket), "%s/%d.sock", folder, index);
    snprintf(daemon->log, sizeof(daemon->log), "%s/%d.log", folder, index);
    netns->namespaces[index] = namespace_new();
    expect_success(shell(TOOLS "ip link set lo up && ip link add card up type veth peer name "
                               "port%d netns /proc/%d/fd/%d && ip addr add 10.9.0.%d/24 dev card",
                         index, getpid(), netns->switch_namespace, index + 1));
    go_to(netns->switch_namespace);
    expect_success(shell(TOOLS "ip link set port%d master switch up", index));
    netns_restart_daemon(netns, index);
}

struct netns_cluster *netns_new(int daemons, const char *flags)
{
    struct netns_cluster *netns = calloc(1, sizeof(*netns));
    EXPECT(netns && daemons <= NETNS_MAX);
    text_set(&netns->flags, "%s", flags);
    netns->switch_namespace = namespace_new();
    netns->cluster = cluster_new(0, "");
    expect_success(shell(TOOLS "ip link add switch up type bridge"));
    for (int i = 0; i < daemons; i++)
        add_namespace(netns, i);
    return netns;
}

void netns_free(struct netns_cluster *netns)
{
    for (int i = 0; i < NETNS_MAX && netns->namespaces[i]; i++)
        close(netns->namespaces[i]);
    close(netns->switch_namespace);
    free(netns);
}

void netns_shell(struct netns_cluster *netns, int daemon, const char *command)
{
    go_to(netns->namespaces[daemon]);
    expect_success(shell(TOOLS "%s", command));
    go_to(netns->switch_namespace);
}

void netns_set_filter(struct netns_cluster *netns, int daemon, enum packet_filter filter)
{
    enum packet_filter before = netns->filter[daemon];
    netns->filter[daemon] = filter;
    /* A port that is off the switch stays up, so neither end is told that its packets are lost. */
    if (filter == FILTER_DROP || before == FILTER_DROP)
        expect_success(shell(TOOLS "ip link set port%d %s", daemon,
                             filter == FILTER_DROP ? "nomaster" : "master switch"));
    if (filter != FILTER_RESET && before != FILTER_RESET)
        return;
    go_to(netns->namespaces[daemon]);
    expect_success(shell(TOOLS "nft '" TABLE "%s'", filter == FILTER_RESET ? RESET : ""));
    go_to(netns->switch_namespace);
}

const char *name_server_unavailable(void)
{
    struct output output = shell(TOOLS "unshare --mount --net sh -c 'ip link set lo up && "
                                       "mount --bind /etc/hosts /etc/resolv.conf'");
    free(output.text);
    return output.status ? "it needs ip and the right to make namespaces" : NULL;
}

int name_server_new(const struct cluster *cluster)
{
    EXPECT(unshare(CLONE_NEWNS | CLONE_NEWNET) == 0);
    EXPECT(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    expect_success(shell(
        TOOLS "cd %s && ip link set lo up && echo 'hosts: files dns' >nsswitch.conf && "
              "echo '127.0.0.1 quick' >hosts && "
              "printf 'nameserver 127.0.0.1\\noptions timeout:30 attempts:1\\n' >resolv.conf && "
              "for f in nsswitch.conf hosts resolv.conf; do mount --bind $f /etc/$f || exit; done",
        cluster->folder));
    struct address address;
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    EXPECT(address_parse(&address, "127.0.0.1:53") && bind(fd, &address.any, address.length) == 0);
    return fd;
}
