#include "tools/collctl/pattern.h"

#include <math.h>
#include <string.h>

#include "proto/shape.h"

#define PERIOD 1009

/* At each index two ranks have a value from 1 to 4, and the rest one that changes nothing. */
static int input_at(const struct pattern *pattern, int rank, size_t index)
{
    size_t distance = ((size_t)rank + index) % (size_t)pattern->size;
    int value = (int)((index * index / 3 + (size_t)rank * 3) % 4) + 1;
    if (distance >= 2)
        value = pattern->op == COLLD_PROD;
    if (distance >= 2 && (pattern->op == COLLD_MIN || pattern->op == COLLD_BAND))
        value = 7;
    if (distance == 1 && pattern->op == COLLD_PROD)
        value = value % 2 + 1; /* so that the product fits in three bits */
    return pattern->type == COLLD_BOOL ? value % 2 : value;
}

static int combine(const struct pattern *pattern, int a, int b)
{
    switch (pattern->op) {
    case COLLD_PROD:
        return a * b;
    case COLLD_MIN:
        return a < b ? a : b;
    case COLLD_MAX:
        return a > b ? a : b;
    case COLLD_BAND:
        return a & b;
    case COLLD_BOR:
        return a | b;
    case COLLD_BXOR:
        return a ^ b;
    default:
        return pattern->type == COLLD_BOOL ? a | b : a + b;
    }
}

/* The nearest code of a small float format, for a value that is not negative and does not overflow.
 */
static uint64_t narrow_code(float value, int bias, int fraction_bits)
{
    int exponent = value > 0 && ilogbf(value) > 1 - bias ? ilogbf(value) : 1 - bias;
    long units = lrintf(ldexpf(value, fraction_bits - exponent));
    return (uint64_t)(units + ((long)(exponent + bias - 1) << fraction_bits));
}

static uint64_t encode(colld_type type, int value, int divisor)
{
    float single = (float)value / (float)divisor;
    double precise = (double)value / divisor;
    uint64_t bits = 0;
    switch (type) {
    case COLLD_F8E4M3:
        return narrow_code(single, 7, 3);
    case COLLD_F8E5M2:
        return narrow_code(single, 15, 2);
    case COLLD_F16:
        return narrow_code(single, 15, 10);
    case COLLD_BF16:
        return narrow_code(single, 127, 7);
    case COLLD_F32:
        memcpy(&bits, &single, sizeof(single));
        return bits;
    case COLLD_F64:
        memcpy(&bits, &precise, sizeof(precise));
        return bits;
    default:
        return (uint64_t)(value / divisor);
    }
}

static void make_period(const struct pattern *pattern, struct origin origin, char *period)
{
    size_t element = type_size(pattern->type);
    bool reduced = origin.rank == ORIGIN_ALL;
    for (size_t i = 0; i < PERIOD; i++) {
        size_t index = (origin.start + i) % PERIOD;
        int value = input_at(pattern, reduced ? 0 : origin.rank, index);
        for (int rank = 1; reduced && rank < pattern->size; rank++)
            value = combine(pattern, value, input_at(pattern, rank, index));
        uint64_t bits =
            encode(pattern->type, value, reduced && pattern->op == COLLD_AVG ? pattern->size : 1);
        memcpy(period + i * element, &bits, element);
    }
}

void pattern_fill(const struct pattern *pattern, struct origin origin, void *buffer, size_t count)
{
    char period[PERIOD * sizeof(uint64_t)];
    size_t element = type_size(pattern->type);
    make_period(pattern, origin, period);
    for (size_t at = 0; at < count; at += PERIOD)
        memcpy((char *)buffer + at * element, period,
               (count - at < PERIOD ? count - at : PERIOD) * element);
}

uint64_t pattern_count_wrong(const struct pattern *pattern, struct origin origin,
                             const void *buffer, size_t count)
{
    char period[PERIOD * sizeof(uint64_t)];
    size_t element = type_size(pattern->type);
    uint64_t wrong = 0;
    make_period(pattern, origin, period);
    for (size_t at = 0; at < count; at += PERIOD) {
        const char *got = (const char *)buffer + at * element;
        size_t bytes = (count - at < PERIOD ? count - at : PERIOD) * element;
        if (memcmp(got, period, bytes) == 0)
            continue;
        for (size_t i = 0; i < bytes; i += element)
            wrong += memcmp(got + i, period + i, element) != 0;
    }
    return wrong;
}
