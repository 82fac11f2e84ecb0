/* The processes that this one descends from, as far as /proc shows them. */
#pragma once

#include <stdbool.h>

#include "proto/support/text.h"

/* Zero is this process. */
struct ancestor {
    int pid, depth;
    char program[16]; /* as the kernel cuts it */
};

/* Moves to its parent. Returns false if there is none in sight. */
bool ancestor_next(struct ancestor *ancestor);
/* Whether it was started with the value that this process has for the variable now. */
bool ancestor_shares(const struct ancestor *ancestor, const char *variable);
/* Sets the argument that follows `option` on its command line. Returns false if there is none. */
bool ancestor_option(const struct ancestor *ancestor, const char *option, struct text *value);
