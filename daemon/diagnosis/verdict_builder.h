/* A verdict in the making. Shared by the files that make one. */
#ifndef DIAGNOSIS_VERDICT_BUILDER_H
#define DIAGNOSIS_VERDICT_BUILDER_H

#include "daemon/diagnosis/calls.h"

#define VERDICT(kind) COLLD__V1__VERDICT_KIND__VERDICT_KIND_##kind
/* The most ranks or hosts that get a line each. */
#define NAMED_MAX 4

struct hearing {
    struct arena *arena;
    const struct findings *findings;
    const GroupView *subject;
    struct ranks ranks;
    struct meetings meetings;
    Colld__V1__Verdict *verdict;
};

/* Sets the kind, and writes the first line. */
void pronounce(struct hearing *hearing, Colld__V1__VerdictKind kind, const char *summary);
void add_line(struct hearing *hearing, const struct text *line);
void add_culprit(struct hearing *hearing, uint32_t rank);

/* Each returns whether it has pronounced. */
bool judge_waits(struct hearing *hearing);
bool judge_straggler(struct hearing *hearing);

#endif
