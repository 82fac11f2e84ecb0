#include "daemon/config/flags.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

#define OPTIONS_MAX (2 * SETTINGS_MAX)

struct reading {
    char **argv;
    char **words; /* for getopt: the same, with each name spelled as in `options` */
    struct option options[OPTIONS_MAX];
    int own_count;
};

static bool is_option(const char *word)
{
    return strncmp(word, "--", 2) == 0;
}

static void list_options(struct reading *reading, const struct flag *own)
{
    struct option *option = reading->options;
    for (; own->name; own++, reading->own_count++)
        *option++ = (struct option){own->name, own->has_arg};
    size_t count;
    for (const struct setting *row = config_settings(&count); count--; row++)
        *option++ = (struct option){row->key, setting_takes(row, "yes|no") ? optional_argument
                                                                           : required_argument};
}

static void describe_mistake(const char *word, bool lacks_value, struct text *why)
{
    struct text name;
    text_set(&name, "%.*s", (int)strcspn(word, "="), word);
    if (lacks_value)
        text_set(why, "%s needs a value; see --help", word);
    else if (!is_option(word) || config_find(name.chars + 2, why))
        text_set(why, "unexpected argument \"%s\"; see --help", word);
}

static bool read_next(struct reading *reading, int argc, struct flag *own,
                      struct setting_flags *settings, struct text *why)
{
    int at = optind ? optind : 1;
    int index = 0;
    int found = getopt_long(argc, reading->words, "-:h", reading->options, &index);
    const struct option *option = &reading->options[index];
    const char *value =
        found || !optarg ? NULL : reading->argv[optind - 1] + (optarg - reading->words[optind - 1]);
    /* An abbreviation would stop working once another setting began in the same way. */
    bool known = found == 'h' || (found == 0 && option->name &&
                                  strcspn(reading->words[at] + 2, "=") == strlen(option->name));
    if (!known || (optind > at + 1 && is_option(value))) {
        describe_mistake(reading->argv[at], known || found == ':', why);
        optind = at + 1;
        return false;
    }
    if (index < reading->own_count) {
        own[index].value = value;
        own[index].given++;
        return true;
    }
    if (!value) /* a switch, whose value may still follow */
        value = optind < argc && *reading->argv[optind] != '-' ? reading->argv[optind++] : "yes";
    settings->values[index - reading->own_count] = value;
    return true;
}

bool flags_read(int argc, char **argv, struct flag *own, struct setting_flags *settings,
                struct text *why)
{
    struct reading reading = {argv, xcalloc((size_t)argc + 1, sizeof(char *))};
    list_options(&reading, own);
    for (int i = 0; i < argc; i++) {
        reading.words[i] = xstrdup(argv[i]);
        if (is_option(argv[i]))
            config_spell_key(reading.words[i] + 2);
    }
    *settings = (struct setting_flags){0};
    bool valid = true;
    struct text later;
    for (optind = 0; argc > 1 && optind < argc;)
        valid &= read_next(&reading, argc, own, settings, valid ? why : &later);
    for (int i = 0; i < argc; i++)
        free(reading.words[i]);
    free(reading.words);
    return valid;
}
