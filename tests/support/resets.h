/* Resets the TCP connections of a test's own daemons, as a firewall that lost its state would. */
#pragma once

#include "tests/support/cluster.h"

/* Resets the daemon's `nth` connection, counting round. Returns whether it had one. */
bool reset_connection(const struct test_daemon *daemon, uint32_t nth);
/* The sum of colld_link_resumes_total over the cluster. Both ends of a link count. */
long cluster_resumes(const struct cluster *cluster);
