/* Clusters whose daemons differ: in their flags, their certificates or their networks. */
#pragma once

#include "tests/support/cluster.h"

/* Starts one more daemon in a cluster, which may have none yet. Returns its index. */
int hosts_add(struct cluster *cluster, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Makes an authority in this subfolder of the cluster's if needed, and returns the flags for a
 * certificate from it. */
struct text hosts_tls_flags(const struct cluster *cluster, const char *authority);
bool hosts_log_has(const struct cluster *cluster, int daemon, const char *part);
/* Runs a shell command, and fails unless it ends with `status` and prints `part`. */
void hosts_expect_command(int status, const char *part, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A rank's function: all-reduces a few and then many elements, and checks each. */
void hosts_all_reduce(struct rank *rank);

/* A job's argument for hosts_fail(). */
struct failure {
    colld_status status;
    const char *words[2]; /* the error has both; the second may be NULL */
};
/* A rank's function, for an unjoined job: the join, or else a barrier, must fail in this way. */
void hosts_fail(struct rank *rank);
