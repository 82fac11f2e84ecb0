/* One thread's share of out = in * factor. Each product is rounded to the elements' type. */
#pragma once

#include "client/cuda/scale_args.h"
#include "proto/cuda/access.h"
#include "proto/cuda/lane.h"

KERNEL_INLINE uint64_t scale_element(uint64_t bits, lane factor, unsigned type)
{
    return lane_encode(lane_multiply(lane_decode(bits, type), factor, type), type);
}

KERNEL_INLINE void scale_packet(uint64_t in, uint64_t out, lane factor, unsigned type)
{
    uint32_t words[4];
    packet_load(words, in);
    KERNEL_UNROLL
    for (unsigned word = 0; word < 4; word += 2) {
        uint64_t elements = words[word] | (uint64_t)words[word + 1] << 32;
        uint64_t products = 0;
        KERNEL_UNROLL
        for (unsigned bit = 0; bit < 64; bit += 8 * type_size(type))
            products |= scale_element(elements >> bit, factor, type) << bit;
        words[word] = (uint32_t)products;
        words[word + 1] = (uint32_t)(products >> 32);
    }
    packet_store(out, words);
}

KERNEL_INLINE void scale_as(const struct scale_args *args, uint64_t thread, uint64_t threads,
                            unsigned type)
{
    unsigned size = type_size(type);
    uint64_t bytes = args->count * size;
    bool aligned = (args->in | args->out) % SCALE_PACKET_BYTES == 0;
    uint64_t packed = aligned ? bytes - bytes % SCALE_PACKET_BYTES : 0;
    lane factor = lane_decode(
        args->factor_address ? element_load(args->factor_address, size) : args->factor, type);
    KERNEL_ROLLED
    for (uint64_t at = thread * SCALE_PACKET_BYTES; at < packed; at += threads * SCALE_PACKET_BYTES)
        scale_packet(args->in + at, args->out + at, factor, type);
    KERNEL_ROLLED
    for (uint64_t at = packed + thread * size; at < bytes; at += threads * size)
        element_store(args->out + at, size,
                      scale_element(element_load(args->in + at, size), factor, type));
}

KERNEL_INLINE void scale_body(const struct scale_args *args, uint64_t thread, uint64_t threads)
{
    /* Unrolled, so that each type is a constant in its own copy. */
    KERNEL_UNROLL
    for (unsigned type = COLLD_BOOL; type <= COLLD_F64; type++)
        if (type == args->type)
            scale_as(args, thread, threads, type);
}
