#include "tests/support/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/process.h"

struct layout {
    int bits;
    bool is_signed;
    int exponent_bits, fraction_bits; /* zero for an integer */
    uint64_t nan;
};

static const struct layout layouts[] = {
    [COLLD_BOOL] = {8},
    [COLLD_I8] = {8, true},
    [COLLD_U8] = {8},
    [COLLD_I16] = {16, true},
    [COLLD_U16] = {16},
    [COLLD_I32] = {32, true},
    [COLLD_U32] = {32},
    [COLLD_I64] = {64, true},
    [COLLD_U64] = {64},
    [COLLD_F8E4M3] = {8, true, 4, 3, 0x7f},
    [COLLD_F8E5M2] = {8, true, 5, 2, 0x7e},
    [COLLD_F16] = {16, true, 5, 10, 0x7e00},
    [COLLD_BF16] = {16, true, 8, 7, 0x7fc0},
    [COLLD_F32] = {32, true, 8, 23, 0x7fc00000},
    [COLLD_F64] = {64, true, 11, 52, 0x7ff8000000000000},
};

static uint64_t ones(int bits)
{
    return bits ? UINT64_MAX >> (64 - bits) : 0;
}

static int bias_of(const struct layout *layout)
{
    return (int)ones(layout->exponent_bits - 1);
}

/* Without its sign. In f8e4m3, which has no infinity, too large is NaN. */
static uint64_t overflow_of(colld_type type)
{
    const struct layout *layout = &layouts[type];
    return type == COLLD_F8E4M3 ? layout->nan
                                : ones(layout->exponent_bits) << layout->fraction_bits;
}

size_t reference_size(colld_type type)
{
    return (size_t)layouts[type].bits / 8;
}

bool reference_defines(colld_type type, colld_op op)
{
    if (op == COLLD_BAND || op == COLLD_BOR || op == COLLD_BXOR)
        return !layouts[type].exponent_bits;
    return op != COLLD_AVG || type != COLLD_BOOL;
}

uint64_t reference_load(colld_type type, const void *buffer, size_t index)
{
    switch (layouts[type].bits) {
    case 8:
        return ((const uint8_t *)buffer)[index];
    case 16:
        return ((const uint16_t *)buffer)[index];
    case 32:
        return ((const uint32_t *)buffer)[index];
    default:
        return ((const uint64_t *)buffer)[index];
    }
}

void reference_store(colld_type type, void *buffer, size_t index, uint64_t bits)
{
    switch (layouts[type].bits) {
    case 8:
        ((uint8_t *)buffer)[index] = (uint8_t)bits;
        break;
    case 16:
        ((uint16_t *)buffer)[index] = (uint16_t)bits;
        break;
    case 32:
        ((uint32_t *)buffer)[index] = (uint32_t)bits;
        break;
    default:
        ((uint64_t *)buffer)[index] = bits;
    }
}

double reference_decode(colld_type type, uint64_t bits)
{
    const struct layout *layout = &layouts[type];
    uint64_t magnitude = bits & ones(layout->bits - 1);
    double sign = magnitude == bits ? 1 : -1;
    if (magnitude >= overflow_of(type))
        return magnitude == overflow_of(type) && type != COLLD_F8E4M3 ? sign * INFINITY : NAN;
    int exponent = (int)(magnitude >> layout->fraction_bits);
    uint64_t digits = magnitude & ones(layout->fraction_bits);
    if (exponent)
        digits += UINT64_C(1) << layout->fraction_bits;
    else
        exponent = 1;
    return sign * ldexp((double)digits, exponent - bias_of(layout) - layout->fraction_bits);
}

uint64_t reference_encode(colld_type type, double value)
{
    const struct layout *layout = &layouts[type];
    if (isnan(value))
        return layout->nan;
    uint64_t magnitude = isinf(value) ? overflow_of(type) : 0;
    if (isfinite(value) && value != 0) {
        int lowest = 1 - bias_of(layout);
        int exponent = ilogb(value) > lowest ? ilogb(value) : lowest;
        /* The leading digit, and a carry out of the fraction, each add one to the exponent. */
        uint64_t digits = (uint64_t)rint(ldexp(fabs(value), layout->fraction_bits - exponent));
        magnitude = ((uint64_t)(exponent - lowest) << layout->fraction_bits) + digits;
        if (magnitude > overflow_of(type))
            magnitude = overflow_of(type);
    }
    return signbit(value) ? magnitude | UINT64_C(1) << (layout->bits - 1) : magnitude;
}

static double apply_floats(colld_type type, colld_op op, double a, double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_lower = a < b || (a == b && signbit(a));
    if (op == COLLD_MIN)
        return a_is_lower ? a : b;
    if (op == COLLD_MAX)
        return a_is_lower ? b : a;
    if (type == COLLD_F64)
        return op == COLLD_PROD ? a * b : a + b;
    return op == COLLD_PROD ? (float)a * (float)b : (float)a + (float)b;
}

static uint64_t reduce_floats(colld_type type, colld_op op, const void *const *inputs,
                              size_t sources, size_t index)
{
    double result = reference_decode(type, reference_load(type, inputs[0], index));
    for (size_t source = 1; source < sources; source++) {
        uint64_t bits = reference_load(type, inputs[source], index);
        result = apply_floats(type, op, result, reference_decode(type, bits));
    }
    if (op == COLLD_AVG)
        result = type == COLLD_F64 ? result / (double)sources : (float)result / (float)sources;
    return reference_encode(type, result);
}

