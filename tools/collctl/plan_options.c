#include "tools/collctl/plan_options.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/units.h"
#include "proto/version.h"

struct option_values {
    const char *size, *count, *hosts, *ranks, *layout, *type, *op, *root, *algorithm, *channels;
};

void question_print_help(FILE *out)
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

static const char **value_for(struct option_values *values, const char *flag)
{
    const struct {
        const char *flag, **slot;
    } flags[] = {{"size", &values->size},
                 {"count", &values->count},
                 {"hosts", &values->hosts},
                 {"ranks-per-host", &values->ranks},
                 {"layout", &values->layout},
                 {"type", &values->type},
                 {"op", &values->op},
                 {"root", &values->root},
                 {"algorithm", &values->algorithm},
                 {"channels", &values->channels}};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (strcmp(flag, flags[i].flag) == 0)
            return flags[i].slot;
    return NULL;
}

static bool *switch_for(struct question *question, const char *word)
{
    if (strcmp(word, "--reproducible") == 0)
        return &question->spec.reproducible;
    if (strcmp(word, "--keyed") == 0)
        return &question->spec.keyed;
    return strcmp(word, "--json") == 0 ? &question->json : NULL;
}

static bool read_flags(struct question *question, struct option_values *values,
                       struct config *config, char **words, struct text *why)
{
    for (; *words; words++) {
        bool *is_on = switch_for(question, *words);
        if (is_on) {
            *is_on = true;
            continue;
        }
        char *flag = *words;
        char *value = strchr(flag, '=');
        if (value)
            *value++ = '\0';
        else if (words[1] && strncmp(words[1], "--", 2) != 0)
            value = *++words;
        if (strncmp(flag, "--", 2) != 0 || !value) {
            text_set(why, "\"%s\" is not an option with a value; see `collctl plan --help`", flag);
            return false;
        }
        const char **slot = value_for(values, flag + 2);
        if (slot)
            *slot = value;
        else if (!config_set(config, flag + 2, value, why))
            return false;
    }
    return true;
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

static bool read_layout(struct layout *layout, const struct option_values *values, struct text *why)
{
    uint64_t hosts = 0;
    uint64_t ranks = 0;
    uint32_t size = 0;
    if (!values->layout &&
        (!read_number("--hosts", values->hosts, GROUP_MAX_SIZE, &hosts, why) ||
         !read_number("--ranks-per-host", values->ranks, GROUP_MAX_SIZE, &ranks, why)))
        return false;
    uint32_t *host_of = xcalloc(GROUP_MAX_SIZE, sizeof(uint32_t));
    bool valid = true;
    for (const char *at = values->layout; valid && at && *at; size++) {
        char *end;
        unsigned long host = strtoul(at, &end, 10);
        valid = end > at && host < GROUP_MAX_SIZE && size + 1 < GROUP_MAX_SIZE;
        host_of[size] = (uint32_t)host;
        hosts = max_u64(hosts, host + 1);
        at = end + (*end == ',');
    }
    if (!values->layout) {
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

static bool read_shape(struct question *question, const struct option_values *values,
                       struct text *why)
{
    struct shape *shape = &question->spec.shape;
    uint64_t root;
    uint64_t channels;
    uint64_t bytes;
    if (!read_name("--type", values->type, type_name, &shape->type, why) ||
        !read_name("--op", values->op, op_name, &shape->op, why) ||
        !read_name("--algorithm", values->algorithm, algorithm_name, &shape->algorithm, why) ||
        !read_number("--root", values->root, GROUP_MAX_SIZE, &root, why) ||
        !read_number("--channels", values->channels, CHANNELS_MAX, &channels, why))
        return false;
    if (!parse_size(values->size, &bytes))
        return invalid(why, "--size", values->size);
    question->count = bytes / type_size(shape->type);
    if (values->count && !read_number("--count", values->count, UINT64_MAX, &question->count, why))
        return false;
    shape->channels = (uint8_t)channels;
    shape->root = kind_has_root(shape->kind) ? (int32_t)root : 0;
    shape->op = kind_reduces(shape->kind) ? shape->op : 0;
    if (shape->kind == CALL_BARRIER)
        shape->type = 0;
    else if (!kind_count_arrays(shape->kind))
        shape->count = question->count;
    return true;
}

bool question_init(struct question *question, struct config *config, char **words, struct text *why)
{
    struct option_values values = {.size = "1M",
                                   .hosts = "2",
                                   .ranks = "1",
                                   .type = "f32",
                                   .op = "sum",
                                   .root = "0",
                                   .algorithm = "auto",
                                   .channels = "0"};
    struct call_spec *spec = &question->spec;
    *question = (struct question){.tuning = &config->tuning};
    if (!read_name("the collective", *words, kind_name, &spec->shape.kind, why) ||
        !read_flags(question, &values, config, words + 1, why) ||
        !read_layout(&question->layout, &values, why) || !read_shape(question, &values, why))
        return false;
    if (kind_is_p2p(spec->shape.kind))
        return invalid(why, "the collective", *words);
    spec->size = question->layout.size;
    size_t entries = (size_t)kind_count_arrays(spec->shape.kind) * spec->size;
    uint64_t *counts = entries ? xcalloc(entries, sizeof(uint64_t)) : NULL;
    for (size_t i = 0; i < entries; i++)
        counts[i] = question->count;
    spec->counts = counts;
    struct extents extents;
    return spec_check(spec, 0, &extents, why) == COLLD_OK;
}

void question_fini(struct question *question)
{
    free((void *)question->spec.counts);
    layout_fini(&question->layout);
}
