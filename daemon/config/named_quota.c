#include "daemon/config/named_quota.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/units.h"

#define PASSWD_BYTES_MAX 16384

/* Past the end for a setting that is no quota. */
static size_t offset_in_limits(const struct setting *setting)
{
    return setting->offset - offsetof(struct config, per_user);
}

bool setting_is_quota(const struct setting *setting)
{
    return offset_in_limits(setting) < sizeof(struct user_limits);
}

static bool find_login(const char *name, uint32_t *uid)
{
    struct passwd entry;
    struct passwd *found = NULL;
    char strings[PASSWD_BYTES_MAX];
    getpwnam_r(name, &entry, strings, sizeof(strings), &found);
    if (found)
        *uid = found->pw_uid;
    return found;
}

bool user_find(struct text *user, uint32_t *uid)
{
    uint64_t number;
    if (parse_number(user->chars, &number)) {
        *uid = (uint32_t)number;
        return number < UINT32_MAX;
    }
    if (find_login(user->chars, uid))
        return true;
    /* The name is part of a key, and keys may be in capitals. */
    for (char *at = user->chars; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return find_login(user->chars, uid);
}

struct named_quota *named_quota_find(const struct config *config, const struct setting *setting,
                                     uint32_t uid)
{
    for (size_t i = 0; i < config->named_quota_count; i++)
        if (config->named_quotas[i].uid == uid && config->named_quotas[i].setting == setting)
            return &config->named_quotas[i];
    return NULL;
}

struct named_quota *named_quota_set(struct config *config, const struct setting *setting,
                                    const char *user, uint32_t uid, const char *value)
{
    struct named_quota *quota = named_quota_find(config, setting, uid);
    if (quota) {
        free(quota->key);
        free(quota->value);
    } else {
        config->named_quotas =
            xrealloc(config->named_quotas, config->named_quota_count + 1, sizeof(*quota));
        quota = &config->named_quotas[config->named_quota_count++];
    }
    struct text key;
    text_set(&key, "%s.%s", setting->key, user);
    *quota = (struct named_quota){uid, setting, 0, xstrdup(key.chars), xstrdup(value)};
    setting->parse(&quota->limit, value);
    return quota;
}

struct user_limits config_limits_of(const struct config *config, uint32_t uid)
{
    struct user_limits limits = config->per_user;
    for (size_t i = 0; i < config->named_quota_count; i++) {
        const struct named_quota *quota = &config->named_quotas[i];
        if (quota->uid == uid)
            memcpy((char *)&limits + offset_in_limits(quota->setting), &quota->limit,
                   sizeof(quota->limit));
    }
    return limits;
}

void named_quotas_swap(struct config *config, struct config *fresh)
{
    struct named_quota *old = config->named_quotas;
    size_t old_count = config->named_quota_count;
    for (size_t i = 0; i < old_count; i++)
        if (!named_quota_find(fresh, old[i].setting, old[i].uid))
            log_info("%s is no longer set", old[i].key);
    for (size_t i = 0; i < fresh->named_quota_count; i++) {
        const struct named_quota *quota = &fresh->named_quotas[i];
        const struct named_quota *before = named_quota_find(config, quota->setting, quota->uid);
        if (!before || before->limit != quota->limit)
            log_info("%s is now %s", quota->key, quota->value);
    }
    config->named_quotas = fresh->named_quotas;
    config->named_quota_count = fresh->named_quota_count;
    fresh->named_quotas = old;
    fresh->named_quota_count = old_count;
}

void named_quotas_free(struct config *config)
{
    for (size_t i = 0; i < config->named_quota_count; i++) {
        free(config->named_quotas[i].key);
        free(config->named_quotas[i].value);
    }
    free(config->named_quotas);
}
