/* A trace in Chrome's trace event format: a process for each group, and a thread for each rank. */
#pragma once

#include "proto/diagnosis.pb-c.h"

/* Sorts the spans. */
void trace_print(const Colld__V1__TraceReply *trace);
