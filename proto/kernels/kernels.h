/* The host's fused pass, built once for each instruction set from kernels.c. */
#pragma once

#include <stddef.h>

#include "proto/kernels/pass.h"

/* With `streaming`, aligned targets that are not also sources bypass the cache. */
typedef void kernel_fn(const struct pass *pass, bool streaming);

kernel_fn kernel_run_portable, kernel_run_avx2, kernel_run_avx512;

struct simd_level {
    const char *name;
    kernel_fn *run;
};

#define SIMD_LEVELS_MAX 3

/* The levels that this processor runs, best first. Every level gives the same bits. */
size_t simd_levels(struct simd_level levels[SIMD_LEVELS_MAX]);
