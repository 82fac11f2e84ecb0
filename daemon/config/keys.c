/* Finds a setting by its key, as people type it. */
#include <ctype.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/config/config.h"

#define KEY_MAX 64

/* The edit distance, counting only what it takes to turn `typed` into some part of `key` when
 * `anywhere` is set. */
static size_t distance(const char *typed, const char *key, bool anywhere)
{
    size_t row[KEY_MAX];
    size_t length = strnlen(key, KEY_MAX - 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = anywhere ? 0 : j;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t best =
                min_u64(diagonal + (*typed != key[j - 1]), min_u64(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    size_t best = row[length];
    for (size_t j = 0; anywhere && j < length; j++)
        best = min_u64(best, row[j]);
    return best;
}

void config_spell_key(char *key)
{
    for (; *key && *key != '='; key++)
        *key = (char)(*key == '-' || *key == ' ' ? '_' : tolower((unsigned char)*key));
}

const struct setting *config_find(const char *key, struct text *why)
{
    char name[KEY_MAX];
    snprintf(name, sizeof(name), "%s", key);
    config_spell_key(name);
    size_t count;
    const struct setting *settings = config_settings(&count);
    const struct setting *nearest = settings;
    size_t least = SIZE_MAX;
    for (const struct setting *setting = settings; setting < settings + count; setting++) {
        /* "chunk" is nearer to chunk_size than to any key of its own length. */
        size_t score = 4 * distance(name, setting->key, true) + distance(name, setting->key, false);
        if (score == 0)
            return setting;
        if (score < least) {
            least = score;
            nearest = setting;
        }
    }
    text_set(why, "there is no setting \"%.80s\"; the nearest is %s, and `colld --help` lists all",
             key, nearest->key);
    return NULL;
}

bool setting_takes(const struct setting *setting, const char *placeholder)
{
    return strcmp(setting->placeholder, placeholder) == 0;
}
