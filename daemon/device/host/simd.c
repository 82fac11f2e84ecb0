#include "daemon/device/host/kernels.h"

size_t simd_levels(struct simd_level levels[SIMD_LEVELS_MAX])
{
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        levels[count++] = (struct simd_level){"avx512", kernel_run_avx512};
    /* Every processor with AVX2 has F16C too. */
    if (__builtin_cpu_supports("avx2"))
        levels[count++] = (struct simd_level){"avx2", kernel_run_avx2};
#endif
    levels[count++] = (struct simd_level){"portable", kernel_run_portable};
    return count;
}
