/* One thread's share of a fused pass: it loads a packet of every source, reduces them left to right
 * in registers, and stores the packet to every target. No thread reads what another writes, so a
 * target may be a source, and a C compiler can run the threads one after another.
 *
 * The operator is chosen once per packet and source. That branch is the same for all threads, and
 * keeps the image, which holds each kernel for each architecture, small. */
#pragma once

#include "daemon/device/cuda/kernel_args.h"
#include "daemon/device/cuda/kernel_lane.h"
#include "proto/cuda/access.h"

#define KERNEL_LANES_MAX KERNEL_PACKET_BYTES
/* A load from another GPU takes microseconds, so a thread starts this many before it uses one. */
#define KERNEL_LOADS_AHEAD 4

KERNEL_INLINE bool operand_is_wide(const struct kernel_args *args, uint32_t operand, unsigned type)
{
    return type_is_narrow(type) && args->wide[operand / 32] >> operand % 32 & 1;
}

KERNEL_INLINE void lanes_unpack(lane *lanes, unsigned count, const uint32_t *words, unsigned type)
{
    unsigned size = type_size(type);
    KERNEL_UNROLL
    for (unsigned i = 0; i < count; i++) {
        uint64_t bits = words[i * size / 4] >> i * size % 4 * 8;
        lanes[i] = lane_decode(size == 8 ? bits | (uint64_t)words[2 * i + 1] << 32 : bits, type);
    }
}

/* `count` is one, or fills whole packets. */
KERNEL_INLINE void lanes_load(lane *lanes, unsigned count, uint64_t address, unsigned type)
{
    unsigned size = type_size(type);
    if (count == 1) {
        lanes[0] = lane_decode(element_load(address, size), type);
        return;
    }
    uint32_t words[KERNEL_LANES_MAX] = {0};
    KERNEL_UNROLL
    for (unsigned byte = 0; byte < count * size; byte += KERNEL_PACKET_BYTES)
        packet_load(words + byte / 4, address + byte);
    lanes_unpack(lanes, count, words, type);
}

/* Puts the packet of `source` first in `ahead`. Constant indices keep that array in registers. */
KERNEL_INLINE void packets_advance(uint32_t *ahead, const struct kernel_args *args, uint32_t first,
                                   uint32_t source, uint64_t offset, unsigned type)
{
    if (source % KERNEL_LOADS_AHEAD) {
        KERNEL_UNROLL
        for (unsigned i = 0; i < 4 * (KERNEL_LOADS_AHEAD - 1); i++)
            ahead[i] = ahead[i + 4];
        return;
    }
    KERNEL_UNROLL
    for (size_t i = 0; i < KERNEL_LOADS_AHEAD; i++)
        if (source + i < args->sources && !operand_is_wide(args, source + (uint32_t)i, type))
            packet_load(ahead + 4 * i, args->addresses[first + source + i] + offset);
}

KERNEL_INLINE void lanes_store(const struct kernel_args *args, uint32_t first, const lane *lanes,
                               unsigned count, uint64_t offset, unsigned type)
{
    unsigned size = type_size(type);
    uint32_t words[KERNEL_LANES_MAX] = {0};
    KERNEL_UNROLL
    for (unsigned i = 0; i < count; i++) {
        uint64_t bits = lane_encode(lanes[i], type);
        words[i * size / 4] |= (uint32_t)bits << i * size % 4 * 8;
        if (size == 8)
            words[2 * i + 1] = (uint32_t)(bits >> 32);
    }
    KERNEL_ROLLED
    for (uint32_t target = args->sources; target < args->sources + args->targets; target++) {
        uint64_t address = args->addresses[first + target] + offset;
        if (count == 1) {
            element_store(address, size, words[0] | (uint64_t)words[1] << 32);
            continue;
        }
        KERNEL_UNROLL
        for (unsigned byte = 0; byte < count * size; byte += KERNEL_PACKET_BYTES)
            packet_store(address + byte, words + byte / 4);
    }
}

