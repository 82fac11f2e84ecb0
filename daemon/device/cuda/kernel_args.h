/* What the daemon and its GPU kernels agree on. kernel_launch.h fills it in from a pass. */
#pragma once

#include <stdint.h>

#include "colld.h"

/* Sources and targets together, over all passes. The arguments of a launch may take 4096 bytes. */
#define KERNEL_OPERANDS_MAX 256
#define KERNEL_PACKET_BYTES 16
#define KERNEL_BLOCK_THREADS 256

/* Each type has a kernel, at the index of the type. This one copies, and does the bitwise operators
 * of integers; it counts bytes. */
#define KERNEL_BITS 0
#define KERNEL_COUNT (COLLD_F64 + 1)

/* clang-format off */
#define EACH_KERNEL(X)                                                                             \
    X(colld_bits, KERNEL_BITS) X(colld_bool, COLLD_BOOL)                                           \
    X(colld_i8, COLLD_I8) X(colld_u8, COLLD_U8) X(colld_i16, COLLD_I16) X(colld_u16, COLLD_U16)    \
    X(colld_i32, COLLD_I32) X(colld_u32, COLLD_U32) X(colld_i64, COLLD_I64)                        \
    X(colld_u64, COLLD_U64) X(colld_f8e4m3, COLLD_F8E4M3) X(colld_f8e5m2, COLLD_F8E5M2)            \
    X(colld_f16, COLLD_F16) X(colld_bf16, COLLD_BF16) X(colld_f32, COLLD_F32)                      \
    X(colld_f64, COLLD_F64)
/* clang-format on */

/* Every kernel's one parameter, by value. A packet is as many elements as fill 16 bytes when not
 * wide. After `head` elements come `packets` that are aligned in every operand, then the rest. */
struct kernel_args {
    uint64_t count, head, packets;
    uint32_t op, divisor;
    uint32_t passes;                         /* which differ only in their addresses */
    uint32_t sources, targets;               /* of each pass */
    uint32_t wide[KERNEL_OPERANDS_MAX / 32]; /* a bit for each operand that is f32, not narrow */
    uint64_t addresses[KERNEL_OPERANDS_MAX]; /* pass by pass: the sources, then the targets */
};
