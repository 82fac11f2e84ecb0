/* What the library keeps per process: the memory from colld_alloc, and how often it has forked. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Handles remember this. One that differs was inherited through fork(). */
unsigned process_generation(void);

/* Guards the table of regions, and is safe across fork(). */
void process_lock(void);
void process_unlock(void);

/* Starts a thread that takes no signal. Returns an errno. */
int process_start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
