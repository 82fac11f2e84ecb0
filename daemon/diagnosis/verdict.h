/* `collctl why`: what is wrong with each subject of the findings, in a few lines. */
#pragma once

#include "daemon/diagnosis/findings.h"

/* The finished calls of each rank that a verdict looks at, and of all ranks together. */
#define VERDICT_RECORDS 256
#define VERDICT_RECORDS_IN_ALL (1U << 20)

Colld__V1__WhyReply *judge(struct arena *arena, const struct findings *findings);
