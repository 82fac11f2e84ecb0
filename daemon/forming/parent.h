/* The part of a join that comes from its parent group, in a split or a shrink.
 *
 * A split meets at the daemon of its first rank, unless it names a coordinator. A shrink tries the
 * parent's daemons in order, and stays with the first that answers and still has the parent.
 *
 * A rank that has taken a seat in a shrunk group is bound to it until that coordinator says
 * otherwise. If it is lost first, the group may have formed with this rank counted, so the rank
 * fails and never joins another. That is what lets `min_size` rule out rival groups. */
#ifndef FORMING_PARENT_H
#define FORMING_PARENT_H

#include "daemon/forming/join.h"

/* These complete a request, and give it a lineage unless they fail. */
colld_status lineage_split(const struct join *parent, const uint32_t *members, size_t count,
                           struct join_request *request, struct text *why);
colld_status lineage_shrink(const struct join *parent, const uint32_t *excluded, size_t count,
                            uint32_t min_size, struct join_request *request, struct text *why);

/* These take NULL too. */
void lineage_free(struct lineage *lineage);
bool lineage_shrinks(const struct lineage *lineage);
bool lineage_meets_at_member(const struct lineage *lineage);
/* What each rank of a shrunk group was in its parent. */
uint32_t *lineage_survivors(const struct lineage *lineage, size_t *count);

/* What goes in the claim. From now on the join's call is cancelled if the coordinator goes silent.
 */
PeerLineage *lineage_claim(struct join *join);
void lineage_seated(struct lineage *lineage, const uint32_t *survivors, size_t count);
/* A member's daemon has not answered. Names the next coordinator, or says why there is none. */
bool lineage_move_on(struct join *join, const struct rpc_result *result, struct text *why);
void lineage_conclude(struct join *join, colld_status status);

/* The group's roster and the join's rank there, if it is in that group or on its way from it. */
struct roster *lineage_place_in(const struct join *join, uint64_t group, uint32_t *rank);

#endif
