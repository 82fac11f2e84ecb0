#include "daemon/config/load.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/config/file.h"
#include "proto/support/units.h"

struct loading {
    struct loaded_config *loaded;
    unsigned lines[SETTINGS_MAX]; /* where the file set each row */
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

static bool set(struct loaded_config *loaded, const struct setting *setting, const char *value,
                struct text *why)
{
    const char *expected = setting->parse((char *)&loaded->config + setting->offset, value);
    if (expected)
        text_set(why, "%s cannot be \"%.300s\": it takes %s", setting->key, value, expected);
    else
        remember(loaded, setting, value);
    return !expected;
}

static bool on_entry(void *user, const char *key, const char *value, unsigned line,
                     struct text *why)
{
    struct loading *loading = user;
    const struct setting *setting = config_find(key, why);
    if (!setting)
        return false;
    size_t row = row_of(setting);
    struct text before;
    text_set(&before, "%s", loading->loaded->values[row]);
    if (!set(loading->loaded, setting, value, why))
        return false;
    if (loading->lines[row] && strcmp(before.chars, loading->loaded->values[row]) != 0) {
        text_set(why, "line %u has set %s to %s already; remove one of the two",
                 loading->lines[row], setting->key, before.chars);
        return false;
    }
    loading->lines[row] = line;
    return true;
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
    bool valid = !path || config_file_read(path, on_entry, &(struct loading){loaded}, why);
    for (size_t i = 0; valid && i < count; i++)
        valid = !flags->values[i] || set(loaded, &settings[i], flags->values[i], why);
    return valid;
}

void config_unload(struct loaded_config *loaded)
{
    for (size_t i = 0; i < SETTINGS_MAX; i++)
        free(loaded->values[i]);
}

bool config_reload(struct loaded_config *loaded, struct text *why)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    struct loaded_config fresh;
    bool valid = config_load(&fresh, loaded->path, loaded->flags, why);
    for (size_t i = 0; valid && i < count; i++) {
        if (strcmp(fresh.values[i], loaded->values[i]) == 0)
            continue;
        if (settings[i].reloads && set(loaded, &settings[i], fresh.values[i], why))
            log_info("%s is now %s", settings[i].key, fresh.values[i]);
        else
            log_warning("%s = %s takes effect only at a restart", settings[i].key, fresh.values[i]);
    }
    config_unload(&fresh);
    return valid;
}
