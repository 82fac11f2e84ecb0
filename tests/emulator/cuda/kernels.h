/* colld's kernels, compiled for the CPU from the bodies that nvcc compiles. */
#pragma once

#include <stdbool.h>

#include "client/cuda/scale_args.h"
#include "daemon/device/cuda/kernel_args.h"

/* The addresses that a kernel gets are the CPU's, with the mask of their bytes in the top byte. */
#define KERNEL_MASK_SHIFT 56

/* Runs every thread. Returns false if one made a misaligned access. */
bool kernel_emulate(unsigned kernel, const struct kernel_args *args, uint64_t threads);
bool scale_emulate(const struct scale_args *args, uint64_t threads);
