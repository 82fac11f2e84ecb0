/* What each user holds in this daemon, against the user_max_ settings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/list.h"
#include "daemon/config/config.h"
#include "proto/support/text.h"

enum quota {
    QUOTA_CLIENTS,
    QUOTA_GROUPS,
    QUOTA_HOST_MEMORY, /* both kinds of memory take one of QUOTA_ALLOCATIONS too */
    QUOTA_GPU_MEMORY,
    QUOTA_ALLOCATIONS,
    QUOTA_CONTROL,  /* connections to the control socket */
    QUOTA_REFUSALS, /* clients that are connected only to be told no */
    QUOTAS,
};

struct account {
    struct list node;
    uint32_t uid;
    uint64_t next_warning;
    _Atomic uint64_t used[QUOTAS];
};

struct quotas {
    const struct user_limits *limits;
    const char *host;
    struct list accounts;
    uint64_t refusals;
};

/* Zero is no charge. */
struct charge {
    struct account *account;
    enum quota quota;
    uint64_t amount;
};

void quotas_init(struct quotas *quotas, const struct user_limits *limits, const char *host);
/* Past the limit, `why` names the setting, for a COLLD_ERR_LIMIT. */
bool quota_take(struct quotas *quotas, uint32_t uid, enum quota quota, uint64_t amount,
                struct charge *charge, struct text *why);
/* On any thread. Zeroes the charge. */
void quota_return(struct charge *charge);

/* Once every charge has been returned. */
void quotas_fini(struct quotas *quotas);
