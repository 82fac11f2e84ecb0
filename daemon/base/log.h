/* One line per event on standard error, from any thread. */
#pragma once

#include "proto/support/text.h"

#define LOG_LINE_MAX (TEXT_MAX + 32)

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

/* Takes the messages in standard error's place. `place` is the call's, in the source. */
struct log_sink {
    void (*take)(enum log_level level, const char *place, struct text *message);
    void (*flush)(void);
};

/* If standard error is the journal, lines get their priority in its form. Before any thread. */
void log_detect_journal(void);
void log_set_level(enum log_level level);
void log_write_at(const char *place, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Before other threads log. */
void log_set_sink(const struct log_sink *sink);
/* The message as one whole line, with its level. */
void log_format(enum log_level level, char *message, char line[LOG_LINE_MAX]);
/* Before the process ends: waits for what has been logged to be written, if it can be. */
void log_flush(void);
/* Logs an error, flushes and aborts. */
void log_fatal(const char *what) __attribute__((noreturn));

#define LOG_QUOTE(line) #line
#define LOG_PLACE(line) __FILE__ ":" LOG_QUOTE(line)
#define log_write(level, ...) log_write_at(LOG_PLACE(__LINE__), level, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
