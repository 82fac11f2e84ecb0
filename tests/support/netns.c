#include "tests/support/netns.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TOOLS "PATH=$PATH:/usr/sbin:/sbin; "
#define TABLE                                                                                      \
    "add table inet t; add chain inet t in { type filter hook input priority 0; }; "               \
    "flush table inet t; "
#define RESET "add rule inet t in iifname card tcp flags & rst == 0 reject with tcp reset"

const char *islands_obstacle(void)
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

void islands_restart_daemon(struct islands *islands, int daemon)
{
    struct text flags;
    text_set(&flags, "--insecure --listen 10.9.0.%d:7470 %s", daemon + 1, islands->flags.chars);
    islands->cluster->flags = flags.chars;
    go_to(islands->namespaces[daemon]);
    cluster_restart_daemon(islands->cluster, daemon);
    go_to(islands->mainland);
    islands->cluster->flags = "";
}

static void add_island(struct islands *islands, int index)
{
    struct cluster *cluster = islands->cluster;
    struct test_daemon *daemon = &cluster->daemons[cluster->count++];
    char folder[sizeof(cluster->folder)];
    memcpy(folder, cluster->folder, sizeof(folder));
    snprintf(daemon->socket, sizeof(daemon->socket), "%s/%d.sock", folder, index);
    snprintf(daemon->log, sizeof(daemon->log), "%s/%d.log", folder, index);
    islands->namespaces[index] = namespace_new();
    expect_success(shell(TOOLS "ip link set lo up && ip link add card up type veth peer name "
                               "port%d netns /proc/%d/fd/%d && ip addr add 10.9.0.%d/24 dev card",
                         index, getpid(), islands->mainland, index + 1));
    go_to(islands->mainland);
    expect_success(shell(TOOLS "ip link set port%d master switch up", index));
    islands_restart_daemon(islands, index);
}

struct islands *islands_new(int daemons, const char *flags)
{
    struct islands *islands = calloc(1, sizeof(*islands));
    EXPECT(islands && daemons <= ISLANDS_MAX);
    text_set(&islands->flags, "%s", flags);
    islands->mainland = namespace_new();
    islands->cluster = cluster_new(0, "");
    expect_success(shell(TOOLS "ip link add switch up type bridge"));
    for (int i = 0; i < daemons; i++)
        add_island(islands, i);
    return islands;
}

void islands_free(struct islands *islands)
{
    for (int i = 0; i < ISLANDS_MAX && islands->namespaces[i]; i++)
        close(islands->namespaces[i]);
    close(islands->mainland);
    free(islands);
}

void islands_set_weather(struct islands *islands, int daemon, enum weather weather)
{
    enum weather before = islands->weather[daemon];
    islands->weather[daemon] = weather;
    /* A port that is off the switch stays up, so neither end is told that its packets are lost. */
    if (weather == WEATHER_SILENT || before == WEATHER_SILENT)
        expect_success(shell(TOOLS "ip link set port%d %s", daemon,
                             weather == WEATHER_SILENT ? "nomaster" : "master switch"));
    if (weather != WEATHER_RESETTING && before != WEATHER_RESETTING)
        return;
    go_to(islands->namespaces[daemon]);
    expect_success(shell(TOOLS "nft '" TABLE "%s'", weather == WEATHER_RESETTING ? RESET : ""));
    go_to(islands->mainland);
}
