/* GPU memory that passes between processes as a file descriptor, and how each side maps it. */
#pragma once

#include "proto/cuda/driver.h"

#ifdef COLLD_CUDA_TOOLKIT
CUmemAllocationProp cuda_shareable(CUdevice device);
/* For `device` alone to read and write. The mapping outlives the handle. */
bool cuda_map(const struct cuda_driver *cuda, CUmemGenericAllocationHandle handle, CUdevice device,
              size_t bytes, CUdeviceptr *base, struct text *why);
/* Lets one more GPU read and write a mapping. */
bool cuda_grant(const struct cuda_driver *cuda, CUdevice device, CUdeviceptr base, size_t bytes,
                struct text *why);
void cuda_unmap(const struct cuda_driver *cuda, CUdeviceptr base, size_t bytes);
#endif
