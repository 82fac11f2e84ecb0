/* Finds where two ranks' calls differ. Each check returns true if they agree, and otherwise breaks
 * the group with a sentence that gives both values. */
#pragma once

#include "daemon/core/op.h"

/* Compares `rank`'s call with the operation's first. `counts` may be unaligned. */
bool mismatch_check(struct op *op, uint32_t rank, const struct shape *shape, const void *counts);
/* all_to_all_v: whether `receiver` expects the count that `sender` sends it. */
bool mismatch_check_pair(struct op *op, uint32_t sender, uint64_t sent,
                         const struct call *receiver);
bool mismatch_check_plan(struct op *op, uint32_t host, struct choice own, struct choice theirs);
bool mismatch_check_local_counts(struct op *op);
bool mismatch_check_send(const struct call *receive, uint32_t sender, const struct shape *sent);
/* A daemon agreed on the shape, and yet sent a payload that does not fit it. */
void mismatch_report_peer(struct op *op, uint32_t host);
