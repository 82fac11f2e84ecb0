/* Mistakes in settings that are each valid alone. Starting again does not cure them. */
#pragma once

#include "daemon/config/load.h"

#define EXIT_USAGE 2

/* With `strict`, as for --check, it also fails on what a real start only warns of, because that can
 * come about with no change to the settings: a user who has gone, or an expired certificate. */
bool settings_check(const struct loaded_config *loaded, bool strict, struct text *why);
