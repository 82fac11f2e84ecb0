/* The roll call: one daemon asks another which ranks of a group it still has. A split or a shrink
 * needs it because a broken group's own links carry no more news. The answer is held back until
 * something changes, so news is prompt and a long wait costs one message per heartbeat. */
#ifndef FORMING_PRESENCE_H
#define FORMING_PRESENCE_H

#include "daemon/context/context.h"
#include "daemon/forming/peer_api.h"

struct roll_watch;

/* `reply` is NULL, with the reason, if the daemon is dead, silent or another one. That is the last
 * report. The callback may stop the watch. */
typedef void roll_heard(void *user, uint32_t host, const PeerRollReply *reply, const char *error);

struct roll_watch *roll_watch_start(struct service *service, const struct roster *roster,
                                    uint32_t host, roll_heard *heard, void *user);
/* Takes NULL too. */
void roll_watch_stop(struct roll_watch *watch);

void roll_on_request(void *context, struct rpc_incoming *call, const void *request);
/* A local rank may have left the roll of some group. */
void roll_changed(struct service *service);
/* The group's roster, if a local rank is in it or is on its way from it to another. */
struct roster *roll_find_group(struct service *service, uint64_t group);

#endif
