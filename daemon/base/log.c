#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "proto/text.h"

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
    if (level > threshold)
        return;
    struct text line = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&line, format, args);
    va_end(args);
    text_clean(line.chars);
    fprintf(stderr, "colld: %s%s\n", labels[level], line.chars);
}
