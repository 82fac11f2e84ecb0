/* One kernel or one copy. Only reductions use a kernel: without MPS, kernels take turns with the
 * clients', and copy engines do not. */
#include "daemon/base/util.h"
#include "daemon/device/cuda/runner.h"

uint64_t pass_bytes(const struct pass *pass, uint32_t operand)
{
    return pass->count * (pass->operands[operand].wide ? sizeof(float) : type_size(pass->type));
}

void launch_count(struct position position, uint64_t bytes)
{
    struct gpu *gpu = position.handle->gpu;
    atomic_fetch_add_explicit(&gpu->traffic[position.stream].operations, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&gpu->traffic[position.stream].bytes, bytes, memory_order_relaxed);
}

bool launch_prepare(struct gpu *gpu, const struct pass *pass, struct kernel_launch *launch,
                    struct text *why)
{
    struct job_operand operands[KERNEL_OPERANDS_MAX];
    struct pass local = *pass;
    for (size_t i = 0; i < min_u64(pass->sources + pass->targets, KERNEL_OPERANDS_MAX); i++) {
        operands[i] = pass->operands[i];
        operands[i].data = (void *)(uintptr_t)memory_address(gpu, operands[i]);
    }
    local.operands = operands;
    return kernel_launch_prepare(launch, &local, gpu->multiprocessors, why);
}

bool launch_kernel(struct gpu *gpu, struct kernel_launch *launch, CUstream stream, struct text *why)
{
    void *parameters[] = {&launch->args};
    return gpu_check(gpu,
                     gpu->set->cuda->LaunchKernel(gpu->kernels[launch->kernel], launch->blocks, 1,
                                                  1, KERNEL_BLOCK_THREADS, 1, 1, 0, stream,
                                                  parameters, NULL),
                     "cuLaunchKernel", why);
}

bool launch_copy(struct position position, struct job_operand source, struct job_operand target,
                 uint64_t bytes, struct text *why)
{
    struct gpu *gpu = position.handle->gpu;
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUdeviceptr from = memory_address(gpu, source);
    CUdeviceptr to = memory_address(gpu, target);
    CUstream stream = chain_enter(position, why);
    if (!stream || from == to)
        return stream;
    launch_count(position, bytes);
    if (source.place == PLACE_HOST)
        return gpu_check(gpu, cuda->MemcpyHtoDAsync(to, source.data, bytes, stream),
                         "cuMemcpyHtoDAsync", why);
    if (target.place == PLACE_HOST)
        return gpu_check(gpu, cuda->MemcpyDtoHAsync(target.data, from, bytes, stream),
                         "cuMemcpyDtoHAsync", why);
    return gpu_check(gpu, cuda->MemcpyDtoDAsync(to, from, bytes, stream), "cuMemcpyDtoDAsync", why);
}
