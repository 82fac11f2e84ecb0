#pragma once

#include "colld.h"

/* Sets this thread's last error, and returns `status`. */
colld_status error_set(colld_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
