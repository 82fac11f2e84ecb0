/* A cluster whose daemons each have a network namespace, so that one can be cut off. The calling
 * process moves to a namespace of its own, which holds the switch. Nothing can leave them. */
#pragma once

#include "tests/support/cluster.h"

#define NETNS_MAX 8

enum packet_filter { FILTER_NONE, FILTER_DROP, FILTER_RESET };

struct netns_cluster {
    struct cluster *cluster;
    struct text flags;
    int switch_namespace, namespaces[NETNS_MAX];
    enum packet_filter filter[NETNS_MAX];
};

/* NULL, or why namespaces and nftables cannot be used here. */
const char *netns_unavailable(void);
struct netns_cluster *netns_new(int daemons, const char *flags);
/* The caller frees the cluster. */
void netns_free(struct netns_cluster *netns);
/* On the same address and port as before. */
void netns_restart_daemon(struct netns_cluster *netns, int daemon);
/* Runs a command in a daemon's namespace, and fails unless it succeeds. */
void netns_shell(struct netns_cluster *netns, int daemon, const char *command);
/* What happens to packets to and from a daemon. */
void netns_set_filter(struct netns_cluster *netns, int daemon, enum packet_filter filter);

/* NULL, or why the next cannot be used here. */
const char *name_server_unavailable(void);
/* Moves the caller to a network with only loopback, where "quick" is in /etc/hosts and other names
 * go to the UDP socket that this returns. A lookup waits 30 s for it. */
int name_server_new(const struct cluster *cluster);
