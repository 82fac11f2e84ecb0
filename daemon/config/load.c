#include "daemon/config/load.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/config/file.h"
#include "daemon/config/folder.h"
#include "daemon/config/named_quota.h"
#include "proto/support/units.h"

/* Of one file. */
struct loading {
    struct loaded_config *loaded;
    const char *path;
    /* Where it has set each row of the table, and after SETTINGS_MAX each named quota. */
    unsigned *lines;
    size_t capacity;
};

/* Equal values get equal spellings, so that they can be printed and compared. */
static struct text spell(const struct setting *setting, const struct config *config,
                         const char *value)
{
    const char *field = (const char *)config + setting->offset;
    struct text out;
    uint64_t amount;
    text_set(&out, "%s", field == config->socket ? field : value);
    if (setting_takes(setting, "yes|no") && strcasecmp(value, "auto") != 0)
        text_set(&out, "%s", *field ? "yes" : "no");
    else if (setting_takes(setting, "TIME") && parse_duration(value, &amount) &&
             amount % MICROSECOND == 0)
        spell_duration(&out, amount);
    else if (setting_takes(setting, "SIZE") && parse_size(value, &amount))
        spell_size(&out, amount);
    else if (setting_takes(setting, "N") && parse_number(value, &amount))
        text_set(&out, "%" PRIu64, amount);
    else if (setting_takes(setting, "N") || setting_takes(setting, "LEVEL") ||
             setting_takes(setting, "SIZE") || setting_takes(setting, "NAME") ||
             setting_takes(setting, "yes|no"))
        for (char *at = out.chars; *at; at++)
            *at = (char)tolower((unsigned char)*at);
    return out;
}

static size_t row_of(const struct setting *setting)
{
    return (size_t)(setting - config_settings(&(size_t){0}));
}

static void remember(struct loaded_config *loaded, const struct setting *setting, const char *value)
{
    char **slot = &loaded->values[row_of(setting)];
    free(*slot);
    *slot = xstrdup(spell(setting, &loaded->config, value).chars);
}

static bool parse(const struct setting *setting, void *field, const char *value, struct text *why)
{
    const char *expected = setting->parse(field, value);
    if (expected)
        text_set(why, "%s cannot be \"%.300s\": it takes %s", setting->key, value, expected);
    return !expected;
}

static bool set(struct loaded_config *loaded, const struct setting *setting, const char *value,
                struct text *why)
{
    if (!parse(setting, (char *)&loaded->config + setting->offset, value, why))
        return false;
    remember(loaded, setting, value);
    return true;
}

/* Notes where a file sets something. False if it has given that another value before. */
static bool note_line(struct loading *loading, size_t index, unsigned line, const char *key,
                      const char *before, const char *now, struct text *why)
{
    size_t zeroed = loading->capacity;
    loading->lines = xreserve(loading->lines, &loading->capacity, index + 1, sizeof(unsigned));
    memset(loading->lines + zeroed, 0, (loading->capacity - zeroed) * sizeof(unsigned));
    if (loading->lines[index] && strcmp(before, now) != 0) {
        text_set(why, "line %u has set %s to %s already; remove one of the two",
                 loading->lines[index], key, before);
        return false;
    }
    loading->lines[index] = line;
    return true;
}

static bool set_for_user(struct loading *loading, const struct setting *setting, const char *user,
                         const char *value, unsigned line, struct text *why)
{
    struct loaded_config *loaded = loading->loaded;
    struct config *config = &loaded->config;
    if (!setting_is_quota(setting) || !*user) {
        text_set(why, "only a quota can name a user, as in user_max_memory.alice");
        return false;
    }
    if (!parse(setting, &(uint64_t){0}, value, why))
        return false;
    uint32_t uid;
    struct text login;
    text_set(&login, "%s", user);
    if (!user_find(&login, &uid)) {
        text_set(&loaded->unknown_user, "%s:%u: this host has no user \"%.100s\"", loading->path,
                 line, user);
        return true;
    }
    const struct named_quota *quota = named_quota_find(config, setting, uid);
    struct text before;
    text_set(&before, "%s", quota ? quota->value : "");
    quota = named_quota_set(config, setting, login.chars, uid, spell(setting, config, value).chars);
    return note_line(loading, SETTINGS_MAX + (size_t)(quota - config->named_quotas), line,
                     quota->key, before.chars, quota->value, why);
}

static bool on_entry(void *user, const char *key, const char *value, unsigned line,
                     struct text *why)
{
    struct loading *loading = user;
    const char *dot = strchrnul(key, '.');
    struct text name;
    text_set(&name, "%.*s", (int)(dot - key), key);
    const struct setting *setting = config_find(name.chars, why);
    if (!setting)
        return false;
    if (*dot)
        return set_for_user(loading, setting, dot + 1, value, line, why);
    size_t row = row_of(setting);
    struct text before;
    text_set(&before, "%s", loading->loaded->values[row]);
    return set(loading->loaded, setting, value, why) &&
           note_line(loading, row, line, setting->key, before.chars, loading->loaded->values[row],
                     why);
}

bool config_set(struct loaded_config *loaded, const char *key, const char *value, struct text *why)
{
    struct loading loading = {loaded, ""};
    bool valid = on_entry(&loading, key, value, 0, why);
    free(loading.lines);
    return valid;
}

static bool read_file(void *loaded, const char *path, struct text *why)
{
    struct loading loading = {loaded, path};
    bool valid = config_file_read(path, on_entry, &loading, why);
    free(loading.lines);
    return valid;
}

bool config_load(struct loaded_config *loaded, const char *path, const struct setting_flags *flags,
                 struct text *why)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    *loaded = (struct loaded_config){.path = path, .flags = flags};
    config_init(&loaded->config);
    for (size_t i = 0; i < count; i++)
        remember(loaded, &settings[i], settings[i].initial);
    bool valid =
        !path || (read_file(loaded, path, why) && config_folder_read(path, read_file, loaded, why));
    for (size_t i = 0; valid && i < count; i++)
        valid = !flags->values[i] || set(loaded, &settings[i], flags->values[i], why);
    return valid;
}

void config_unload(struct loaded_config *loaded)
{
    for (size_t i = 0; i < SETTINGS_MAX; i++)
        free(loaded->values[i]);
    named_quotas_free(&loaded->config);
}

bool config_wants_tls(const struct config *config)
{
    return *config->tls_ca || *config->tls_cert || *config->tls_key || *config->tls_crl;
}

bool config_is_for_tls(const char *key)
{
    return strncmp(key, "tls_", strlen("tls_")) == 0;
}

bool config_reload(struct loaded_config *loaded, struct text *why)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    struct loaded_config fresh;
    bool valid = config_load(&fresh, loaded->path, loaded->flags, why);
    bool keeps_tls = valid && config_wants_tls(&fresh.config) != config_wants_tls(&loaded->config);
    for (size_t i = 0; valid && i < count; i++) {
        if (strcmp(fresh.values[i], loaded->values[i]) == 0)
            continue;
        bool reloads = settings[i].reloads && !(keeps_tls && config_is_for_tls(settings[i].key));
        if (reloads && set(loaded, &settings[i], fresh.values[i], why))
            log_info("%s is now %s", settings[i].key, fresh.values[i]);
        else
            log_warning("%s = %s takes effect only at a restart", settings[i].key, fresh.values[i]);
    }
    if (valid)
        named_quotas_swap(&loaded->config, &fresh.config);
    if (valid && fresh.unknown_user.length)
        log_warning("%s", fresh.unknown_user.chars);
    config_unload(&fresh);
    return valid;
}
