/* The running daemon's log. Lines wait in a buffer, and a thread of their own writes them, so a
 * standard error that nobody reads holds up nothing. Any thread. */
#pragma once

#include <stdint.h>

/* Of each kind, which is one place in the source. Debugging lines are not limited. */
#define LOG_LINES_PER_MINUTE 100

/* Call it once, before other threads log. Returns an errno. */
int log_writer_start(void);
/* Before an exec, which ends the thread. Unlike log_flush(), it waits only for a moment. */
void log_writer_catch_up(void);
/* Lines for which there was no room, or which standard error refused. */
uint64_t log_writer_dropped(void);
/* Lines past the limit of their kind. */
uint64_t log_writer_suppressed(void);
