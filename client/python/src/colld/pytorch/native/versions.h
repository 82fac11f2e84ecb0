/* What differs between the releases of PyTorch. */
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Stream.h>
#include <torch/version.h>

#define COLLD_TORCH_SINCE(major, minor)                                                            \
    (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major)*100 + (minor))

#if COLLD_TORCH_SINCE(2, 9)
#define OVERRIDE_SINCE_2_9 override
#else
#define OVERRIDE_SINCE_2_9
#endif

#ifdef COLLD_TORCH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#if COLLD_TORCH_SINCE(2, 10)
#include <ATen/cuda/MemPool.h>
#endif
#endif

namespace colld
{

/* The stream as CUDA knows it. */
inline void *native_handle(c10::Stream stream)
{
#if COLLD_TORCH_SINCE(2, 11)
    return stream.native_handle();
#elif defined(COLLD_TORCH_CUDA)
    return c10::cuda::CUDAStream(stream).stream();
#else
    TORCH_CHECK(false, "with PyTorch " TORCH_VERSION ", colld needs CUDA's headers for tensors on ",
                stream.device(), "; install them, and set CUDA_HOME");
#endif
}

/* Only for a PyTorch that is built with CUDA. */
inline bool cuda_has_started()
{
#if COLLD_TORCH_SINCE(2, 9)
    return c10::getDeviceAllocator(at::kCUDA)->initialized();
#elif defined(COLLD_TORCH_CUDA)
    return c10::cuda::CUDACachingAllocator::get()->initialized();
#else
    return false;
#endif
}

#ifdef COLLD_TORCH_CUDA
using GpuPool = decltype(at::cuda::MemPool::graph_pool_handle());

/* A private pool of the caching allocator, whose segments come from `source`. */
inline GpuPool new_gpu_pool(c10::DeviceIndex device,
                            std::shared_ptr<c10::cuda::CUDACachingAllocator::CUDAAllocator> source)
{
    GpuPool pool = at::cuda::MemPool::graph_pool_handle();
#if COLLD_TORCH_SINCE(2, 11)
    c10::cuda::CUDACachingAllocator::createOrIncrefPool(device, pool, std::move(source));
#else
    /* The pool only borrows its source, and does not tell when its last segment has gone. */
    c10::cuda::CUDACachingAllocator::createOrIncrefPool(device, pool, (new auto(source))->get());
#endif
    return pool;
}
#endif

} // namespace colld
