/* Memory from colld_alloc, which the daemon maps too. */
#pragma once

#include "client/client.h"

struct region {
    _Atomic uint32_t references; /* the user's, and one for each call that uses it */
    colld_client *client;
    uint32_t id;
    int device;
    char *base; /* NULL for memory that the caller has registered */
    size_t bytes, mapped_bytes;
    _Atomic bool *committed; /* by huge page; NULL if all of it was committed at once */
};

/* With one reference, and nothing mapped. NULL if out of memory. */
struct region *region_blank(colld_client *client, int device);
/* Sends a request about the region, and waits. The answer sets its id, and `*fd` if that is wanted.
 */
colld_status region_ask(struct region *region, Request *request, int *fd, struct text *why);
/* New memory from the daemon. Only colld_alloc() makes it known to region_find(). */
colld_status region_new(colld_client *client, int device, size_t bytes, struct region **region,
                        struct text *why);
/* A reference to the region that holds the byte at `pointer`, or NULL. */
struct region *region_find(const void *pointer);
/* Before the daemon is told to use these bytes of host memory. */
void region_commit(const struct region *region, size_t offset, size_t bytes);
void region_release(struct region *region);

static inline bool region_holds(const struct region *region, const void *pointer)
{
    return (uintptr_t)pointer - (uintptr_t)region->base < region->bytes;
}
