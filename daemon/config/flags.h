/* Command lines on which every setting is an option too: colld's, and that of `collctl plan`. */
#pragma once

#include <getopt.h>

#include "daemon/config/config.h"

/* An option of the program's own. A NULL name ends a table. */
struct flag {
    const char *name;
    int has_arg;       /* as in getopt's struct option */
    const char *value; /* the default, or the last one given */
    unsigned given;
};

/* For each row of the settings' table, the last value given, or NULL. */
struct setting_flags {
    const char *values[SETTINGS_MAX];
};

/* `argv[0]` is skipped, and values point into `argv`. -h stands for the first of `own`. It reads on
 * after a mistake, so that --help still counts, and `why` has the first. */
bool flags_read(int argc, char **argv, struct flag *own, struct setting_flags *settings,
                struct text *why);
