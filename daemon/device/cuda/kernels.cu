/* The GPU's entry points. A grid constant can be indexed without a copy on each thread's stack. */
#include "daemon/device/cuda/kernel_body.h"

#define DEFINE_KERNEL(name, index)                                                                 \
    extern "C" __global__ void __launch_bounds__(KERNEL_BLOCK_THREADS, 2)                          \
        name(const __grid_constant__ struct kernel_args args)                                      \
    {                                                                                              \
        kernel_body(&args, (uint64_t)blockIdx.x *blockDim.x + threadIdx.x,                         \
                    (uint64_t)gridDim.x * blockDim.x, index);                                      \
    }
EACH_KERNEL(DEFINE_KERNEL)
