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
    unsigned *lines; /* where the file set each row */
};

struct unit {
    const char *name;
    uint64_t scale;
};

static const struct unit sizes[] = {
    {"T", UINT64_C(1) << 40}, {"G", 1 << 30}, {"M", 1 << 20}, {"K", 1 << 10}, {"", 1}};
static const struct unit durations[] = {{"h", 3600 * SECOND},
                                        {"m", 60 * SECOND},
                                        {"s", SECOND},
                                        {"ms", MILLISECOND},
                                        {"us", MICROSECOND}};

static void spell_amount(struct text *out, uint64_t amount, const struct unit units[5])
{
    for (size_t i = 0; i < 5; i++) {
        if (amount % units[i].scale == 0) {
            text_set(out, "%" PRIu64 "%s", amount / units[i].scale, amount ? units[i].name : "");
            return;
        }
    }
}

static bool takes(const struct setting *setting, const char *placeholder)
{
    return strcmp(setting->placeholder, placeholder) == 0;
}

/* Equal values get equal spellings, so that they can be printed and compared. */
static struct text spell(const struct setting *setting, const struct config *config,
                         const char *value)
{
    const char *field = (const char *)config + setting->offset;
    struct text out;
    uint64_t amount;
    text_set(&out, "%s", field == config->socket ? field : value);
    if (takes(setting, "yes|no") && strcasecmp(value, "auto") != 0)
        text_set(&out, "%s", *field ? "yes" : "no");
    else if (takes(setting, "TIME") && parse_duration(value, &amount))
        spell_amount(&out, amount, durations);
    else if (takes(setting, "SIZE") && parse_size(value, &amount))
        spell_amount(&out, amount, sizes);
    else if (takes(setting, "N") && parse_number(value, &amount))
        text_set(&out, "%" PRIu64, amount);
    else if (takes(setting, "N") || takes(setting, "LEVEL") || takes(setting, "SIZE") ||
             takes(setting, "NAME") || takes(setting, "yes|no"))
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
    if (!config_set(&loaded->config, setting->key, value, why))
        return false;
    remember(loaded, setting, value);
    return true;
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

/* Takes "--key value", "--key=value" or a bare "--key", whose value is NULL. */
static bool next_flag(char ***words, struct text *key, const char **value, struct text *why)
{
    const char *word = *(*words)++;
    if (strncmp(word, "--", 2) != 0) {
        text_set(why, "unexpected argument \"%s\"; see `colld --help`", word);
        return false;
    }
    const char *end = strchrnul(word, '=');
    text_set(key, "%.*s", (int)(end - word - 2), word + 2);
    *value = *end ? end + 1 : NULL;
    if (!*value && **words && strncmp(**words, "--", 2) != 0)
        *value = *(*words)++;
    return true;
}

static bool find_file(char **words, const char **path, struct text *why)
{
    while (*words) {
        struct text key;
        const char *value;
        if (!next_flag(&words, &key, &value, why))
            return false;
        if (strcmp(key.chars, "config") != 0)
            continue;
        if (!value || *path) {
            text_set(why, "--config takes one file");
            return false;
        }
        *path = value;
    }
    return true;
}

static bool apply_flags(struct loaded_config *loaded, struct text *why)
{
    for (char **words = loaded->flags; *words;) {
        struct text key;
        const char *value;
        if (!next_flag(&words, &key, &value, why))
            return false;
        if (strcmp(key.chars, "config") == 0)
            continue;
        const struct setting *setting = config_find(key.chars, why);
        if (setting && !value && !takes(setting, "yes|no")) {
            text_set(why, "--%s needs a value: %s", key.chars, setting->placeholder);
            return false;
        }
        if (!setting || !set(loaded, setting, value ? value : "yes", why))
            return false;
    }
    return true;
}

bool config_load(struct loaded_config *loaded, char **flags, struct text *why)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    config_init(&loaded->config);
    loaded->flags = flags;
    loaded->values = xcalloc(count, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        remember(loaded, &settings[i], settings[i].initial);

    const char *path = NULL;
    struct loading loading = {loaded, xcalloc(count, sizeof(unsigned))};
    bool valid = find_file(flags, &path, why) &&
                 (!path || config_file_read(path, on_entry, &loading, why)) &&
                 apply_flags(loaded, why);
    free(loading.lines);
    return valid;
}

void config_unload(struct loaded_config *loaded)
{
    size_t count;
    config_settings(&count);
    for (size_t i = 0; i < count; i++)
        free(loaded->values[i]);
    free(loaded->values);
}

bool config_reload(struct loaded_config *loaded, struct text *why)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    struct loaded_config fresh;
    bool valid = config_load(&fresh, loaded->flags, why);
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
