/* The effective settings: the defaults, then the file that --config names, then those in the conf.d
 * beside it, then the flags. */
#pragma once

#include "daemon/config/flags.h"

struct loaded_config {
    struct config config;
    const char *path;
    const struct setting_flags *flags;
    char *values[SETTINGS_MAX]; /* for each row of the table, in its usual spelling */
    /* Unless empty, where a quota names a user whom this host does not know. It is left out. */
    struct text unknown_user;
};

/* Borrows `path`, which may be NULL, and `flags`. config_unload() must follow, whatever the result.
 */
bool config_load(struct loaded_config *loaded, const char *path, const struct setting_flags *flags,
                 struct text *why);
void config_unload(struct loaded_config *loaded);
/* Overrides whatever the file and the flags said. */
bool config_set(struct loaded_config *loaded, const char *key, const char *value, struct text *why);

bool config_wants_tls(const struct config *config);
/* Whether it is one of the settings that config_wants_tls() looks at. A running daemon takes new
 * certificates, but other daemons depend on whether it has any. */
bool config_is_for_tls(const char *key);

/* Reads the files again. Applies and logs the changes that a running daemon can take, and warns of
 * the others. On an error nothing changes. */
bool config_reload(struct loaded_config *loaded, struct text *why);
