#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/config/print.h"
#include "daemon/loop/log_writer.h"
#include "daemon/process/check.h"
#include "daemon/process/daemon.h"
#include "daemon/process/lifecycle.h"
#include "daemon/process/successor.h"
#include "proto/rpc/log.h"
#include "proto/support/descriptor.h"
#include "proto/support/sibling.h"
#include "proto/version.h"

static void print_help(void)
{
    puts("Usage: colld [--config FILE] [--SETTING VALUE]... [--check]\n"
         "       colld plan --help\n\n"
         "Runs this host's collective communication daemon, in the foreground.\n\n"
         "  --config FILE     reads FILE, then conf.d/*.conf beside it; flags override both\n"
         "  --check           prints the effective settings, or what is wrong with them\n"
         "  --defaults        prints an annotated configuration file\n"
         "  --defaults=roff   prints the same for a manual page\n"
         "  --help, --version\n\n"
         "Settings:");
    config_print_flags();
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

static int run_collctl(char **argv)
{
    char program[PATH_MAX];
    sibling_path("collctl", program);
    argv[0] = program;
    execvp(program, argv);
    log_error("cannot run %s: %s", program, strerror(errno));
    return EXIT_FAILURE;
}

static int refuse(const char *why)
{
    log_error("%s", why);
    return EXIT_USAGE;
}

static int serve(struct loaded_config *loaded, struct inheritance *inheritance)
{
    log_set_level(loaded->config.log_level);
    rpc_log_errors_only();
    int error = log_writer_start();
    if (error) {
        inheritance_refuse(inheritance, "cannot start a thread");
        log_error("cannot start a thread: %s", strerror(error));
        return EXIT_FAILURE;
    }
    rpc_log_to(log_for_grpc);
    int status = daemon_run(loaded, inheritance);
    log_flush();
    return status;
}

static int run_trial(const char *path, const struct setting_flags *flags)
{
    struct text why;
    if (!inheritance_try(path, flags, &why))
        return refuse(why.chars);
    fputs(TRIAL_PASSED, stdout);
    return finish_printing();
}

static int run(char **argv, const char *path, const struct setting_flags *flags, bool only_checks)
{
    struct loaded_config loaded;
    struct text why;
    int status;
    struct inheritance inheritance;
    inheritance_find(&inheritance, argv);
    bool valid = inheritance_load_settings(&inheritance, &loaded, path, flags, &why);
    if (!only_checks)
        lifecycle_block_signals(); /* the check may load a library that starts a thread */
    /* In an upgrade, the trial run has checked them. */
    if (!valid || (!inheritance.state && !settings_check(&loaded, only_checks, &why))) {
        inheritance_refuse(&inheritance, why.chars);
        status = refuse(why.chars);
    } else if (only_checks) {
        config_print_values(&loaded);
        status = finish_printing();
    } else {
        status = serve(&loaded, &inheritance);
    }
    config_unload(&loaded);
    inheritance_fini(&inheritance);
    return status;
}

int main(int argc, char **argv)
{
    enum { HELP, VERSION, DEFAULTS, CHECK, CONFIG, TRIAL };
    struct flag own[] = {{"help"},
                         {"version"},
                         {"defaults", optional_argument},
                         {"check"},
                         {"config", required_argument},
                         {TRIAL_FLAG},
                         {NULL}};
    struct setting_flags flags;
    struct text why;
    descriptor_hold_standard();
    log_detect_journal();
    if (argc > 1 && strcmp(argv[1], "plan") == 0)
        return run_collctl(argv);
    bool valid = flags_read(argc, argv, own, &flags, &why);
    if (own[HELP].given)
        print_help();
    else if (own[VERSION].given)
        puts("colld " COLLD_VERSION_STRING);
    else if (own[DEFAULTS].given && !own[DEFAULTS].value)
        config_print_defaults();
    else if (own[DEFAULTS].given && strcmp(own[DEFAULTS].value, "roff") == 0)
        config_print_roff();
    else if (own[DEFAULTS].given)
        return refuse("--defaults takes roff, or nothing");
    else if (!valid || own[CONFIG].given > 1)
        return refuse(valid ? "--config takes one file" : why.chars);
    else if (own[TRIAL].given)
        return run_trial(own[CONFIG].value, &flags);
    else
        return run(argv, own[CONFIG].value, &flags, own[CHECK].given);
    return finish_printing();
}
