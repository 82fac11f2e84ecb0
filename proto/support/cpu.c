#include "proto/support/cpu.h"

enum cpu_simd cpu_best_simd(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return CPU_SIMD_AVX512;
    /* Every processor with AVX2 has F16C too. */
    if (__builtin_cpu_supports("avx2"))
        return CPU_SIMD_AVX2;
#endif
    return CPU_SIMD_PORTABLE;
}
