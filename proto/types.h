/* Facts about element types, as functions that fold to constants, on the host and in GPU kernels.
 */
#pragma once

#include <stdbool.h>

#include "colld.h"

#ifdef __CUDACC__
#define KERNEL_INLINE static __device__ __forceinline__
#else
#define KERNEL_INLINE static inline __attribute__((always_inline))
#endif

KERNEL_INLINE unsigned type_size(unsigned type)
{
    if (type == COLLD_I64 || type == COLLD_U64 || type == COLLD_F64)
        return 8;
    if (type == COLLD_I32 || type == COLLD_U32 || type == COLLD_F32)
        return 4;
    if (type == COLLD_I16 || type == COLLD_U16 || type == COLLD_F16 || type == COLLD_BF16)
        return 2;
    return 1;
}

/* Whether it is a float whose arithmetic is done in f32. */
KERNEL_INLINE bool type_is_narrow(unsigned type)
{
    return type >= COLLD_F8E4M3 && type <= COLLD_BF16;
}
