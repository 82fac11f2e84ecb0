/* Quotas for one user, which a file sets as "user_max_memory.alice = 50%". */
#pragma once

#include "daemon/config/config.h"

bool setting_is_quota(const struct setting *setting);
/* `user` is a uid or a login name, which this may put in lower case. A name takes as long as the
 * host's user database does. */
bool user_find(struct text *user, uint32_t *uid);

/* NULL if the user has none of its own for that setting. */
struct named_quota *named_quota_find(const struct config *config, const struct setting *setting,
                                     uint32_t uid);
/* `value` is valid for the setting. Replaces the user's earlier one. */
struct named_quota *named_quota_set(struct config *config, const struct setting *setting,
                                    const char *user, uint32_t uid, const char *value);
/* Takes those of `fresh` in exchange for its own, and logs what has changed. */
void named_quotas_swap(struct config *config, struct config *fresh);
void named_quotas_free(struct config *config);
