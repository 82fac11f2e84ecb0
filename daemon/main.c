#include <stdlib.h>
#include <string.h>

#include "daemon/daemon.h"
#include "daemon/explain.h"
#include "proto/version.h"

#define EXIT_USAGE 2

static void print_help(void)
{
    puts("Usage: colld [--SETTING VALUE]...\n\n"
         "Runs this host's collective communication daemon, in the foreground.\n");
    config_print_flags(stdout);
    puts("  --help, --version");
}

/* Takes "--key value" or "--key=value". Returns how many words that was, or 0 and the reason. */
static int take_flag(struct config *config, char **words, struct text *why)
{
    if (strncmp(words[0], "--", 2) != 0) {
        text_set(why, "unexpected argument \"%s\"; see `colld --help`", words[0]);
        return 0;
    }
    char *key = words[0] + 2;
    const char *equals = strchr(key, '=');
    if (equals) {
        struct text name;
        text_set(&name, "%.*s", (int)(equals - key), key);
        return config_set(config, name.chars, equals + 1, why);
    }
    if (words[1] && strncmp(words[1], "--", 2) != 0)
        return config_set(config, key, words[1], why) ? 2 : 0;
    if (config_is_switch(key))
        return config_set(config, key, "yes", why);
    text_set(why, "--%s needs a value, if it is a setting; see `colld --help`", key);
    return 0;
}

int main(int argc, char **argv)
{
    struct config config;
    struct text why;
    config_init(&config);
    if (argc > 1 && strcmp(argv[1], "plan") == 0)
        return explain_plan(&config, argv + 2);
    for (int at = 1, taken; at < argc; at += taken) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help();
            return EXIT_SUCCESS;
        }
        if (strcmp(argv[at], "--version") == 0) {
            puts("colld " COLLD_VERSION_STRING);
            return EXIT_SUCCESS;
        }
        taken = take_flag(&config, argv + at, &why);
        if (!taken) {
            log_error("%s", why.chars);
            return EXIT_USAGE;
        }
    }
    log_set_level(config.log_level);
    return daemon_run(&config);
}
