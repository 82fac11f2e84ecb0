/* A cluster whose daemons each have a network namespace, so that one can be cut off. The calling
 * process moves to a namespace of its own, which holds the switch. Nothing can leave them. */
#ifndef TESTS_SUPPORT_NETNS_H
#define TESTS_SUPPORT_NETNS_H

#include "tests/support/cluster.h"

#define ISLANDS_MAX 8

enum weather { WEATHER_CLEAR, WEATHER_SILENT, WEATHER_RESETTING };

struct islands {
    struct cluster *cluster;
    struct text flags;
    int mainland, namespaces[ISLANDS_MAX];
    enum weather weather[ISLANDS_MAX];
};

/* NULL, or why namespaces and nftables cannot be used here. */
const char *islands_obstacle(void);
struct islands *islands_new(int daemons, const char *flags);
/* The caller frees the cluster. */
void islands_free(struct islands *islands);
/* On the same address and port as before. */
void islands_restart_daemon(struct islands *islands, int daemon);
/* What happens to packets to and from a daemon. */
void islands_set_weather(struct islands *islands, int daemon, enum weather weather);

#endif
