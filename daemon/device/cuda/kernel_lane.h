/* The operators of a reduction, on lanes. */
#pragma once

#include "proto/cuda/lane.h"

KERNEL_INLINE bool lane_less(lane a, lane b, unsigned type)
{
    if (type >= COLLD_F8E4M3)
        return type == COLLD_F64 ? lane_f64(a) < lane_f64(b) : lane_f32(a) < lane_f32(b);
    if (type_size(type) == 8)
        return lane_is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
    return lane_is_signed(type) ? (int32_t)a < (int32_t)b : (uint32_t)a < (uint32_t)b;
}

KERNEL_INLINE bool lane_floats_equal(lane a, lane b, unsigned type)
{
    return type == COLLD_F64 ? lane_f64(a) == lane_f64(b) : lane_f32(a) == lane_f32(b);
}

/* NaN wins, and -0 is below +0. */
KERNEL_INLINE lane lane_extreme(lane a, lane b, unsigned type, bool minimum)
{
    lane result = (minimum ? lane_less(b, a, type) : lane_less(a, b, type)) ? b : a;
    if (type < COLLD_F8E4M3)
        return result;
    lane tie = minimum ? a | b : a & b;
    result = lane_floats_equal(a, b, type) ? tie : result;
    return lane_floats_equal(b, b, type) ? result : b;
}

KERNEL_INLINE lane lane_apply(lane a, lane b, unsigned type, unsigned op)
{
    if (op >= COLLD_BAND)
        return op == COLLD_BAND ? a & b : op == COLLD_BOR ? a | b : a ^ b;
    if (op == COLLD_MIN || op == COLLD_MAX)
        return lane_extreme(a, b, type, op == COLLD_MIN);
    return op == COLLD_PROD ? lane_multiply(a, b, type) : lane_add(a, b, type);
}

/* Integers: the wrapped sum, toward zero. */
KERNEL_INLINE lane lane_divide(lane sum, unsigned type, uint32_t divisor)
{
    if (type == COLLD_F64)
        return lane_of_f64(lane_f64(sum) / (double)divisor);
    if (type >= COLLD_F8E4M3)
        return lane_of_f32(lane_f32(sum) / (float)divisor);
    lane value = lane_wrap(sum, type);
    bool negative = lane_is_signed(type) && (int64_t)value < 0;
    lane magnitude = negative ? 0 - value : value;
    lane quotient = type_size(type) == 8 ? magnitude / divisor : (uint32_t)magnitude / divisor;
    return negative ? 0 - quotient : quotient;
}
