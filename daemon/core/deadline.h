/* Timeouts. When a call is overdue, its daemon asks every host who is holding it up. Hosts that
 * have culprits answer, and the group breaks with their names, unless the call has ended
 * meanwhile. */
#pragma once

#include "daemon/core/group.h"

void deadline_arm(struct call *call);
void deadline_set(struct call *call, uint64_t deadline);
/* Once `group->next_deadline` has passed. Sets the next. */
void deadline_check(struct group *group);
/* Makes sure that it is called by then. */
void deadline_wake_at(struct group *group, uint64_t time);

bool deadline_on_probe(struct group *group, uint32_t from, struct reader *reader);
bool deadline_on_missing(struct group *group, uint32_t from, struct reader *reader);
