/* Keeps asking another daemon which ranks of a group it still has; see presence.h. */
#pragma once

#include "daemon/forming/forming.h"

struct presence_watch;

/* `reply` is NULL, with the reason, if the daemon is dead, silent or another one. That is the last
 * report. The callback may stop the watch. */
typedef void presence_heard(void *user, uint32_t host, const PeerPresenceReply *reply,
                            const char *error);

/* `growth` is the number of the group's growth that the ranks are wanted for, or zero. */
struct presence_watch *presence_watch_start(struct forming *forming, const struct roster *roster,
                                            uint32_t host, uint32_t growth, presence_heard *heard,
                                            void *user);
/* Takes NULL too. */
void presence_watch_stop(struct presence_watch *watch);
