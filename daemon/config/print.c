#include "daemon/config/print.h"

#include <string.h>

#define LINE_WIDTH 80

static struct text describe(const struct setting *setting)
{
    struct text help;
    text_set(&help, "%s%s", setting->help, setting->reloads ? " SIGHUP reloads it." : "");
    return help;
}

static void print_wrapped(const char *prefix, const char *text)
{
    size_t room = LINE_WIDTH - strlen(prefix);
    while (*text) {
        const char *space = strlen(text) > room ? memrchr(text, ' ', room + 1) : NULL;
        size_t length = space ? (size_t)(space - text) : strlen(text);
        printf("%s%.*s\n", prefix, (int)length, text);
        text += length + (space != NULL);
    }
}

static void print_assignment(const char *key, const char *value)
{
    size_t length = strlen(value);
    bool plain = !strpbrk(value, "#;'\"") && *value != ' ' && (!length || value[length - 1] != ' ');
    const char *quote = strchr(value, '"') ? "'" : "\"";
    if (plain)
        printf("%s =%s%s\n", key, length ? " " : "", value);
    else
        printf("%s = %s%s%s\n", key, quote, value, quote);
}

void config_print_flags(void)
{
    size_t count;
    for (const struct setting *setting = config_settings(&count); count--; setting++) {
        fputs("  --", stdout);
        for (const char *at = setting->key; *at; at++)
            putchar(*at == '_' ? '-' : *at);
        printf(" %s", setting->placeholder);
        if (*setting->initial)
            printf(" (default %s)", setting->initial);
        putchar('\n');
        print_wrapped("        ", describe(setting).chars);
    }
}

void config_print_values(const struct loaded_config *loaded)
{
    size_t count;
    const struct setting *settings = config_settings(&count);
    for (size_t i = 0; i < count; i++)
        print_assignment(settings[i].key, loaded->values[i]);
    const struct config *config = &loaded->config;
    for (size_t i = 0; i < config->named_quota_count; i++)
        print_assignment(config->named_quotas[i].key, config->named_quotas[i].value);
}

void config_print_defaults(void)
{
    puts("# colld's settings, each with its default; see colld.conf(5).\n"
         "# Put your own in conf.d/NAME.conf, beside this file. They override it.\n"
         "# After a change, `colld --config FILE --check` shows what the daemon will use.");
    size_t count;
    for (const struct setting *setting = config_settings(&count); count--; setting++) {
        putchar('\n');
        print_wrapped("# ", describe(setting).chars);
        putchar('#');
        print_assignment(setting->key, setting->initial);
    }
}

void config_print_roff(void)
{
    size_t count;
    for (const struct setting *setting = config_settings(&count); count--; setting++) {
        printf(".TP\n\\fB%s\\fP = \\fI%s\\fP", setting->key, setting->placeholder);
        if (*setting->initial)
            printf(" (default \\fB%s\\fP)", setting->initial);
        printf("\n\\&%s\n", describe(setting).chars);
    }
}
