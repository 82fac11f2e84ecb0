/* How a kernel reads and writes memory: a packet of 16 bytes, or one element. */
#pragma once

#include <stdint.h>

#include "proto/types.h"

#ifdef __CUDACC__
#define KERNEL_UNROLL _Pragma("unroll")
#define KERNEL_ROLLED _Pragma("unroll 1")

/* The intrinsics say that the address is global, and keep data that is used once out of L1. */
KERNEL_INLINE void packet_load(uint32_t words[4], uint64_t address)
{
    uint4 packet = __ldcg((const uint4 *)address);
    words[0] = packet.x, words[1] = packet.y, words[2] = packet.z, words[3] = packet.w;
}

KERNEL_INLINE void packet_store(uint64_t address, const uint32_t words[4])
{
    __stcg((uint4 *)address, make_uint4(words[0], words[1], words[2], words[3]));
}

KERNEL_INLINE uint64_t element_load(uint64_t address, unsigned size)
{
    if (size < 4)
        return size == 1 ? __ldcg((const uint8_t *)address) : __ldcg((const uint16_t *)address);
    return size == 4 ? __ldcg((const uint32_t *)address) : __ldcg((const uint64_t *)address);
}

KERNEL_INLINE void element_store(uint64_t address, unsigned size, uint64_t bits)
{
    if (size == 1)
        __stcg((uint8_t *)address, (uint8_t)bits);
    else if (size == 2)
        __stcg((uint16_t *)address, (uint16_t)bits);
    else if (size == 4)
        __stcg((uint32_t *)address, (uint32_t)bits);
    else
        __stcg((uint64_t *)address, bits);
}
#else
#define KERNEL_UNROLL
#define KERNEL_ROLLED

/* Whoever includes this elsewhere supplies the memory. */
static inline void packet_load(uint32_t words[4], uint64_t address);
static inline void packet_store(uint64_t address, const uint32_t words[4]);
static inline uint64_t element_load(uint64_t address, unsigned size);
static inline void element_store(uint64_t address, unsigned size, uint64_t bits);
#endif