KERNEL_INLINE void lanes_apply(lane *sum, const lane *next, unsigned count, unsigned type,
                               unsigned op)
{
    KERNEL_UNROLL
    for (unsigned i = 0; i < count; i++)
        sum[i] = lane_apply(sum[i], next[i], type, op);
}

KERNEL_INLINE void lanes_reduce(lane *sum, const lane *next, unsigned count, unsigned kernel,
                                unsigned type, unsigned op)
{
    bool bitwise = kernel == KERNEL_BITS || (type == COLLD_BOOL && op >= COLLD_BAND);
    if (bitwise && op == COLLD_BAND)
        lanes_apply(sum, next, count, type, COLLD_BAND);
    else if (bitwise && op == COLLD_BOR)
        lanes_apply(sum, next, count, type, COLLD_BOR);
    else if (bitwise)
        lanes_apply(sum, next, count, type, COLLD_BXOR);
    else if (op == COLLD_PROD)
        lanes_apply(sum, next, count, type, COLLD_PROD);
    else if (op == COLLD_MIN)
        lanes_apply(sum, next, count, type, COLLD_MIN);
    else if (op == COLLD_MAX)
        lanes_apply(sum, next, count, type, COLLD_MAX);
    else
        lanes_apply(sum, next, count, type, COLLD_SUM);
}

/* Reduces `count` lanes of `type`, from element `at` on, in the pass whose addresses start at
 * `first`. The bits kernel's elements are bytes. */
KERNEL_INLINE void reduce_at(const struct kernel_args *args, uint32_t first, uint64_t at,
                             unsigned count, unsigned kernel, unsigned type)
{
    uint64_t offset = at * type_size(kernel);
    lane sum[KERNEL_LANES_MAX] = {0};
    uint32_t ahead[4 * KERNEL_LOADS_AHEAD] = {0};
    KERNEL_ROLLED
    for (uint32_t source = 0; source < args->sources; source++) {
        lane next[KERNEL_LANES_MAX];
        if (count > 1)
            packets_advance(ahead, args, first, source, offset, type);
        if (operand_is_wide(args, source, type))
            lanes_load(next, count, args->addresses[first + source] + at * sizeof(float),
                       COLLD_F32);
        else if (count > 1)
            lanes_unpack(next, count, ahead, type);
        else
            lanes_load(next, count, args->addresses[first + source] + offset, type);
        if (source) {
            lanes_reduce(sum, next, count, kernel, type, args->op);
            continue;
        }
        KERNEL_UNROLL
        for (unsigned i = 0; i < count; i++)
            sum[i] = next[i];
    }
    if (kernel > COLLD_BOOL && args->divisor && (args->op == COLLD_SUM || args->op == COLLD_AVG)) {
        KERNEL_UNROLL
        for (unsigned i = 0; i < count; i++)
            sum[i] = lane_divide(sum[i], type, args->divisor);
    }
    if (operand_is_wide(args, args->sources, type))
        lanes_store(args, first, sum, count, at * sizeof(float), COLLD_F32);
    else
        lanes_store(args, first, sum, count, offset, type);
}

KERNEL_INLINE void kernel_body(const struct kernel_args *args, uint64_t thread, uint64_t threads,
                               unsigned kernel)
{
    unsigned per_packet = KERNEL_PACKET_BYTES / type_size(kernel);
    unsigned packed = kernel == KERNEL_BITS ? (unsigned)COLLD_U32 : kernel;
    unsigned single = kernel == KERNEL_BITS ? (unsigned)COLLD_U8 : kernel;
    uint64_t in_packets = args->packets * per_packet;
    KERNEL_ROLLED
    for (uint32_t pass = 0; pass < args->passes; pass++) {
        uint32_t first = pass * (args->sources + args->targets);
        KERNEL_ROLLED
        for (uint64_t i = thread; i < args->packets; i += threads)
            reduce_at(args, first, args->head + i * per_packet,
                      KERNEL_PACKET_BYTES / type_size(packed), kernel, packed);
        KERNEL_ROLLED
        for (uint64_t i = thread; i < args->count - in_packets; i += threads)
            reduce_at(args, first, i < args->head ? i : i + in_packets, 1, kernel, single);
    }
}
