#include "gpu_memory.h"

#include <ATen/ATen.h>

namespace colld
{

static void warn_of_staging(const std::string &reason)
{
    TORCH_WARN_ONCE("colld copies some CUDA tensors in and out of each call, because ", reason);
}

} // namespace colld

#ifdef COLLD_TORCH_CUDA

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <thread>

#include "versions.h"

namespace colld
{

namespace caching = c10::cuda::CUDACachingAllocator;

/* The allocator calls in with its own lock held, so `mutex` is never held across a call to it. */
struct GpuMemory::State {
    std::mutex mutex;
    colld_client *client; /* null once it is about to disconnect */
    const pid_t process = getpid();
    struct Segment {
        size_t bytes;
        bool registered;
    };
    std::map<uintptr_t, Segment> segments;
    std::once_flag tracking;

    std::mutex allocating; /* comes before the allocator's lock */
    std::map<c10::DeviceIndex, GpuPool> pools;

    bool knows(const void *data)
    {
        std::lock_guard lock(mutex);
        auto address = reinterpret_cast<uintptr_t>(data);
        auto after = segments.upper_bound(address);
        if (after == segments.begin())
            return false;
        const auto &[base, segment] = *std::prev(after);
        return address - base < segment.bytes;
    }

    void add(void *base, size_t bytes)
    {
        std::lock_guard lock(mutex);
        auto [added, is_new] = segments.emplace(reinterpret_cast<uintptr_t>(base), Segment{bytes});
        if (is_new && !(added->second.registered = !colld_register_cuda(client, base, bytes)))
            warn_of_staging(colld_last_error());
    }

    /* No call is using it, since calls keep their tensors alive. */
    void forget(uintptr_t base)
    {
        std::lock_guard lock(mutex);
        auto segment = segments.extract(base);
        if (segment && segment.mapped().registered && client)
            colld_unregister_cuda(client, reinterpret_cast<void *>(base));
    }

    void *allocate(size_t bytes, int device)
    {
        std::lock_guard lock(mutex);
        void *data = nullptr;
        if (client)
            colld_alloc(client, device, bytes, &data);
        if (data)
            segments.emplace(reinterpret_cast<uintptr_t>(data), Segment{bytes, false});
        return data;
    }

    /* Unlike cudaFree, colld_free does not wait for the kernels that still use the memory. */
    void free(void *data, int device)
    {
        c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(device));
        c10::cuda::device_synchronize();
        forget(reinterpret_cast<uintptr_t>(data));
        colld_free(data);
    }
};

GpuMemory::GpuMemory(colld_client *client) : state_(std::make_shared<State>())
{
    state_->client = client;
}

/* The pools' segments go when their tensors have gone and the cache is emptied. */
GpuMemory::~GpuMemory()
{
    for (auto [device, pool] : state_->pools)
        caching::releasePool(device, pool);
    std::lock_guard lock(state_->mutex);
    state_->client = nullptr;
}

static bool allocator_is_native()
{
    return caching::get()->name() == "native";
}

void GpuMemory::share(const at::Tensor &tensor)
{
    const c10::DataPtr &storage = tensor.storage().data_ptr();
    if (!tensor.numel() || state_->knows(storage.get()))
        return;
    if (!allocator_is_native() || storage.get_deleter() != caching::get()->raw_deleter())
        return warn_of_staging("they are not from PyTorch's native caching allocator");
    if (caching::CUDAAllocatorConfig::expandable_segments())
        return warn_of_staging("it cannot share the memory that expandable_segments:True makes");
    std::call_once(state_->tracking, [this] {
        caching::attachAllocatorTraceTracker([state = state_](const caching::TraceEntry &entry) {
            if (entry.action_ == caching::TraceEntry::SEGMENT_FREE && state->process == getpid())
                state->forget(entry.addr_);
        });
    });
    try {
        size_t bytes;
        void *base = caching::getBaseAllocation(storage.get(), &bytes);
        state_->add(base, bytes);
    } catch (const c10::Error &error) {
        warn_of_staging(error.what_without_backtrace());
    }
}

at::Tensor GpuMemory::allocate(int64_t count, const at::TensorOptions &options)
{
    c10::DeviceIndex device = at::empty({0}, options).device().index(); /* this starts CUDA */
    if (!allocator_is_native())
        return at::empty({count}, options);
    std::lock_guard lock(state_->allocating);
    auto [pool, is_new] = state_->pools.try_emplace(device);
    if (is_new) {
        auto source = torch::cuda::CUDAPluggableAllocator::createCustomAllocator(
            [state = state_](size_t bytes, int on, cudaStream_t) {
                return state->allocate(bytes, on);
            },
            [state = state_](void *data, size_t, int on, cudaStream_t) { state->free(data, on); });
        pool->second = new_gpu_pool(device, std::move(source));
    }
    try {
        caching::beginAllocateToPool(device, pool->second,
                                     [thread = std::this_thread::get_id()](cudaStream_t) {
                                         return std::this_thread::get_id() == thread;
                                     });
        auto end = c10::make_scope_exit([&] {
            caching::endAllocateToPool(device, pool->second);
            caching::releasePool(device, pool->second);
        });
        return at::empty({count}, options);
    } catch (const c10::OutOfMemoryError &) {
        return at::empty({count}, options);
    }
}

} // namespace colld

#else

namespace colld
{

GpuMemory::GpuMemory(colld_client *)
{
}

GpuMemory::~GpuMemory() = default;

void GpuMemory::share(const at::Tensor &)
{
    warn_of_staging("its backend was compiled without CUDA's headers; set CUDA_HOME");
}

at::Tensor GpuMemory::allocate(int64_t count, const at::TensorOptions &options)
{
    return at::empty({count}, options);
}

} // namespace colld

#endif
