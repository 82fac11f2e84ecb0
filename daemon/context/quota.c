#include "daemon/context/quota.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"

#define WARNING_INTERVAL (10 * SECOND)

static const struct rule {
    const char *setting, *unit;
    size_t offset;
} rules[QUOTAS] = {
#define AT(field) offsetof(struct user_limits, field)
    [QUOTA_CLIENTS] = {"user_max_clients", "clients", AT(clients)},
    [QUOTA_GROUPS] = {"user_max_groups", "ranks in groups", AT(groups)},
    [QUOTA_HOST_MEMORY] = {"user_max_memory", "bytes of host memory", AT(memory)},
    [QUOTA_GPU_MEMORY] = {"user_max_gpu_memory", "bytes of GPU memory", AT(gpu_memory)},
    [QUOTA_ALLOCATIONS] = {"user_max_allocations", "allocations", AT(allocations)},
    [QUOTA_CONTROL] = {"user_max_control", "control connections", AT(control)},
    [QUOTA_CALL_MEMORY] = {"user_max_call_memory", "bytes for calls in flight", AT(call_memory)},
};

/* Workers read an account's limits, and may not read settings that reload. */
static void copy_limits(struct account *account)
{
    struct user_limits limits = config_limits_of(account->quotas->config, account->uid);
    for (size_t i = 0; i < QUOTAS; i++)
        account->limits[i] = *(const uint64_t *)((const char *)&limits + rules[i].offset);
}

/* Other threads change only counts that they have a share in, so an account seen empty is out of
 * their hands. */
static bool is_empty(const struct account *account)
{
    for (size_t i = 0; i < QUOTAS; i++)
        if (account->used[i])
            return false;
    return true;
}

static struct account *find_account(struct quotas *quotas, uint32_t uid)
{
    list_each (node, &quotas->accounts) {
        struct account *account = container_of(node, struct account, node);
        if (account->uid == uid)
            return account;
        if (is_empty(account)) {
            list_remove(node);
            free(account);
        }
    }
    struct account *account = xcalloc(1, sizeof(*account));
    account->uid = uid;
    account->quotas = quotas;
    copy_limits(account);
    list_push(&quotas->accounts, &account->node);
    return account;
}

static bool has_room(struct account *account, enum quota quota, uint64_t amount, struct text *why)
{
    struct quotas *quotas = account->quotas;
    struct rule rule = rules[quota];
    uint64_t limit = account->limits[quota];
    uint64_t used = account->used[quota];
    if ((amount <= limit && used <= limit - amount) || quotas->reserve->restoring)
        return quota != QUOTA_CALL_MEMORY ||
               reserve_take(quotas->reserve, (struct need){.heap = amount}, why);
    text_set(why,
             "uid %u has %" PRIu64 " %s and asks for %" PRIu64 " more, but the daemon on %s allows "
             "this user %" PRIu64 " (%s)",
             account->uid, used, rule.unit, amount, quotas->reserve->host, limit, rule.setting);
    quotas->refusals++;
    if (clock_now() >= account->next_warning) {
        account->next_warning = clock_now() + WARNING_INTERVAL;
        log_warning("%s", why->chars);
    }
    return false;
}

static bool is_memory(enum quota quota)
{
    return quota == QUOTA_HOST_MEMORY || quota == QUOTA_GPU_MEMORY;
}

bool quota_take(struct quotas *quotas, uint32_t uid, enum quota quota, uint64_t amount,
                struct charge *charge, struct text *why)
{
    struct account *account = find_account(quotas, uid);
    *charge = (struct charge){0};
    if (!amount)
        return true;
    if (!has_room(account, quota, amount, why) ||
        (is_memory(quota) && !has_room(account, QUOTA_ALLOCATIONS, 1, why)))
        return false;
    account->used[QUOTA_ALLOCATIONS] += is_memory(quota);
    account->used[quota] += amount;
    *charge = (struct charge){account, quota, amount};
    return true;
}

bool quota_resize(struct charge *charge, uint64_t amount, struct text *why)
{
    struct account *account = charge->account;
    if (amount < charge->amount)
        reserve_return(account->quotas->reserve, (struct need){.heap = charge->amount - amount});
    else if (!has_room(account, charge->quota, amount - charge->amount, why))
        return false;
    account->used[charge->quota] += amount - charge->amount;
    charge->amount = amount;
    return true;
}

void quota_return(struct charge *charge)
{
    if (!charge->account)
        return;
    if (charge->quota == QUOTA_CALL_MEMORY)
        reserve_return(charge->account->quotas->reserve, (struct need){.heap = charge->amount});
    charge->account->used[QUOTA_ALLOCATIONS] -= is_memory(charge->quota);
    /* Last, since the account may be freed once it is empty. */
    charge->account->used[charge->quota] -= charge->amount;
    *charge = (struct charge){0};
}

void quotas_init(struct quotas *quotas, const struct config *config, struct reserve *reserve)
{
    *quotas = (struct quotas){config, reserve};
    list_init(&quotas->accounts);
}

void quotas_reload(struct quotas *quotas)
{
    list_each (node, &quotas->accounts)
        copy_limits(container_of(node, struct account, node));
}

void quotas_fini(struct quotas *quotas)
{
    while (!list_empty(&quotas->accounts))
        free(list_take(&quotas->accounts, struct account, node));
}
