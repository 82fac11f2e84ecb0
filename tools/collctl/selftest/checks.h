/* What the ranks of collctl selftest run. Each prints what it measures, and complains if it fails.
 */
#pragma once

#include "tools/collctl/bench.h"

/* release.c: on the bare driver, so these take no bench. */
bool check_release(struct bench *bench, bool quick);
bool check_users(struct bench *bench, bool quick);
/* Why that check cannot run here, or NULL. */
const char *users_obstacle(void);

/* switch.c: likewise. */
bool check_switch(struct bench *bench, bool quick);

/* streams.c */
bool check_parked(struct bench *bench, bool quick);
bool check_client_death(struct bench *bench, bool quick);
bool check_daemon_death(struct bench *bench, bool quick);

/* values.c */
bool check_values(struct bench *bench, bool quick);
bool check_nccl(struct bench *bench, bool quick);
/* Why that check cannot run here, or NULL. */
const char *nccl_obstacle(void);
bool check_speed(struct bench *bench, bool quick);
