/* How the pending calls of different ranks belong together, and how calls and ranks are named. */
#ifndef DIAGNOSIS_CALLS_H
#define DIAGNOSIS_CALLS_H

#include "daemon/diagnosis/findings.h"

struct rank_list {
    uint32_t *ranks; /* ascending */
    size_t n_ranks;
};

/* One operation. A send or a receive that has met its other half is still two. */
struct meeting {
    const struct seen *caller; /* the one who has waited longest */
    const CallView *call;
    struct rank_list arrived, missing;
    /* Another rank, and its call, if that has other arguments. */
    const struct seen *dissenter;
    const CallView *dissent;
};

/* Equal for the pending calls that make one operation. `index` is into the rank's calls. */
uint64_t call_identity(const struct seen *seen, size_t index);
struct meeting *meeting_of(struct arena *arena, const struct findings *findings,
                           const struct seen *seen, size_t index);

struct meetings {
    struct meeting **all; /* oldest first */
    size_t n_all;
};
struct meetings meetings_in(struct arena *arena, const struct findings *findings, uint64_t group);

/* all_reduce 481; all_reduce with key "a"; send to rank 1 with tag 7 */
void say_call(struct text *text, const CallView *call);
/* rank 3 (pid 912 on node2) */
void say_rank(struct text *text, const struct seen *seen);
/* rank 3; ranks 0-2,5 */
void say_ranks(struct text *text, const uint32_t *ranks, size_t count);
/* rank 3 (pid 912 on node2) is stopped; its last call was broadcast 480, 31 s ago */
void say_condition(struct text *text, const struct seen *seen);

#endif
