/* Ranks and hosts that go. A rank that goes with no call unfinished breaks nothing. Hosts learn how
 * many calls it made, and the group breaks only when a call needs it. What it had completed is
 * spared even then.
 *
 * This news floods along the agreement's links. When a daemon stops cleanly, its partners bypass
 * it: they adopt each other, and swap all the news that they have, since it may have dropped some.
 */
#pragma once

#include "daemon/core/group.h"

/* At the start: asks the partners for their news, since one may have given the group up already. */
void departure_greet_partners(struct group *group);
void departure_announce(struct member *member);
bool departure_on_message(struct group *group, uint32_t from, struct reader *reader);
bool departure_on_adopt(struct group *group, uint32_t from, struct reader *reader);
bool departure_on_ended(struct group *group, uint32_t from, struct reader *reader);
/* Answers a MESSAGE_ADOPT for a group that has ended here. */
bool departure_refuse_adoption(struct engine *engine, uint64_t daemon, uint64_t group,
                               struct reader *reader);
/* The message link to a host has closed. */
void departure_link_lost(struct group *group, uint32_t host, const char *reason, bool said_goodbye);
/* Breaks the group if the call needs a rank that has gone. */
void departure_check_call(const struct call *call);
