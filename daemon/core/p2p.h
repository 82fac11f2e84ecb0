/* Sends and receives. They meet at the receiver's daemon, by (receiver, tag) and then by sender,
 * oldest first.
 *
 * A send to another host is offered there, with its payload if that is small. The receiver's daemon
 * accepts once it has a matching receive, and for a large one, once that holds its registers. So a
 * send completes only after its receive has been called, whatever its size. */
#pragma once

#include "daemon/core/group.h"

void p2p_submit(struct call *call);

bool p2p_on_offer(struct group *group, uint32_t from, struct reader *reader);
bool p2p_on_accept(struct group *group, uint32_t from, struct reader *reader);

/* Breaks the group if a send waits for a rank or a host that has gone. */
void p2p_check_gone(struct group *group);
/* Fails what the group's fault does not spare. Returns whether anything is spared. */
bool p2p_sweep(struct group *group);
void p2p_fini(struct group *group);
