/* How the pending calls of different ranks belong together, and how calls and ranks are named. */
#pragma once

#include "daemon/diagnosis/findings.h"

struct rank_list {
    uint32_t *ranks; /* ascending */
    size_t n_ranks;
};

/* One operation. A send or a receive that has met its other half is still two. */
struct op_view {
    const struct rank_report *caller; /* the one who has waited longest */
    const CallView *call;
    struct rank_list arrived, missing;
    /* Another rank, and its call, if that has other arguments. */
    const struct rank_report *other_caller;
    const CallView *other_call;
};

/* A view of a collective, or of a receive from any rank, looks at every rank and its calls. There
 * may be as many such operations as ranks, so one question looks at this many in all. */
#define VIEW_BUDGET (INT64_C(1) << 22)

/* Equal for the pending calls that make one operation. `index` is into the rank's calls. */
uint64_t call_identity(const struct rank_report *report, size_t index);
/* NULL if it would look at every rank, and `*budget` is spent. */
struct op_view *op_view_of(struct arena *arena, const struct findings *findings,
                           const struct rank_report *report, size_t index, int64_t *budget);

struct op_views {
    struct op_view **all; /* oldest first, as far as the budget goes */
    size_t n_all;
};
struct op_views op_views_in(struct arena *arena, const struct findings *findings, uint64_t group);

/* all_reduce 481; all_reduce with key "a"; send to rank 1 with tag 7 */
void say_call(struct text *text, const CallView *call);
/* The same for people: with a global rank for the other end, and " at train.py:212". */
void say_call_in(struct text *text, const GroupView *group, const CallView *call);
/* rank 3 (pid 912 on node2) */
void say_rank(struct text *text, const struct rank_report *report);
/* rank 3; ranks 0-2,5; global ranks 4,6. `group` is NULL while it forms. */
void say_ranks(struct text *text, const GroupView *group, const uint32_t *ranks, size_t count);
/* rank 3 (pid 912 on node2) is stopped; its last call was broadcast 480, 31 s ago */
void say_condition(struct text *text, const struct rank_report *report);
