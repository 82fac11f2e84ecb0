/* The arithmetic of one element, for nvcc and for a C compiler alike. It follows the host kernels
 * bit for bit, and needs subnormals, exact division and no contraction. Callers pass the type as a
 * constant, which leaves only its own case. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "proto/types.h"

/* An element in a register: integers are extended by their sign, and narrow floats are f32. */
typedef uint64_t lane;

KERNEL_INLINE bool lane_is_signed(unsigned type)
{
    return type == COLLD_I8 || type == COLLD_I16 || type == COLLD_I32 || type == COLLD_I64;
}

KERNEL_INLINE float lane_f32(lane value)
{
    uint32_t bits = (uint32_t)value;
    float number;
    memcpy(&number, &bits, sizeof(number));
    return number;
}

KERNEL_INLINE double lane_f64(lane value)
{
    double number;
    memcpy(&number, &value, sizeof(number));
    return number;
}

KERNEL_INLINE uint32_t lane_of_f32(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof(bits));
    return bits;
}

KERNEL_INLINE lane lane_of_f64(double number)
{
    lane bits;
    memcpy(&bits, &number, sizeof(bits));
    return bits;
}

/* f16 and the two f8 formats. */
struct lane_format {
    uint32_t fraction_bits, sign_bit, bias;
    uint32_t overflow; /* infinity; in e4m3, which has none, NaN */
};

KERNEL_INLINE struct lane_format lane_format_of(unsigned type)
{
    struct lane_format e4m3 = {3, 7, 7, 0x7f}, e5m2 = {2, 7, 15, 0x7c}, f16 = {10, 15, 15, 0x7c00};
    return type == COLLD_F8E4M3 ? e4m3 : type == COLLD_F8E5M2 ? e5m2 : f16;
}

KERNEL_INLINE uint32_t lane_widen(uint32_t code, struct lane_format format)
{
    uint32_t magnitude = code & ((1U << format.sign_bit) - 1);
    uint32_t shifted = magnitude << (23 - format.fraction_bits);
    /* Read as f32, that is the value times a power of two, for subnormals too. */
    uint32_t value = lane_of_f32(lane_f32(shifted) * lane_f32((254 - format.bias) << 23));
    if (magnitude >= format.overflow)
        value = shifted | 0x7f800000U;
    return value | code >> format.sign_bit << 31;
}

/* To nearest, ties to even. */
KERNEL_INLINE uint32_t lane_round(uint32_t value, struct lane_format format)
{
    uint32_t dropped = 23 - format.fraction_bits;
    uint32_t magnitude = value & 0x7fffffffU;
    uint32_t anchor = (128 - format.bias + dropped) << 23; /* whose last place is a subnormal's */
    uint32_t subnormal = lane_of_f32(lane_f32(magnitude) + lane_f32(anchor)) - anchor;
    uint32_t half = (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    uint32_t normal = (magnitude - ((127 - format.bias) << 23) + half) >> dropped;
    uint32_t code = magnitude < (128 - format.bias) << 23 ? subnormal : normal;
    code = code < format.overflow ? code : format.overflow;
    return magnitude > 0x7f800000U ? format.overflow | 1U << (format.fraction_bits - 1)
                                   : code | value >> 31 << format.sign_bit;
}

KERNEL_INLINE lane lane_wrap(lane value, unsigned type)
{
    unsigned unused = 64 - 8 * type_size(type);
    return lane_is_signed(type) ? (lane)((int64_t)(value << unused) >> unused)
                                : value << unused >> unused;
}

/* The element in the low bits of `bits`. */
KERNEL_INLINE lane lane_decode(uint64_t bits, unsigned type)
{
    lane value = lane_wrap(bits, type);
    if (type == COLLD_BOOL)
        return value != 0;
    if (type == COLLD_BF16)
        return (uint32_t)value << 16;
    return type_is_narrow(type) ? lane_widen((uint32_t)value, lane_format_of(type)) : value;
}

/* The element as it is stored, with zeros above it. Any NaN becomes the positive quiet one. */
KERNEL_INLINE uint64_t lane_encode(lane value, unsigned type)
{
    if (type < COLLD_F8E4M3)
        return value & UINT64_MAX >> (64 - 8 * type_size(type));
    if (type == COLLD_F64)
        return value << 1 > UINT64_C(0xffe0000000000000) ? UINT64_C(0x7ff8000000000000) : value;
    if (type != COLLD_F32 && type != COLLD_BF16)
        return lane_round((uint32_t)value, lane_format_of(type));
    uint32_t bits = (uint32_t)value << 1 > 0xff000000U ? 0x7fc00000U : (uint32_t)value;
    return type == COLLD_F32 ? bits : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

KERNEL_INLINE lane lane_add(lane a, lane b, unsigned type)
{
    if (type == COLLD_F64)
        return lane_of_f64(lane_f64(a) + lane_f64(b));
    if (type >= COLLD_F8E4M3)
        return lane_of_f32(lane_f32(a) + lane_f32(b));
    return type == COLLD_BOOL ? a | b : a + b;
}

KERNEL_INLINE lane lane_multiply(lane a, lane b, unsigned type)
{
    if (type == COLLD_F64)
        return lane_of_f64(lane_f64(a) * lane_f64(b));
    return type >= COLLD_F8E4M3 ? lane_of_f32(lane_f32(a) * lane_f32(b)) : a * b;
}
