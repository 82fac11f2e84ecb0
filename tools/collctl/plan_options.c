#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/units.h"
#include "proto/version.h"
#include "tools/collctl/plan.h"

enum {
    HELP,
    SIZE,
    COUNT,
    HOSTS,
    RANKS,
    LAYOUT,
    TYPE,
    OP,
    ROOT,
    ALGORITHM,
    CHANNELS,
    REPRODUCIBLE,
    KEYED
};

void plan_query_print_help(FILE *out)
{
    fputs("Usage: collctl plan COLLECTIVE [OPTION]...\n\n"
          "Shows how a call would run. No daemon is needed.\n\n"
          "  --size BYTES       of one rank's block, such as 16M (default 1M); or --count N\n"
          "  --hosts H          (default 2)\n"
          "  --ranks-per-host R (default 1)\n"
          "  --layout LIST      instead of both: each rank's host, such as 0,0,1,2,1\n"
          "  --type TYPE        (default f32)\n"
          "  --op OP            (default sum)\n"
          "  --root RANK        (default 0)\n"
          "  --algorithm NAME   direct, ring, tree or doubling (default: the cheapest)\n"
          "  --channels N\n"
          "  --reproducible     in a group with COLLD_REPRODUCIBLE\n"
          "  --keyed            as a call with a key\n"
          "  --json\n"
          "The daemon's --ring-offsets, --chunk-size, --link-latency and --link-bandwidth apply "
          "too.\n",
          out);
}

static bool invalid(struct text *why, const char *flag, const char *value)
{
    text_set(why, "%s cannot be \"%s\"; see `collctl plan --help`", flag, value);
    return false;
}

static bool read_number(const char *flag, const char *text, uint64_t most, uint64_t *value,
                        struct text *why)
{
    return (parse_number(text, value) && *value <= most) || invalid(why, flag, text);
}

static bool read_name(const char *flag, const char *text, const char *(*name_of)(unsigned),
                      uint8_t *value, struct text *why)
{
    int found = value_named(name_of, text);
    *value = (uint8_t)found;
    return found >= 0 || invalid(why, flag, text);
}

static bool read_layout(struct layout *layout, const struct flag *flags, struct text *why)
{
    uint64_t hosts = 0;
    uint64_t ranks = 0;
    uint32_t size = 0;
    if (!flags[LAYOUT].value &&
        (!read_number("--hosts", flags[HOSTS].value, GROUP_MAX_SIZE, &hosts, why) ||
         !read_number("--ranks-per-host", flags[RANKS].value, GROUP_MAX_SIZE, &ranks, why)))
        return false;
    uint32_t *host_of = xcalloc(GROUP_MAX_SIZE, sizeof(uint32_t));
    bool valid = true;
    for (const char *at = flags[LAYOUT].value; valid && at && *at; size++) {
        char *end;
        unsigned long host = strtoul(at, &end, 10);
        valid = end > at && host < GROUP_MAX_SIZE && size + 1 < GROUP_MAX_SIZE;
        host_of[size] = (uint32_t)host;
        hosts = max_u64(hosts, host + 1);
        at = end + (*end == ',');
    }
    if (!flags[LAYOUT].value) {
        valid = hosts * ranks <= GROUP_MAX_SIZE;
        for (; valid && size < hosts * ranks; size++)
            host_of[size] = (uint32_t)(size / ranks);
    }
    valid = valid && layout_init(layout, host_of, size, (uint32_t)hosts);
    free(host_of);
    text_set(why, "a layout has 1 to %d ranks, on hosts numbered from 0 with no gap",
             GROUP_MAX_SIZE);
    return valid;
}

static bool read_shape(struct plan_query *query, const struct flag *flags, struct text *why)
{
    struct shape *shape = &query->spec.shape;
    uint64_t root;
    uint64_t channels;
    uint64_t bytes;
    if (!read_name("--type", flags[TYPE].value, type_name, &shape->type, why) ||
        !read_name("--op", flags[OP].value, op_name, &shape->op, why) ||
        !read_name("--algorithm", flags[ALGORITHM].value, algorithm_name, &shape->algorithm, why) ||
        !read_number("--root", flags[ROOT].value, GROUP_MAX_SIZE, &root, why) ||
        !read_number("--channels", flags[CHANNELS].value, CHANNELS_MAX, &channels, why))
        return false;
    if (!parse_size(flags[SIZE].value, &bytes))
        return invalid(why, "--size", flags[SIZE].value);
    query->count = bytes / type_size(shape->type);
    if (flags[COUNT].value &&
        !read_number("--count", flags[COUNT].value, UINT64_MAX, &query->count, why))
        return false;
    shape->channels = (uint8_t)channels;
    shape->root = kind_has_root(shape->kind) ? (int32_t)root : 0;
    shape->op = kind_reduces(shape->kind) ? shape->op : 0;
    if (shape->kind == CALL_BARRIER)
        shape->type = 0;
    else if (!kind_count_arrays(shape->kind))
        shape->count = query->count;
    return true;
}

bool plan_query_init(struct plan_query *query, int argc, char **argv, struct text *why)
{
    struct flag flags[] = {[HELP] = {"help"},
                           [SIZE] = {"size", required_argument, "1M"},
                           [COUNT] = {"count", required_argument},
                           [HOSTS] = {"hosts", required_argument, "2"},
                           [RANKS] = {"ranks_per_host", required_argument, "1"},
                           [LAYOUT] = {"layout", required_argument},
                           [TYPE] = {"type", required_argument, "f32"},
                           [OP] = {"op", required_argument, "sum"},
                           [ROOT] = {"root", required_argument, "0"},
                           [ALGORITHM] = {"algorithm", required_argument, "auto"},
                           [CHANNELS] = {"channels", required_argument, "0"},
                           [REPRODUCIBLE] = {"reproducible"},
                           [KEYED] = {"keyed"},
                           {NULL}};
    struct setting_flags settings;
    bool valid = flags_read(argc, argv, flags, &settings, why);
    *query = (struct plan_query){
        .spec = {.reproducible = flags[REPRODUCIBLE].given, .keyed = flags[KEYED].given},
        .wants_help = flags[HELP].given || !strcmp(*argv, "--help") || !strcmp(*argv, "-h")};
    struct call_spec *spec = &query->spec;
    if (!read_name("the collective", *argv, kind_name, &spec->shape.kind, why) || !valid ||
        !config_load(&query->settings, NULL, &settings, why) ||
        !read_layout(&query->layout, flags, why) || !read_shape(query, flags, why))
        return false;
    if (kind_is_p2p(spec->shape.kind))
        return invalid(why, "the collective", *argv);
    spec->size = query->layout.size;
    size_t entries = (size_t)kind_count_arrays(spec->shape.kind) * spec->size;
    uint64_t *counts = entries ? xcalloc(entries, sizeof(uint64_t)) : NULL;
    for (size_t i = 0; i < entries; i++)
        counts[i] = query->count;
    spec->counts = counts;
    struct extents extents;
    return spec_check(spec, 0, &extents, why) == COLLD_OK;
}

void plan_query_fini(struct plan_query *query)
{
    free((void *)query->spec.counts);
    layout_fini(&query->layout);
    config_unload(&query->settings);
}
