/* Memory that the daemon shares with clients: a sealed memfd, counted against the reserve. */
#pragma once

#include "daemon/context/context.h"

/* The caller keeps `fd`, for an upgrade, until shared_unmap(). Each of these three returns NULL or
 * -1 and the sentence for a COLLD_ERR_LIMIT. */
void *shared_map(struct context *context, const char *name, uint64_t bytes, int *fd,
                 struct text *why);
/* The same for memory that the last binary made. */
void *shared_map_again(struct context *context, int fd, uint64_t bytes, struct text *why);
/* A copy of a descriptor, to pass to a client. On any thread. */
int shared_lend(struct context *context, int fd, struct text *why);
/* Closes `fd` too. On any thread. The pages go later, on the background thread, since gigabytes
 * take seconds. */
void shared_unmap(struct context *context, void *base, uint64_t bytes, int fd);
