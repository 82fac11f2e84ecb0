/* Finds where two ranks' calls differ. Each check returns true if they agree, and otherwise breaks
 * the group with a sentence that gives both values. */
#pragma once

#include "daemon/core/op.h"

/* One rank's call, on any host. */
struct side {
    uint32_t rank;
    const char *site; /* may be NULL */
    const struct shape *shape;
    const void *counts; /* may be unaligned */
};

static inline struct side side_of(const struct call *call)
{
    return (struct side){call->member->rank, call->site, &call->shape, call->counts};
}

/* Compares a call with the operation's first. */
bool mismatch_check(struct op *op, struct side side);
/* all_to_all_v: whether `receiver` expects the count that `sender` sends it. */
bool mismatch_check_pair(struct op *op, struct side sender, uint64_t sent,
                         const struct call *receiver);
bool mismatch_check_plan(struct op *op, uint32_t host, struct choice own, struct choice theirs);
bool mismatch_check_local_counts(struct op *op);
bool mismatch_check_send(const struct call *receive, struct side sender);
/* A daemon agreed on the shape, and yet sent a payload that does not fit it. */
void mismatch_report_peer(struct op *op, uint32_t host);
