/* Looks names up for the control thread. Each name gets a thread of its own, so a slow one delays
 * no other. All who ask for a name share its lookup, and its outcome stands for a moment. */
#pragma once

#include <uv.h>

#include "daemon/base/address.h"
#include "daemon/base/list.h"

#define RESOLVER_ADDRESSES_MAX 8
/* There is room for this many lookups, or for a 32nd of the descriptors. A user may take half of
 * what others have left, and past that a new name fails at once. */
#define RESOLVER_LOOKUPS_MAX 128

struct resolver {
    uv_async_t wake;
    int family;          /* whose addresses go first */
    struct list lookups; /* the oldest first */
};

struct resolution {
    struct address addresses[RESOLVER_ADDRESSES_MAX];
    size_t count;
    const char *failure; /* if there are none */
};

/* Taking `node` out of its list cancels it. */
struct resolver_request {
    struct list node;
    uint32_t uid;
    /* Runs once, perhaps within resolver_ask(), which it must not call. */
    void (*done)(struct resolver_request *request, const struct resolution *resolution);
};

void resolver_open(struct resolver *resolver, uv_loop_t *loop, int family);
/* After cancelling every request. It does not wait for the lookups. */
void resolver_close(struct resolver *resolver);
void resolver_ask(struct resolver *resolver, const char *name, struct resolver_request *request);
