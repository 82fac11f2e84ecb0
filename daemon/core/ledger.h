/* What each user has had from the daemon. Every engine writes in a ledger of its own, and the
 * control thread collects those into one that only grows. */
#pragma once

#include "colld.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"

/* A user with a range of subordinate uids has thousands. Those past the limit share one entry. */
#define LEDGER_USERS_MAX 1024
#define LEDGER_OTHER_USERS UINT32_MAX
#define LEDGER_CAUSES (COLLD_ERR_INTERNAL + 1)

struct group;

struct user_totals {
    struct map_node node;
    uint32_t uid;
    uint64_t calls, bytes, worker_ns;
};

/* Zero is the empty ledger. */
struct ledger {
    struct user_totals **users; /* in the order of their first use */
    size_t user_count, capacity;
    struct map by_uid;
    uint64_t finished, broken[LEDGER_CAUSES]; /* groups; the latter by colld_status */
};

/* How much of a group's history is in a ledger already. */
struct billed {
    uint64_t calls, bytes;
    bool broken, finished;
};

struct user_totals *ledger_user(struct ledger *ledger, uint32_t uid);
/* Adds `from` to `into`, and leaves it empty. */
void ledger_collect(struct ledger *into, struct ledger *from);
void ledger_fini(struct ledger *ledger);

/* Brings the ledger of the group's engine up to date with it. */
void ledger_bill(struct group *group);
/* The same, once the group's last rank on this host has gone. Logs its totals, the first time. */
void ledger_finish(struct group *group);

/* One word for a colld_status that breaks a group, or NULL for one that never does. */
const char *ledger_cause_name(uint32_t status);
