/* Memory from colld_alloc, which the daemon maps too. */
#ifndef CLIENT_MEMORY_H
#define CLIENT_MEMORY_H

#include "client/client.h"

struct region {
    _Atomic uint32_t references; /* the user's, and one for each call that uses it */
    colld_client *client;
    uint32_t id;
    char *base;
    size_t bytes;
};

/* A reference to the region that holds the byte at `pointer`, or NULL. */
struct region *region_find(const void *pointer);
void region_release(struct region *region);

#endif
