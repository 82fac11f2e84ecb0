#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/support/descriptor.h"
#include "proto/version.h"
#include "tools/collctl/collctl.h"

static const struct command {
    const char *name;
    int (*run)(const struct globals *globals, int argc, char **argv);
    const char *summary;
} commands[] = {
    {"status", command_status, "Shows the daemon. This is the default."},
    {"top", command_top, "Shows each group's throughput and waiting, live."},
    {"metrics", command_metrics, "Prints the metrics, in Prometheus's format."},
    {"drain", command_drain, "Lets the calls in flight finish, and stops the daemon."},
    {"groups", command_groups, "Lists the groups on this host."},
    {"why", command_why, "Says what holds a group up, or what broke it."},
    {"ops", command_ops, "Lists the operations in flight, and who has called each."},
    {"peers", command_peers, "Lists the daemons that share a group with this one."},
    {"trace", command_trace, "Writes recent calls as a trace for Perfetto."},
    {"abort", command_abort, "Breaks a group, so that its calls return."},
    {"devices", command_devices, "Lists the GPUs, with their memory, peers and streams."},
    {"run", command_run, "Starts a program once for each rank."},
    {"bench", command_bench, "Times a collective over a range of sizes, and checks its results."},
    {"selftest", command_selftest, "Checks and times colld on this host's GPUs."},
    {"certs", command_certs,
     "Makes a cluster's certificate authority and its hosts' certificates."},
    {"plan", command_plan, "Shows how a call would run on a given layout."},
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static void print_help(void)
{
    puts("Usage: collctl [--socket PATH] COMMAND [--json] [OPTION]...\n");
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        printf("  %-9s %s\n", commands[i].name, commands[i].summary);
    puts("\nThe socket defaults to $COLLD_SOCKET, then the user's own daemon, then the system's.\n"
         "`collctl COMMAND --help` lists a command's options.");
}

/* Removes the global options from the words before any "--". Returns how many words are left. */
static int take_globals(struct globals *globals, int argc, char **argv)
{
    int kept = 1;
    bool theirs = false;
    for (int at = 1; at < argc; at++) {
        theirs |= strcmp(argv[at], "--") == 0;
        if (!theirs && strcmp(argv[at], "--json") == 0)
            globals->json = true;
        else if (!theirs && strncmp(argv[at], "--socket=", 9) == 0)
            globals->socket = argv[at] + 9;
        else if (!theirs && strcmp(argv[at], "--socket") == 0 && at + 1 < argc)
            globals->socket = argv[++at];
        else
            argv[kept++] = argv[at];
        theirs |= kept == 2 && strcmp(argv[1], "run") == 0; /* the rest may be the program's */
    }
    argv[kept] = NULL;
    return kept;
}

int main(int argc, char **argv)
{
    struct globals globals = {0};
    descriptor_hold_standard();
    argc = take_globals(&globals, argc, argv);
    if (argc == 1)
        return command_status(&globals, 1, argv);
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("collctl " COLLD_VERSION_STRING);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(&globals, argc - 1, argv + 1);
    return complain(EXIT_USAGE, "there is no command \"%s\"; see `collctl --help`", argv[1]);
}