/* The low bits as a 64-bit number of the same value. */
static uint64_t extend(colld_type type, uint64_t bits)
{
    const struct layout *layout = &layouts[type];
    bits &= ones(layout->bits);
    if (type == COLLD_BOOL)
        return bits != 0;
    return layout->is_signed && bits > ones(layout->bits) / 2 ? bits | ~ones(layout->bits) : bits;
}

static uint64_t apply_integers(colld_type type, colld_op op, uint64_t a, uint64_t b)
{
    bool a_is_lower = layouts[type].is_signed ? (int64_t)a < (int64_t)b : a < b;
    switch (op) {
    case COLLD_PROD:
        return a * b;
    case COLLD_MIN:
        return a_is_lower ? a : b;
    case COLLD_MAX:
        return a_is_lower ? b : a;
    case COLLD_BAND:
        return a & b;
    case COLLD_BOR:
        return a | b;
    case COLLD_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static uint64_t reduce_integers(colld_type type, colld_op op, const void *const *inputs,
                                size_t sources, size_t index)
{
    uint64_t result = extend(type, reference_load(type, inputs[0], index));
    for (size_t source = 1; source < sources; source++) {
        uint64_t next = extend(type, reference_load(type, inputs[source], index));
        result = extend(type, apply_integers(type, op, result, next));
    }
    if (op != COLLD_AVG)
        return result;
    return layouts[type].is_signed ? (uint64_t)((int64_t)result / (int64_t)sources)
                                   : result / sources;
}

void reference_reduce(colld_type type, colld_op op, const void *const *inputs, size_t sources,
                      size_t count, void *out)
{
    for (size_t i = 0; i < count; i++)
        reference_store(type, out, i,
                        layouts[type].exponent_bits
                            ? reduce_floats(type, op, inputs, sources, i)
                            : reduce_integers(type, op, inputs, sources, i));
}

uint64_t reference_hash(uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t bits = (a + 1) * 0x9e3779b97f4a7c15 + b * 0xd1342543de82ef95 + c * 0x2545f4914f6cdd1d;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}

/* A random sign, and at most `digits` random digits after the point. */
static uint64_t make_float(const struct layout *layout, uint64_t random, int exponent, int digits)
{
    int zeros = digits < layout->fraction_bits ? layout->fraction_bits - digits : 0;
    return (random >> 63) << (layout->bits - 1) |
           (uint64_t)(bias_of(layout) + exponent) << layout->fraction_bits |
           (random & ones(layout->fraction_bits) & ~ones(zeros));
}

static uint64_t special_float(colld_type type, uint64_t random)
{
    const struct layout *layout = &layouts[type];
    uint64_t top = overflow_of(type);
    const uint64_t magnitudes[] = {0, 0, 1, ones(layout->fraction_bits), top - 1, top, top | 1};
    uint64_t sign = random >> 63 << (layout->bits - 1);
    return sign | magnitudes[(random >> 8) % (sizeof(magnitudes) / sizeof(magnitudes[0]))];
}

static uint64_t float_element(const struct test_data *data, int rank, uint64_t random)
{
    const struct layout *layout = &layouts[data->type];
    int choice = (int)(random >> 53 & 1023);
    if (data->rough || data->op == COLLD_MIN || data->op == COLLD_MAX)
        return choice < 24 ? special_float(data->type, random)
                           : make_float(layout, random, choice % 13 - 6, 52);
    /* Both keep every partial result within the 24 digits of a float. */
    if (data->op == COLLD_PROD)
        return rank < 15 ? make_float(layout, random, choice % 3 - 1, 1)
                         : make_float(layout, random, 0, 0);
    return make_float(layout, random, choice % 5 - 2, 10);
}

static uint64_t element(const struct test_data *data, int rank, size_t index)
{
    uint64_t random = reference_hash(data->seed, (uint64_t)rank, index);
    if (!data->op)
        return random;
    if (layouts[data->type].exponent_bits)
        return float_element(data, rank, random);
    /* Plain random bits would make most results of many ranks the same. */
    bool absorbs_zero = data->op == COLLD_PROD || data->op == COLLD_MIN || data->op == COLLD_BAND;
    if (data->type == COLLD_BOOL)
        return (random % 8 == 0) == absorbs_zero ? 0 : 1 + (random >> 8) % 3;
    if (data->op == COLLD_PROD)
        return random | 1;
    if (data->op == COLLD_BAND)
        return random | random * 3 >> 1 | random * 5 >> 2;
    if (data->op == COLLD_BOR)
        return random & random * 3 >> 1 & random * 5 >> 2;
    return random;
}

void reference_fill(const struct test_data *data, int rank, size_t first, size_t count,
                    void *buffer)
{
    for (size_t i = 0; i < count; i++)
        reference_store(data->type, buffer, i, element(data, rank, first + i));
}

void reference_fill_reduced(const struct test_data *data, int size, size_t first, size_t count,
                            void *buffer)
{
    size_t bytes = count * reference_size(data->type);
    char *all = malloc((size_t)size * bytes + 1);
    const void **inputs = calloc((size_t)size, sizeof(*inputs));
    EXPECT(size > 0 && all && inputs);
    for (int rank = 0; rank < size; rank++) {
        reference_fill(data, rank, first, count, all + rank * bytes);
        inputs[rank] = all + rank * bytes;
    }
    reference_reduce(data->type, data->op, inputs, (size_t)size, count, buffer);
    free(inputs);
    free(all);
}
