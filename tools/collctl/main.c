#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/support/descriptor.h"
#include "proto/version.h"
#include "tools/collctl/collctl.h"

/* The help, the manual page and the shell's completion all come from this table, and from what each
 * command prints for --help. packaging/man/commands.sh says how to lay that out. */
static const struct command {
    const char *name;
    int (*run)(const struct globals *globals, int argc, char **argv);
    const char *summary;
    const char *examples; /* lines for a shell */
} commands[] = {
    {"status", command_status, "Shows the daemon. This is the default.",
     "collctl status --json\n"
     "collctl status --hosts 'node[001-500]'"},
    {"top", command_top, "Shows each group's throughput and waiting, live.",
     "collctl top --interval 5s --hosts node1,node2\n"
     "collctl top --count 60 --json >rates.jsonl"},
    {"metrics", command_metrics, "Prints the metrics, in Prometheus's format.",
     "collctl metrics | grep oldest"},
    {"cordon", command_cordon, "Refuses new jobs on this host, and lets running ones go on.",
     "sudo collctl cordon 'a fan has failed'"},
    {"uncordon", command_uncordon, "Takes new jobs again.", "sudo collctl uncordon"},
    {"drain", command_drain, "Lets the calls in flight or whole jobs finish, and stops the daemon.",
     "sudo collctl drain\n"
     "sudo collctl drain --jobs"},
    {"upgrade", command_upgrade, "Replaces the daemon's binary under its running jobs.",
     "sudo collctl upgrade --timeout 5m"},
    {"groups", command_groups, "Lists the groups on this host, or on others.",
     "collctl groups --all\n"
     "collctl groups --hosts @hosts.txt"},
    {"why", command_why, "Says what holds a group up, or what broke it.",
     "collctl why train\n"
     "collctl why --hosts \"$SLURM_JOB_NODELIST\""},
    {"ops", command_ops, "Lists the operations in flight, and who has called each.",
     "collctl ops train"},
    {"peers", command_peers, "Lists the daemons that share a group with this one.",
     "collctl peers"},
    {"ping", command_ping, "Checks the way to another host, and measures it.",
     "collctl ping node2"},
    {"trace", command_trace, "Writes recent calls as a trace for Perfetto.",
     "collctl trace train >train.json"},
    {"abort", command_abort, "Breaks a group, so that its calls return.",
     "collctl abort train 'node2 goes down'"},
    {"devices", command_devices, "Lists the GPUs, with their memory, peers and streams.",
     "collctl devices"},
    {"run", command_run, "Starts a program once for each rank.",
     "collctl run -n 4 -- python3 train.py\n"
     "collctl run -n 4 --nccl -- ./train        # its NCCL calls run on colld\n"
     "collctl run -n 4 --torch -- python3 train.py\n"
     "collctl run -n 4 --daemons 2 -- ./train   # as if on two hosts"},
    {"embed", command_embed, "Starts a daemon for one job, on a host that has no service.",
     "COLLD_SOCKET=$(collctl embed) mpirun -n 4 ./train"},
    {"bench", command_bench, "Times a collective over a range of sizes, and checks its results.",
     "collctl bench all_gather -n 8 --max-bytes 256M\n"
     "srun collctl bench                        # across hosts"},
    {"selftest", command_selftest, "Checks and times colld on this host's GPUs.",
     "collctl selftest --quick"},
    {"certs", command_certs, "Makes and revokes the certificates of a cluster's hosts.",
     "collctl certs certs node1 node2\n"
     "collctl certs --revoke certs node2"},
    {"plan", command_plan, "Shows how a call would run on a given layout.",
     "collctl plan all_reduce --size 64M --hosts 3"},
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static void print_help(void)
{
    puts("Usage: collctl [--socket PATH] COMMAND [--json] [OPTION]...\n");
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        printf("  %-9s %s\n", commands[i].name, commands[i].summary);
    puts("\nThe socket defaults to $COLLD_SOCKET, then the user's own daemon, then the system's.\n"
         "`collctl COMMAND --help` has a command's options and examples, and `man collctl` all.");
}

static int print_command_help(const struct globals *globals, const struct command *command)
{
    int status = command->run(globals, 2, (char *[]){(char *)command->name, "--help", NULL});
    const char *line = command->examples;
    if (line)
        puts("\nExamples:");
    for (int length; line && *line; line += length + (line[length] == '\n')) {
        length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
    }
    return status;
}

static bool asks_for_help(const char *word)
{
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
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
    bool help_first = asks_for_help(argv[1]) || strcmp(argv[1], "help") == 0;
    if (help_first && argc == 2) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("collctl " COLLD_VERSION_STRING);
        return EXIT_SUCCESS;
    }
    const char *name = argv[1 + help_first];
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++)
        if (strcmp(name, command->name) == 0)
            return help_first || asks_for_help(argv[2])
                       ? print_command_help(&globals, command)
                       : command->run(&globals, argc - 1, argv + 1);
    return complain(EXIT_USAGE, "there is no command \"%s\"; see `collctl --help`", name);
}
