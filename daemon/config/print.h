/* The table of settings in each of the forms that people read. All go to standard output. */
#pragma once

#include "daemon/config/load.h"

void config_print_flags(void);
/* As a configuration file that gives the same settings. */
void config_print_values(const struct loaded_config *loaded);
/* As a configuration file in which everything is commented out. */
void config_print_defaults(void);
/* As the body of a manual page's section. */
void config_print_roff(void);
