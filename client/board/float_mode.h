/* The kernels need IEEE 754's defaults: round to nearest, keep subnormals, trap nothing. A caller's
 * thread may have other settings, and gets them back, with its exception flags as they were.
 * <fenv.h> knows nothing of flush-to-zero, and would need libm. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

#define FLOAT_MODE_KNOWN 1
#define MXCSR_DEFAULT 0x1f80U
#define MXCSR_FLAGS 0x3fU

typedef uint32_t float_mode;

static inline float_mode float_mode_reset(void)
{
    float_mode mode = __builtin_ia32_stmxcsr();
    if ((mode & ~MXCSR_FLAGS) != MXCSR_DEFAULT)
        __builtin_ia32_ldmxcsr(MXCSR_DEFAULT);
    return mode;
}

static inline void float_mode_restore(float_mode mode)
{
    if (__builtin_ia32_stmxcsr() != mode)
        __builtin_ia32_ldmxcsr(mode);
}

#elif defined(__aarch64__)

#define FLOAT_MODE_KNOWN 1

typedef struct {
    uint64_t control, status;
} float_mode;

static inline float_mode float_mode_reset(void)
{
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(mode.control), "=r"(mode.status));
    if (mode.control)
        __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return mode;
}

static inline void float_mode_restore(float_mode mode)
{
    if (mode.control)
        __asm__ volatile("msr fpcr, %0" ::"r"(mode.control) : "memory");
    __asm__ volatile("msr fpsr, %0" ::"r"(mode.status) : "memory");
}

#else

/* Floats are left to the daemon. */
#define FLOAT_MODE_KNOWN 0

typedef int float_mode;

static inline float_mode float_mode_reset(void)
{
    return 0;
}

static inline void float_mode_restore(float_mode mode)
{
    (void)mode;
}

#endif
