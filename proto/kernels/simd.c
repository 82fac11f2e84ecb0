#include "proto/kernels/kernels.h"
#include "proto/support/cpu.h"

size_t simd_levels(struct simd_level levels[SIMD_LEVELS_MAX])
{
    size_t count = 0;
#ifdef __x86_64__
    if (cpu_best_simd() >= CPU_SIMD_AVX512)
        levels[count++] = (struct simd_level){"avx512", kernel_run_avx512};
    if (cpu_best_simd() >= CPU_SIMD_AVX2)
        levels[count++] = (struct simd_level){"avx2", kernel_run_avx2};
#endif
    levels[count++] = (struct simd_level){"portable", kernel_run_portable};
    return count;
}
