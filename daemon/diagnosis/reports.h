/* The lists of `collctl ops`, `peers` and `trace`, for the subjects of the findings. */
#pragma once

#include "daemon/diagnosis/findings.h"

/* Each returns the reply of its method in proto/diagnosis.proto. */
typedef const void *report_fn(struct arena *arena, const struct findings *findings);
report_fn report_ops, report_peers, report_trace;
