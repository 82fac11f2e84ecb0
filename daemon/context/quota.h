/* What each user holds in this daemon, against the user_max_ settings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/list.h"
#include "daemon/config/config.h"
#include "daemon/context/reserve.h"

enum quota {
    QUOTA_CLIENTS,
    QUOTA_GROUPS,
    QUOTA_HOST_MEMORY, /* both kinds of memory take one of QUOTA_ALLOCATIONS too */
    QUOTA_GPU_MEMORY,
    QUOTA_ALLOCATIONS,
    QUOTA_CONTROL,     /* connections to the control socket */
    QUOTA_CALL_MEMORY, /* the daemon's heap, for calls in flight; the reserve counts it too */
    QUOTAS,
};

struct account {
    struct list node;
    uint32_t uid;
    struct quotas *quotas;
    _Atomic uint64_t next_warning;
    _Atomic uint64_t used[QUOTAS], limits[QUOTAS];
};

struct quotas {
    const struct config *config;
    struct reserve *reserve;
    struct list accounts;
    _Atomic uint64_t refusals;
};

/* Zero is no charge. */
struct charge {
    struct account *account;
    enum quota quota;
    uint64_t amount;
};

void quotas_init(struct quotas *quotas, const struct config *config, struct reserve *reserve);
/* After the limits have changed. */
void quotas_reload(struct quotas *quotas);
/* Past the limit, `why` names the setting, for a COLLD_ERR_LIMIT. */
bool quota_take(struct quotas *quotas, uint32_t uid, enum quota quota, uint64_t amount,
                struct charge *charge, struct text *why);
/* The rest run on any thread. */
/* Changes the amount of a charge of QUOTA_CALL_MEMORY, to one that is not zero. */
bool quota_resize(struct charge *charge, uint64_t amount, struct text *why);
/* Zeroes the charge. */
void quota_return(struct charge *charge);

/* Once every charge has been returned. */
void quotas_fini(struct quotas *quotas);
