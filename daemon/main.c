#include <stdlib.h>
#include <string.h>

#include "daemon/config/print.h"
#include "daemon/explain.h"
#include "daemon/process/daemon.h"
#include "daemon/process/ports.h"
#include "proto/rpc/log.h"
#include "proto/version.h"

#define EXIT_USAGE 2

static void print_help(void)
{
    puts("Usage: colld [--config FILE] [--SETTING VALUE]... [--check]\n"
         "       colld plan --help\n\n"
         "Runs this host's collective communication daemon, in the foreground.\n\n"
         "  --config FILE     reads settings from FILE; flags override them\n"
         "  --check           prints the effective settings, or what is wrong with them\n"
         "  --defaults        prints an annotated configuration file\n"
         "  --defaults=roff   prints the same for a manual page\n"
         "  --help, --version\n\n"
         "Settings:");
    config_print_flags();
}

static void print_version(void)
{
    puts("colld " COLLD_VERSION_STRING);
}

static const struct {
    const char *flag;
    void (*print)(void);
} reports[] = {
    {"--help", print_help},
    {"-h", print_help},
    {"--version", print_version},
    {"--defaults", config_print_defaults},
    {"--defaults=roff", config_print_roff},
    {NULL, NULL},
};

/* Returns whether the word was there. */
static bool remove_word(char **words, const char *word)
{
    char **kept = words;
    for (; *words; words++)
        if (strcmp(*words, word) != 0)
            *kept++ = *words;
    *kept = NULL;
    return kept != words;
}

/* What gRPC calls an error is mostly a peer's doing, and the daemon carries on. */
static void log_for_grpc(bool is_error, const char *message)
{
    log_write(is_error ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "gRPC: %s", message);
}

static int finish_printing(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    log_error("cannot write to standard output");
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct loaded_config loaded;
    struct text why;
    log_detect_journal();
    if (argc > 1 && strcmp(argv[1], "plan") == 0) {
        config_init(&loaded.config);
        return explain_plan(&loaded.config, argv + 2);
    }
    char **flags = argv + (argc > 0);
    for (size_t i = 0; reports[i].flag; i++) {
        if (remove_word(flags, reports[i].flag)) {
            reports[i].print();
            return finish_printing();
        }
    }
    bool check = remove_word(flags, "--check");
    int status = EXIT_USAGE;
    if (!config_load(&loaded, flags, &why) || (check && !ports_check(&loaded.config, &why))) {
        log_error("%s", why.chars);
    } else if (check) {
        config_print_values(&loaded);
        status = finish_printing();
    } else {
        log_set_level(loaded.config.log_level);
        rpc_log_to(log_for_grpc);
        status = daemon_run(&loaded);
    }
    config_unload(&loaded);
    return status;
}
