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

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static bool to_journal;
static const struct log_sink *current_sink;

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

void log_set_sink(const struct log_sink *sink)
{
    current_sink = sink;
}

void log_format(enum log_level level, char *message, char line[LOG_LINE_MAX])
{
    static const char *const labels[] = {
        "colld: error: ", "colld: warning: ", "colld: ", "colld: debug: "};
    static const char *const priorities[] = {"<3>", "<4>", "<6>", "<7>"};
    text_clean(message);
    snprintf(line, LOG_LINE_MAX, "%s%s\n", (to_journal ? priorities : labels)[level], message);
}

void log_write_at(const char *place, enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    struct text message = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&message, format, args);
    va_end(args);
    if (current_sink) {
        current_sink->take(level, place, &message);
        return;
    }
    char line[LOG_LINE_MAX];
    log_format(level, message.chars, line);
    fputs(line, stderr);
}

void log_flush(void)
{
    if (current_sink)
        current_sink->flush();
}

void log_fatal(const char *what)
{
    log_error("cannot go on: %s", what);
    log_flush();
    abort();
}
