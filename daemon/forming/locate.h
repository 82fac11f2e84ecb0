/* A daemon that listens on a wildcard cannot know which of its addresses a group should use, and
 * leaves the wildcard in its data address. The coordinator can: it is the one that the claim came
 * from. For daemons on the coordinator's own host, it is the one that other hosts' claims came to.
 */
#pragma once

#include "daemon/forming/formation.h"

/* Both rewrite the hosts in the messages. */
/* When a call arrives that names its caller. */
void locate_caller(const struct rpc_route *route, PeerHost *host);
/* When every rank has a claim. */
void locate_neighbours(struct claim *const *claims, uint32_t size);
