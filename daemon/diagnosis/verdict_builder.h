/* A verdict in the making. Shared by the files that make one. */
#pragma once

#include "daemon/diagnosis/calls.h"

#define VERDICT(kind) COLLD__V1__VERDICT_KIND__VERDICT_KIND_##kind
/* The most ranks or hosts that get a line each. */
#define NAMED_MAX 4

struct verdict_builder {
    struct arena *arena;
    const struct findings *findings;
    const GroupView *subject;
    struct ranks ranks;
    struct op_views ops;
    Colld__V1__Verdict *verdict;
    char **remarks;
    size_t n_remarks;
};

/* Sets the kind, and writes the first line. */
void verdict_set(struct verdict_builder *builder, Colld__V1__VerdictKind kind, const char *summary);
void verdict_add_line(struct verdict_builder *builder, const struct text *line);
/* What is worth knowing and proves nothing. It is said if the group turns out healthy. */
void verdict_add_remark(struct verdict_builder *builder, const struct text *line);
void verdict_add_culprit(struct verdict_builder *builder, uint32_t rank);

/* Each returns whether it has set the verdict. */
bool judge_waits(struct verdict_builder *builder);
bool judge_slow_link(struct verdict_builder *builder);
bool judge_straggler(struct verdict_builder *builder);
