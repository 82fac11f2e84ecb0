/* Breaking a group. The first cause wins, and floods to every host. It goes ahead of the departures
 * that it provokes on every link, so every survivor reports the cause and not a consequence.
 *
 * A rank that goes with no call unfinished breaks nothing. Hosts learn how many calls it made, and
 * the group breaks only when a call needs it. What it had completed is spared even then. */
#ifndef CORE_FAULT_H
#define CORE_FAULT_H

#include "daemon/core/group.h"
#include "daemon/core/reader.h"

#define SPARE_NONE ((struct spared){0, 0, -1})

/* On a group that is broken already, this only spares less. Calls fail in a later task. */
void fault_raise(struct group *group, colld_status status, const struct text *cause,
                 struct spared spared);
/* On a group that is broken already. */
void fault_spare_nothing(struct group *group);
void fault_sweep_soon(struct group *group);

void fault_device(const struct call *call, const char *error);
void fault_host_lost(struct group *group, uint32_t host, const char *reason);
/* The message link to a host has closed. */
void fault_link_lost(struct group *group, uint32_t host, const char *reason, bool said_goodbye);

void fault_member_departed(struct member *member);
/* Breaks the group if the call needs a rank that has gone. */
void fault_check_call(const struct call *call);
/* `cause` says which call needs `rank`, which has gone. */
void fault_rank_needed(struct group *group, struct text *cause, uint32_t rank);

bool fault_on_message(struct group *group, uint32_t from, struct reader *reader);
bool fault_on_depart(struct group *group, uint32_t from, struct reader *reader);

#endif
