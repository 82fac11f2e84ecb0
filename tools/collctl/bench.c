#include "tools/collctl/bench.h"

#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/launcher.h"
#include "proto/support/units.h"
#include "proto/version.h"
#include "tools/collctl/launch.h"

static const char usage[] =
    "Usage: collctl bench [COLLECTIVE] [OPTION]...\n\n"
    "Times a collective (default all_reduce) and checks its results. It starts its own ranks, "
    "unless\n"
    "a launcher has started it as one.\n\n"
    "  -n, --ranks N        (default 2)\n"
    "  --daemons D          spread them over D private daemons on loopback\n"
    "  -b, --min-bytes SIZE (default 8)\n"
    "  -e, --max-bytes SIZE (default 32M)\n"
    "  -f, --factor N       between sizes (default 4)\n"
    "  -i, --iterations N   (default: a fifth of a second's worth)\n"
    "  -d, --type TYPE      (default f32)\n"
    "  -o, --op OP          (default sum)\n"
    "  --algorithm NAME, --channels N, --reproducible\n"
    "  --cuda               put the buffers on the GPUs, taken in PCI order\n"
    "  --heap               use malloc's or cuMemAlloc's memory, not colld_alloc's\n"
    "  --registered         with --cuda: use cuMemAlloc's memory, and register it\n"
    "  --in-place\n";

struct setup {
    struct bench bench;
    uint64_t ranks, daemons;
    bool as_rank;
};

static bool option_size(const char *option, uint64_t *bytes)
{
    return (parse_size(optarg, bytes) && *bytes) ||
           complain(false, "%s takes a size such as 8 or 16M, not \"%s\"", option, optarg);
}

static int option_name(const char *what, const char *(*name_of)(unsigned), const char *name)
{
    int value = value_named(name_of, name);
    return value > 0 ? value : complain(0, "there is no %s \"%s\"", what, name);
}

static bool take_option(struct setup *setup, int option)
{
    struct bench *bench = &setup->bench;
    uint64_t channels;
    switch (option) {
    case 'n':
        return option_number("-n", optarg, 1, GROUP_MAX_SIZE, &setup->ranks);
    case 'D':
        return option_number("--daemons", optarg, 1, DAEMONS_MAX, &setup->daemons);
    case 'b':
        return option_size("--min-bytes", &bench->min_bytes);
    case 'e':
        return option_size("--max-bytes", &bench->max_bytes);
    case 'f':
        return option_number("--factor", optarg, 2, 1 << 30, &bench->factor);
    case 'i':
        return option_number("--iterations", optarg, 1, 1 << 30, &bench->iterations);
    case 'd':
        return (bench->type = option_name("type", type_name, optarg));
    case 'o':
        return (bench->op = option_name("op", op_name, optarg));
    case 'A':
        bench->algorithm = optarg;
        return true;
    case 'C':
        return option_number("--channels", optarg, 1, CHANNELS_MAX, &channels) &&
               (bench->channels = (int)channels);
    case 'H':
    case 'G':
        bench->memory = option == 'H' ? BENCH_HEAP : BENCH_REGISTERED;
        return true;
    default:
        bench->cuda |= option == 'U';
        bench->in_place |= option == 'P';
        bench->reproducible |= option == 'R';
        setup->as_rank |= option == 'K';
        return option != '?';
    }
}

static void print_heading(const struct bench *bench)
{
    static const char *const memories[] = {"colld_alloc", "heap", "registered"};
    printf("# %s%s%s, %d ranks, %s%s buffers, %s\n", kind_name(bench->kind),
           kind_reduces(bench->kind) ? " " : "",
           kind_reduces(bench->kind) ? op_name(bench->op) : "", colld_size(bench->group),
           memories[bench->memory], bench->cuda ? " CUDA" : "",
           bench->in_place ? "in place" : "out of place");
    printf("#%11s %12s %7s %11s %8s %8s %7s  %s\n", "size", "count", "type", "time", "algbw",
           "busbw", "wrong", "algorithm");
    printf("#%11s %12s %7s %11s %8s %8s\n", "(B)", "(elements)", "", "(us)", "(GB/s)", "(GB/s)");
}

static void print_row(const struct bench *bench, const struct measurement *row, json_t *rows)
{
    double algbw = (double)row->bytes / row->seconds / 1e9;
    if (rows) {
        json_array_append_new(
            rows, json_pack("{sI sI ss sf sf sf sI ss}", "size", (json_int_t)row->bytes, "count",
                            (json_int_t)row->count, "type", type_name(bench->type), "time_us",
                            row->seconds * 1e6, "algbw", algbw, "busbw", algbw * row->bus_factor,
                            "wrong", (json_int_t)row->wrong, "algorithm", row->stats.algorithm));
        return;
    }
    printf("%12" PRIu64 " %12" PRIu64 " %7s %11.2f %8.2f %8.2f %7" PRIu64 "  %s\n", row->bytes,
           row->count, type_name(bench->type), row->seconds * 1e6, algbw, algbw * row->bus_factor,
           row->wrong, row->stats.algorithm);
    fflush(stdout);
}

