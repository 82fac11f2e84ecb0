/* From a job to calls on a stream. Only reductions use a kernel: without MPS, kernels take turns
 * with the clients', and copy engines do not. */
#include "daemon/device/cuda/gpu.h"
#include "daemon/device/cuda/kernel_launch.h"

uint64_t pass_bytes(const struct pass *pass, uint32_t operand)
{
    return pass->count * (pass->operands[operand].wide ? sizeof(float) : type_size(pass->type));
}

uint32_t launch_stream(const struct gpu *gpu, const struct job *job)
{
    const struct pass *pass = &job->pass;
    if (pass->op)
        return STREAM_KERNELS;
    if (pass->operands[0].place == PLACE_HOST)
        return STREAM_UPLOAD;
    if (pass->operands[1].place == PLACE_HOST)
        return STREAM_DOWNLOAD;
    return job->channel % gpu->set->setup.copy_streams;
}

static void count(struct gpu *gpu, uint32_t stream, uint64_t bytes)
{
    atomic_fetch_add_explicit(&gpu->traffic[stream].operations, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&gpu->traffic[stream].bytes, bytes, memory_order_relaxed);
}

static bool launch_kernel(struct gpu *gpu, const struct pass *pass, struct text *why)
{
    struct kernel_launch launch;
    void *parameters[] = {&launch.args};
    if (!kernel_launch_prepare(&launch, pass, gpu->multiprocessors, why))
        return false;
    count(gpu, STREAM_KERNELS, pass->targets * pass_bytes(pass, pass->sources));
    return gpu_check(gpu,
                     gpu->set->cuda->LaunchKernel(gpu->kernels[launch.kernel], launch.blocks, 1, 1,
                                                  KERNEL_BLOCK_THREADS, 1, 1, 0,
                                                  gpu->streams[STREAM_KERNELS], parameters, NULL),
                     "cuLaunchKernel", why);
}

static bool launch_copy(struct gpu *gpu, struct job_operand source, struct job_operand target,
                        uint64_t bytes, CUstream stream, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUdeviceptr from = device_address(source.data);
    CUdeviceptr to = device_address(target.data);
    if (source.place == PLACE_HOST)
        return gpu_check(gpu, cuda->MemcpyHtoDAsync(to, source.data, bytes, stream),
                         "cuMemcpyHtoDAsync", why);
    if (target.place == PLACE_HOST)
        return gpu_check(gpu, cuda->MemcpyDtoHAsync(target.data, from, bytes, stream),
                         "cuMemcpyDtoHAsync", why);
    if (target.place == source.place)
        return gpu_check(gpu, cuda->MemcpyDtoDAsync(to, from, bytes, stream), "cuMemcpyDtoDAsync",
                         why);
    CUcontext peer = gpu->set->gpus[target.place - 1].context;
    return gpu_check(gpu, cuda->MemcpyPeerAsync(to, peer, from, gpu->context, bytes, stream),
                     "cuMemcpyPeerAsync", why);
}

bool launch_job(struct gpu *gpu, const struct job *job, uint32_t stream, struct text *why)
{
    const struct pass *pass = &job->pass;
    if (pass->op)
        return launch_kernel(gpu, pass, why);
    struct job_operand source = pass->operands[0];
    uint64_t bytes = pass_bytes(pass, 0);
    for (uint32_t i = 1; i <= pass->targets; i++) {
        if (pass->operands[i].data == source.data)
            continue;
        count(gpu, stream, bytes);
        if (!launch_copy(gpu, source, pass->operands[i], bytes, gpu->streams[stream], why))
            return false;
    }
    return true;
}
