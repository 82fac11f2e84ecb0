/* Reads "key = value" files as editors save them: any encoding and line end, with headings, quotes
 * and comments. */
#pragma once

#include <stdbool.h>

#include "proto/support/text.h"

typedef bool config_entry_fn(void *user, const char *key, const char *value, unsigned line,
                             struct text *why);

/* Stops at the first error, and puts the file's name and the line in front of its reason. */
bool config_file_read(const char *path, config_entry_fn *take, void *user, struct text *why);
