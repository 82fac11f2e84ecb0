/* The terminal, for a view that is drawn again and again. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Makes keys arrive at once, with no echo, until the process ends. It does nothing unless standard
 * input and output are both terminals. */
void screen_open(void);

struct screen_size {
    size_t rows, columns; /* SIZE_MAX where there is no limit */
};

/* Clears the screen for the next drawing, if standard output is a terminal. */
struct screen_size screen_clear(void);

enum screen_event { SCREEN_TIME_UP, SCREEN_RESIZED, SCREEN_QUIT };

/* `deadline` is by clock_now(). */
enum screen_event screen_wait(uint64_t deadline);
