#pragma once

/* Starts a thread that nobody joins, with a small stack and every signal blocked. Returns an errno.
 */
int thread_start_detached(const char *name, void *(*run)(void *), void *argument);
