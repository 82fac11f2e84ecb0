/* What this process's processors offer. Any thread. */
#pragma once

/* Each includes the ones before it. */
enum cpu_simd { CPU_SIMD_PORTABLE, CPU_SIMD_AVX2, CPU_SIMD_AVX512 };

enum cpu_simd cpu_best_simd(void);
