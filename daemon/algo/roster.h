/* A formed group's membership. It never changes, so any thread may hold a reference. */
#pragma once

#include <stdatomic.h>

#include "daemon/algo/layout.h"
#include "daemon/base/address.h"
#include "proto/frame.h"
#include "proto/labels.h"
#include "proto/version.h"

#define HOST_NAME_BYTES 65
#define WORKERS_MAX 64

/* A daemon. */
struct host {
    uint64_t id;
    uint32_t workers;
    char name[HOST_NAME_BYTES];
    char address[ADDRESS_MAX], data_address[ADDRESS_MAX];
    uint8_t link_key[LINK_KEY_BYTES];
};

struct roster {
    _Atomic uint32_t references;
    uint64_t id;
    char name[NAME_MAX_BYTES + 1];
    char description[LABEL_MAX_BYTES + 1];
    uint32_t uid, flags, weight, slot;
    bool labels_types; /* every rank does */
    struct tuning tuning;
    struct layout layout;
    uint32_t self; /* this daemon's index in `hosts` */
    struct host *hosts;
    uint32_t *pids;         /* by rank */
    uint32_t *global_ranks; /* the same; NULL if the group has none */
};

/* Zeroed but for the layout. NULL if the layout is not valid. */
struct roster *roster_new(const uint32_t *host_of, uint32_t size, uint32_t hosts);
struct roster *roster_hold(struct roster *roster);
void roster_release(struct roster *roster);

/* NULL if the group has none. */
static inline const uint32_t *roster_global_rank(const struct roster *roster, uint32_t rank)
{
    return roster->global_ranks ? &roster->global_ranks[rank] : NULL;
}

/* The worker that carries a channel on a host. Channel 0's owns the group. */
static inline uint16_t roster_worker(const struct roster *roster, uint32_t host, uint32_t channel)
{
    return (uint16_t)(((uint64_t)roster->slot + channel) % roster->hosts[host].workers);
}
