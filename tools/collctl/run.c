#include <getopt.h>
#include <limits.h>
#include <stdio.h>

#include "proto/version.h"
#include "tools/collctl/launch.h"

static const char usage[] =
    "Usage: collctl run -n N [OPTION]... -- PROGRAM [ARGUMENT]...\n\n"
    "Starts N ranks with COLLD_SOCKET, COLLD_COORDINATOR, COLLD_GROUP, COLLD_RANK and COLLD_SIZE\n"
    "set, and exits with the status of the first one that fails.\n\n"
    "  -n, --ranks N   how many\n"
    "  --daemons D     spread them in blocks over D private daemons on loopback. Without this the\n"
    "                  running daemon is used, or one private daemon if there is none\n"
    "  --keep-going    when a rank fails, do not end the others after 5 seconds\n"
    "  --nccl          preload colld's libnccl.so.2, so that a program's NCCL calls run on colld\n"
    "  --torch         also set RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and\n"
    "                  MASTER_PORT, as torchrun does\n";

int command_run(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {
        {"ranks", required_argument, NULL, 'n'},  {"daemons", required_argument, NULL, 'd'},
        {"socket", required_argument, NULL, 's'}, {"keep-going", no_argument, NULL, 'k'},
        {"nccl", no_argument, NULL, 'N'},         {"torch", no_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},         {0}};
    struct job job = {.socket = globals->socket};
    char front[PATH_MAX];
    uint64_t ranks = 0;
    uint64_t daemons = 0;
    for (int option; (option = getopt_long(argc, argv, "+n:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option == '?' ||
            (option == 'n' && !option_number("-n", optarg, 1, GROUP_MAX_SIZE, &ranks)) ||
            (option == 'd' && !option_number("--daemons", optarg, 1, DAEMONS_MAX, &daemons)))
            return EXIT_USAGE;
        if (option == 's')
            job.socket = optarg;
        job.keep_going |= option == 'k';
        if (option == 'N' && !(job.preload = find_nccl_front(front)))
            return EXIT_FAILURE;
        job.like_torchrun |= option == 't';
    }
    if (!ranks || optind == argc)
        return complain(EXIT_USAGE,
                        "run needs -n N and a program, as in `collctl run -n 4 -- ./train`");
    if (daemons > ranks)
        return complain(EXIT_USAGE,
                        "--daemons cannot be more than -n, or a daemon would have no rank");
    job.ranks = (uint32_t)ranks;
    job.daemons = (uint32_t)daemons;
    job.argv = argv + optind;
    return launch(&job);
}
