/* What this process's processors offer. Any thread. */
#pragma once

/* Each includes the ones before it. */
enum cpu_simd { CPU_SIMD_PORTABLE, CPU_SIMD_AVX2, CPU_SIMD_AVX512 };

enum cpu_simd cpu_best_simd(void);
/* How many it may keep busy: those of its affinity mask, within its cgroups' limits. At least 1. */
unsigned cpu_usable(void);
