/* Memory that the daemon shares with clients: a sealed memfd, counted against the reserve. */
#pragma once

#include "daemon/context/context.h"

/* The caller passes `fd` on and closes it. Returns NULL and the sentence for a COLLD_ERR_LIMIT. */
void *shared_map(struct context *context, const char *name, uint64_t bytes, int *fd,
                 struct text *why);
/* On any thread. The pages go later, on the background thread, since gigabytes take seconds. */
void shared_unmap(struct context *context, void *base, uint64_t bytes);
