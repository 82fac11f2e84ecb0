#include "daemon/algo/roster.h"

#include <stdlib.h>

#include "daemon/base/util.h"

struct roster *roster_new(const uint32_t *host_of, uint32_t size, uint32_t hosts)
{
    struct layout layout;
    if (!layout_init(&layout, host_of, size, hosts))
        return NULL;
    struct roster *roster = xcalloc(1, sizeof(*roster));
    roster->references = 1;
    roster->layout = layout;
    roster->hosts = xcalloc(hosts, sizeof(struct host));
    roster->pids = xcalloc(size, sizeof(uint32_t));
    return roster;
}

struct roster *roster_hold(struct roster *roster)
{
    atomic_fetch_add(&roster->references, 1);
    return roster;
}

void roster_release(struct roster *roster)
{
    if (!roster || atomic_fetch_sub(&roster->references, 1) > 1)
        return;
    layout_fini(&roster->layout);
    free(roster->hosts);
    free(roster->pids);
    free(roster->global_ranks);
    free(roster);
}
