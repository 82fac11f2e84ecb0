/* The part of a join that comes from its parent group, in a split, a shrink or a growth.
 *
 * A split meets at the daemon of its first rank, unless it names a coordinator, and a growth at
 * rank 0's. A shrink tries the parent's daemons in order, and stays with the first that answers and
 * still has the parent.
 *
 * A rank that is attached to a shrunk group is bound to it until that coordinator says
 * otherwise. If it is lost first, the group may have formed with this rank counted, so the rank
 * fails and never joins another. That is what lets `min_size` rule out rival groups. A rank that
 * loses the coordinator of a larger group in that state cannot shrink the parent either. */
#pragma once

#include "daemon/forming/join.h"

/* These complete a request, and give it a parent unless they fail. */
colld_status parent_split(const struct join *from, const uint32_t *members, size_t count,
                          struct join_request *request, struct text *why);
colld_status parent_shrink(struct join *from, const uint32_t *excluded, size_t count,
                           uint32_t min_size, struct join_request *request, struct text *why);
/* `number` counts the group's growths. The request's coordinator is where newcomers wait. */
colld_status parent_grow(struct join *from, uint32_t number, uint32_t most,
                         struct join_request *request, struct text *why);

/* These take NULL too. */
void parent_free(struct parent *parent);
bool parent_shrinks(const struct parent *parent);
bool parent_grows(const struct parent *parent);
/* Whether the rank has begun to shrink the group that it was to grow. */
bool parent_is_overtaken(const struct parent *parent);
bool parent_meets_at_member(const struct parent *parent);
/* What each rank of a shrunk group was in its parent. */
uint32_t *parent_survivors(const struct parent *parent, size_t *count);

/* What goes in the claim. From now on the join's call is cancelled if the coordinator goes silent.
 */
PeerParent *parent_claim(struct join *join);
void parent_set_survivors(struct parent *parent, const uint32_t *survivors, size_t count);
/* A member's daemon has not answered. Names the next coordinator, or says why there is none. */
bool parent_move_on(struct join *join, const struct rpc_result *result, struct text *why);
void parent_conclude(struct join *join, colld_status status);

/* The parent's size, if the join is a newcomer's or grows a group; else zero. */
uint32_t parent_size_before_growth(const struct join *join);
/* Whether a join that has a place in the group has claimed in that growth of it, or yet may. */
bool parent_may_grow(const struct join *join, uint64_t group, uint32_t number);
/* How many of the group's hosts the rank has given up on, in a shrink that is under way. */
uint32_t parent_passed_hosts(const struct join *join, uint64_t group);
/* The group's roster and the join's rank there, if it is in that group or on its way from it. */
struct roster *parent_place_in(const struct join *join, uint64_t group, uint32_t *rank);
