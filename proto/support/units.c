#include "proto/support/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stddef.h>
#include <strings.h>

struct unit {
    const char *names[4];
    uint64_t scale;
};

static const struct unit sizes[] = {
    {{"", "b"}, 1},
    {{"K", "kb", "kib"}, UINT64_C(1) << 10},
    {{"M", "mb", "mib"}, UINT64_C(1) << 20},
    {{"G", "gb", "gib"}, UINT64_C(1) << 30},
    {{"T", "tb", "tib"}, UINT64_C(1) << 40},
    {{NULL}, 0},
};

static const struct unit durations[] = {
    {{"us"}, 1000},
    {{"ms"}, 1000000},
    {{"s", "sec", "second", "seconds"}, 1000000000},
    {{"m", "min", "minute", "minutes"}, UINT64_C(60000000000)},
    {{"h", "hour", "hours"}, UINT64_C(3600000000000)},
    {{NULL}, 0},
};

/* Returns what follows the digits; NULL if there are none or they overflow. */
static const char *read_digits(const char *at, uint64_t *value)
{
    if (!isdigit((unsigned char)*at))
        return NULL;
    for (*value = 0; isdigit((unsigned char)*at); at++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, *at - '0', value))
            return NULL;
    return at;
}

static uint64_t find_scale(const struct unit *units, const char *name)
{
    for (; units->scale; units++)
        for (size_t i = 0; i < 4 && units->names[i]; i++)
            if (strcasecmp(units->names[i], name) == 0)
                return units->scale;
    return 0;
}

static bool parse_scaled(const char *string, const struct unit *units, uint64_t *value)
{
    uint64_t whole;
    uint64_t fraction = 0;
    uint64_t denominator = 1;
    const char *at = read_digits(string, &whole);
    if (at && *at == '.') {
        const char *start = at + 1;
        at = read_digits(start, &fraction);
        if (!at || at - start > 6)
            return false;
        for (; start < at; start++)
            denominator *= 10;
    }
    if (!at)
        return false;
    while (*at == ' ' || *at == '\t')
        at++;
    uint64_t scale = whole == 0 && fraction == 0 && !*at ? 1 : find_scale(units, at);
    if (!scale || (scale == 1 && fraction))
        return false;
    return !__builtin_mul_overflow(whole, scale, value) &&
           !__builtin_add_overflow(*value, fraction * scale / denominator, value);
}

bool parse_number(const char *string, uint64_t *value)
{
    const char *end = read_digits(string, value);
    return end && !*end;
}

bool parse_size(const char *string, uint64_t *bytes)
{
    return parse_scaled(string, sizes, bytes);
}

bool parse_duration(const char *string, uint64_t *nanoseconds)
{
    return parse_scaled(string, durations, nanoseconds);
}

static void spell_scaled(struct text *text, const struct unit *units, uint64_t value)
{
    while (value && units[1].scale && value % units[1].scale == 0)
        units++;
    text_set(text, "%" PRIu64 "%s", value / units->scale, value ? units->names[0] : "");
}

void spell_size(struct text *text, uint64_t bytes)
{
    spell_scaled(text, sizes, bytes);
}

void spell_duration(struct text *text, uint64_t nanoseconds)
{
    spell_scaled(text, durations, nanoseconds);
}
