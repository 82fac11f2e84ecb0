/* The lists of `collctl ops`, `peers` and `trace`, for the subjects of the findings. */
#ifndef DIAGNOSIS_REPORTS_H
#define DIAGNOSIS_REPORTS_H

#include "daemon/diagnosis/findings.h"

Colld__V1__OpsReply *report_ops(struct arena *arena, const struct findings *findings);
Colld__V1__PeersReply *report_peers(struct arena *arena, const struct findings *findings);
Colld__V1__TraceReply *report_trace(struct arena *arena, const struct findings *findings);

#endif
