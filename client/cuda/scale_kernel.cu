#include "client/cuda/scale_body.h"

extern "C" __global__ void __launch_bounds__(SCALE_BLOCK_THREADS)
    colld_scale(const __grid_constant__ struct scale_args args)
{
    scale_body(&args, (uint64_t)blockIdx.x * blockDim.x + threadIdx.x,
               (uint64_t)gridDim.x * blockDim.x);
}
