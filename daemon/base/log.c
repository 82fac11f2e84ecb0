#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/support/text.h"

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static bool to_journal;

/* The variable may be inherited by a process whose standard error leads elsewhere. */
void log_detect_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    struct text ours;
    if (!stream || fstat(STDERR_FILENO, &status))
        return;
    text_set(&ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    to_journal = strcmp(stream, ours.chars) == 0;
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {
        "colld: error: ", "colld: warning: ", "colld: ", "colld: debug: "};
    static const char *const priorities[] = {"<3>", "<4>", "<6>", "<7>"};
    if (level > threshold)
        return;
    struct text line = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&line, format, args);
    va_end(args);
    text_clean(line.chars);
    fprintf(stderr, "%s%s\n", (to_journal ? priorities : labels)[level], line.chars);
}
