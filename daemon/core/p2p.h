/* Sends and receives. They meet at the receiver's daemon, by receiver, tag and sender, oldest
 * first.
 *
 * A send to another host is offered there. It is eager, and its payload rides in the offer, if that
 * is small and few eager sends to that host are unmatched. Any other stays in the sender's buffer
 * until it is accepted. The receiver's daemon accepts an eager send once the receive has its data,
 * and another once the receive holds its registers. So a send completes only after its receive has
 * been called, whatever its size. */
#pragma once

#include "daemon/core/group.h"

void p2p_submit(struct call *call);

bool p2p_on_offer(struct group *group, uint32_t from, struct reader *reader);
bool p2p_on_accept(struct group *group, uint32_t from, struct reader *reader);

/* Whether a send of the member to itself waits for its receive. */
bool p2p_has_sent_to_itself(const struct member *member, uint64_t tag);
/* Breaks the group if a send waits for a rank or a host that has gone. The receiver's acceptance
 * may have been lost with a link, so the cause begins with `link_failure`, unless that is NULL. */
void p2p_check_gone(struct group *group, const char *link_failure);
/* Fails what the group's fault does not spare. Returns how many are spared. */
uint64_t p2p_sweep(struct group *group);
/* Ends one turn's share of those that sweeps have failed. */
void p2p_fail_some(struct group *group);
void p2p_fini(struct group *group);
