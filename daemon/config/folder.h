/* The folder conf.d, beside a settings file. */
#pragma once

#include <stdbool.h>

#include "proto/support/text.h"

typedef bool config_file_fn(void *user, const char *path, struct text *why);

/* Gives `read` each of its files that ends in .conf, in the byte order of their names, until one
 * fails. There need not be such a folder. */
bool config_folder_read(const char *file, config_file_fn *read, void *user, struct text *why);
