#pragma once

#include "colld.h"

/* Sets this thread's last error, and returns `status`. */
colld_status error_set(colld_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Adds a culprit to it, up to COLLD_CULPRITS_MAX times. */
void error_blame(int rank, int global_rank);
