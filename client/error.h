#pragma once

#include "colld.h"
#include "proto/labels.h"

/* Sets this thread's last error, and returns `status`. */
colld_status error_set(colld_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Gives it culprits, from a group of `size`. `global_ranks` is NULL if that has none. */
void error_blame(const struct culprits *culprits, const int *global_ranks, int size);
