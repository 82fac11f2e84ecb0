/* collctl selftest: each check is a job of its own, on private daemons, so that one that hangs or
 * poisons its processes leaves the rest to run. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/cuda/driver.h"
#include "proto/support/clock.h"
#include "tools/collctl/launch.h"
#include "tools/collctl/selftest/checks.h"

#define RANKS_MAX 8
#define LIMIT_SECONDS 60

static const char usage[] =
    "Usage: collctl selftest [OPTION]... [CHECK]...\n\n"
    "Checks colld on this host's GPUs, with private daemons. The checks are release, users, "
    "switch,\n"
    "parked, client-death, daemon-death, values, network, speed and nccl. By default all run.\n\n"
    "  -n, --ranks N        for values, network and speed (default: one a GPU, 2 to 8)\n"
    "  --quick              small buffers and few rounds\n";

struct selftest {
    uint64_t ranks;
    bool quick, as_rank;
    char **names; /* of the checks to run, up to a NULL */
};

#ifdef COLLD_CUDA_TOOLKIT

/* Besides a number of ranks. A bare check is one process, which does not use colld. */
enum { AS_ASKED = 0, EACH_GPU = -1, BARE = 1 };

static const struct check {
    const char *name;
    bool (*run)(struct bench *bench, bool quick);
    int ranks;
    uint32_t daemons;
    const char *claim;
    const char *(*obstacle)(void);
} checks[] = {
    {"release", check_release, BARE, 1,
     "another process releases a stream, which then sees its data"},
    {"users", check_users, BARE, 1, "so it does when the two belong to different users",
     users_obstacle},
    {"switch", check_switch, BARE, 1, "a GPU's switch between two processes is timed"},
    {"parked", check_parked, 2, 1, "the daemon's kernels run while the clients' streams wait"},
    {"client-death", check_client_death, 2, 1,
     "a dead client frees the stream, with no late write"},
    {"daemon-death", check_daemon_death, 2, 1,
     "a dead daemon frees the stream, with no late write"},
    {"values", check_values, AS_ASKED, 1, "every collective, type and kind of memory is exact"},
    {"network", check_values, AS_ASKED, 2, "so they are across two daemons"},
    {"speed", check_speed, AS_ASKED, 1, "all_reduce is timed beside a plain device copy"},
    {"nccl", check_nccl, EACH_GPU, 1, "the NCCL engine is exact on the same memory", nccl_obstacle},
};

#define CHECKS_END (checks + sizeof(checks) / sizeof(checks[0]))

static const struct check *check_named(const char *name)
{
    for (const struct check *check = checks; check < CHECKS_END; check++)
        if (strcmp(name, check->name) == 0)
            return check;
    return NULL;
}

static void give_up(int signal)
{
    static const char message[] = "collctl: the check hangs\n";
    (void)signal;
    _exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? EXIT_USAGE : EXIT_FAILURE);
}

static int run_rank(const struct check *check, bool quick)
{
    struct bench bench = {.kind = CALL_ALL_REDUCE,
                          .type = COLLD_F32,
                          .op = COLLD_SUM,
                          .cuda = true,
                          .max_bytes = quick ? 2 << 20 : 128 << 20};
    signal(SIGALRM, give_up);
    alarm(LIMIT_SECONDS);
    if (check->ranks == BARE)
        return !check->run(NULL, quick);
    bool passed = bench_open(&bench, NULL) && check->run(&bench, quick);
    bench_close(&bench);
    return !passed;
}

/* Returns how many there are, or zero after complaining. */
static int list_gpus(void)
{
    struct text why;
    const struct cuda_driver *cuda = cuda_driver(&why);
    int count = 0, version = 0;
    if (!cuda || !cuda_succeeded(cuda->DeviceGetCount(&count), "cuDeviceGetCount", &why))
        return complain(0, "%s", why.chars);
    cuda->DriverGetVersion(&version);
    printf("CUDA driver %d.%d\n", version / 1000, version % 1000 / 10);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        char name[128] = "";
        size_t bytes = 0;
        cuda->DeviceGetName(name, sizeof(name), ordinal);
        cuda->DeviceTotalMem(&bytes, ordinal);
        printf("GPU %d: %s, %zu MiB\n", ordinal, name, bytes >> 20);
    }
    return count ? count : complain(0, "the CUDA driver shows no GPU");
}

static bool is_wanted(const struct selftest *test, const struct check *check)
{
    for (char **name = test->names; *name; name++)
        if (strcmp(*name, check->name) == 0)
            return true;
    return !*test->names;
}

static int run_job(const struct selftest *test, const struct check *check, int gpus)
{
    int ranks = check->ranks == AS_ASKED ? (int)test->ranks : check->ranks;
    char self[PATH_MAX];
    sibling_path("collctl", self);
    char *words[] = {
        self, "selftest", "--as-rank", (char *)check->name, test->quick ? "--quick" : NULL, NULL};
    return launch(&(struct job){.ranks = (uint32_t)(ranks == EACH_GPU ? gpus : ranks),
                                .daemons = check->daemons,
                                .argv = words});
}

static int run_checks(struct selftest *test)
{
    uint64_t start = clock_now();
    int gpus = list_gpus(), passed = 0, failed = 0, skipped = 0;
    if (!gpus)
        return EXIT_FAILURE;
    if (!test->ranks)
        test->ranks = gpus < 2 ? 2 : gpus < RANKS_MAX ? gpus : RANKS_MAX;
    for (const struct check *check = checks; check < CHECKS_END; check++) {
        if (!is_wanted(test, check))
            continue;
        printf("\n%s: %s\n", check->name, check->claim);
        const char *obstacle = check->obstacle ? check->obstacle() : NULL;
        if (obstacle) {
            printf("  skipped: %s\n", obstacle);
            skipped++;
            continue;
        }
        int status = run_job(test, check, gpus);
        if (status == 128 + SIGINT || status == 128 + SIGTERM || status == 128 + SIGHUP)
            return status;
        puts(status ? "  FAILED" : "  ok");
        failed += status != 0;
        passed += status == 0;
    }
    printf("\n%d passed, %d failed, %d skipped, in %.0f s\n", passed, failed, skipped,
           (double)(clock_now() - start) / 1e9);
    return failed != 0;
}

static int run(struct selftest *test)
{
    for (char **name = test->names; *name; name++)
        if (!check_named(*name))
            return complain(EXIT_USAGE, "there is no check \"%s\"; see `collctl selftest --help`",
                            *name);
    if (test->as_rank && *test->names)
        return run_rank(check_named(*test->names), test->quick);
    return run_checks(test);
}

#else

static int run(struct selftest *test)
{
    struct text why;
    (void)test;
    cuda_driver(&why);
    return complain(EXIT_FAILURE, "%s", why.chars);
}

#endif

int command_selftest(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"ranks", required_argument, NULL, 'n'},
                                            {"quick", no_argument, NULL, 'Q'},
                                            {"as-rank", no_argument, NULL, 'K'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct selftest test = {0};
    for (int option; (option = getopt_long(argc, argv, "n:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option == '?' || (option == 'n' && !option_number("-n", optarg, 2, 64, &test.ranks)))
            return EXIT_USAGE;
        test.quick |= option == 'Q';
        test.as_rank |= option == 'K';
    }
    if (globals->socket || globals->json)
        return complain(EXIT_USAGE, "selftest takes neither --socket nor --json");
    test.names = argv + optind;
    setvbuf(stdout, NULL, _IOLBF, 0);
    return run(&test);
}
