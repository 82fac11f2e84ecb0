/* `colld plan`, which `collctl plan` runs: what a daemon would do for a call, without running one.
 */
#ifndef DAEMON_EXPLAIN_H
#define DAEMON_EXPLAIN_H

#include "daemon/config/config.h"

/* `words` ends in NULL. Returns the exit status. */
int explain_plan(struct config *config, char **words);

#endif