static colld_status sweep(const struct bench *bench, bool json, uint64_t *wrong)
{
    bool prints = colld_rank(bench->group) == 0;
    json_t *rows = json ? json_array() : NULL;
    colld_status status = COLLD_OK;
    if (prints && !json)
        print_heading(bench);
    for (uint64_t bytes = bench->min_bytes; !status; bytes *= bench->factor) {
        struct measurement row;
        status = bench_measure(bench, bytes, &row);
        if (!status && prints)
            print_row(bench, &row, rows);
        *wrong += status ? 0 : row.wrong;
        if (bytes > bench->max_bytes / bench->factor || bench->kind == CALL_BARRIER)
            break;
    }
    json_t *report = json_pack("{ss si so}", "collective", kind_name(bench->kind), "ranks",
                               colld_size(bench->group), "results", rows);
    if (report && prints && !status && json_dumpf(report, stdout, JSON_INDENT(2)) == 0)
        putchar('\n');
    json_decref(report);
    return status;
}

static int run_rank(struct bench *bench, const struct globals *globals)
{
    uint64_t wrong = 0;
    int status = EXIT_FAILURE;
    if (bench_open(bench, globals->socket))
        status = sweep(bench, globals->json, &wrong) ? complain(status, "%s", bench_error(bench))
                                                     : wrong != 0;
    bench_close(bench);
    return status;
}

static int start_ranks(const struct setup *setup, const struct globals *globals, int argc,
                       char **argv)
{
    char self[PATH_MAX];
    char **words = xcalloc((size_t)argc + 4, sizeof(char *));
    sibling_path("collctl", self);
    words[0] = self;
    memcpy(words + 1, argv, (size_t)argc * sizeof(char *));
    words[argc + 1] = "--as-rank";
    words[argc + 2] = globals->json ? "--json" : NULL;
    struct job job = {.socket = globals->socket,
                      .ranks = (uint32_t)(setup->ranks ? setup->ranks : 2),
                      .daemons = (uint32_t)setup->daemons,
                      .argv = words};
    int status = job.daemons > job.ranks ? complain(EXIT_USAGE, "--daemons cannot be more than -n")
                                         : launch(&job);
    free(words);
    return status;
}

int command_bench(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"ranks", required_argument, NULL, 'n'},
                                            {"daemons", required_argument, NULL, 'D'},
                                            {"min-bytes", required_argument, NULL, 'b'},
                                            {"max-bytes", required_argument, NULL, 'e'},
                                            {"factor", required_argument, NULL, 'f'},
                                            {"iterations", required_argument, NULL, 'i'},
                                            {"type", required_argument, NULL, 'd'},
                                            {"op", required_argument, NULL, 'o'},
                                            {"algorithm", required_argument, NULL, 'A'},
                                            {"channels", required_argument, NULL, 'C'},
                                            {"reproducible", no_argument, NULL, 'R'},
                                            {"cuda", no_argument, NULL, 'U'},
                                            {"registered", no_argument, NULL, 'G'},
                                            {"heap", no_argument, NULL, 'H'},
                                            {"in-place", no_argument, NULL, 'P'},
                                            {"as-rank", no_argument, NULL, 'K'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct setup setup = {.bench = {.kind = CALL_ALL_REDUCE,
                                    .type = COLLD_F32,
                                    .op = COLLD_SUM,
                                    .min_bytes = 8,
                                    .factor = 4}};
    struct bench *bench = &setup.bench;
    for (int option; (option = getopt_long(argc, argv, "n:b:e:f:i:d:o:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (!take_option(&setup, option))
            return EXIT_USAGE;
    }
    if (optind < argc && !(bench->kind = option_name("collective", kind_name, argv[optind])))
        return EXIT_USAGE;
    if (optind + 1 < argc || kind_is_p2p(bench->kind))
        return complain(EXIT_USAGE, "bench takes one collective; see `collctl bench --help`");
    if (bench->memory == BENCH_REGISTERED && !bench->cuda)
        return complain(EXIT_USAGE, "--registered needs --cuda");
    if (!bench->max_bytes)
        bench->max_bytes = bench->min_bytes > 32 << 20 ? bench->min_bytes : 32 << 20;
    if (bench->min_bytes > bench->max_bytes)
        return complain(EXIT_USAGE, "--min-bytes is more than --max-bytes");
    if (setup.as_rank || (!setup.ranks && !setup.daemons && launcher_is_present()))
        return run_rank(bench, globals);
    return start_ranks(&setup, globals, argc, argv);
}
