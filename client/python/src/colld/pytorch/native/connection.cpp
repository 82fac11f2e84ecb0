#include "connection.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <unistd.h>

#include <bit>

#include "versions.h"
#include "waiting.h"

namespace colld
{

c10::Stream current_stream(c10::Device device)
{
    if (device.is_cpu())
        return c10::Stream(c10::Stream::DEFAULT, at::kCPU);
    c10::impl::VirtualGuardImpl runtime(device.type());
    return runtime.getStream(device.has_index() ? device : runtime.getDevice());
}

std::optional<c10::Stream> current_cuda_stream()
{
    const auto &cuda = at::detail::getCUDAHooks();
    if (!cuda.isBuilt() || !cuda_has_started() || !cuda.hasPrimaryContext(cuda.getCurrentDevice()))
        return std::nullopt;
    return current_stream(at::kCUDA);
}

std::shared_ptr<Connection> Connection::shared(const std::string &socket)
{
    static std::weak_ptr<Connection> latest; /* under the GIL */
    auto connection = latest.lock();
    if (!connection || connection->process_ != getpid() || connection->socket_ != socket)
        latest = connection = std::make_shared<Connection>(socket);
    return connection;
}

Connection::Connection(const std::string &socket) : process_(getpid()), socket_(socket)
{
    check(colld_connect(socket.empty() ? nullptr : socket.c_str(), &client_));
    gpu_memory_ = std::make_unique<GpuMemory>(client_);
}

Connection::~Connection()
{
    if (process_ != getpid()) {
        std::ignore = gpu_memory_.release();
        return;
    }
    gpu_memory_.reset();
    for (const Block &block : idle_)
        colld_free(block.data);
    colld_disconnect(client_);
}

colld_client *Connection::client() const
{
    return client_;
}

GpuMemory &Connection::gpu_memory() const
{
    return *gpu_memory_;
}

/* Eight sizes to each power of two, so that similar tensors share blocks. */
static size_t size_class(size_t bytes)
{
    size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 4096);
    return std::max((bytes + step - 1) / step * step, step);
}

void *Connection::take(size_t bytes)
{
    std::lock_guard lock(mutex_);
    void *data = nullptr;
    auto block = std::ranges::find(idle_, bytes, &Block::bytes);
    if (block != idle_.end()) {
        data = block->data;
        idle_bytes_ -= bytes;
        idle_.erase(block);
    } else {
        /* Sizes that keep changing must not pile up. */
        for (; idle_bytes_ > 2 * peak_bytes_; idle_.pop_back()) {
            idle_bytes_ -= idle_.back().bytes;
            colld_free(idle_.back().data);
        }
        colld_status status = colld_alloc(client_, COLLD_HOST, bytes, &data);
        if (status == COLLD_ERR_LIMIT)
            return nullptr;
        check(status);
    }
    used_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    return data;
}

void Connection::give_back(const Block &block)
{
    std::lock_guard lock(mutex_);
    idle_.push_front(block);
    idle_bytes_ += block.bytes;
    used_bytes_ -= block.bytes;
}

at::Tensor Connection::allocate(int64_t count, const at::TensorOptions &options)
{
    TORCH_CHECK_VALUE(count >= 0 && count <= INT64_MAX / 64, "colld cannot allocate ", count,
                      " elements");
    TORCH_CHECK_VALUE(options.device().is_cpu() || options.device().is_cuda(),
                      "colld has no memory on ", options.device());
    if (options.device().is_cuda())
        return gpu_memory_->allocate(count, options);
    size_t bytes = size_class(count * options.dtype().itemsize());
    Block block{take(bytes), bytes};
    if (!block.data)
        return at::empty({count}, options);
    auto release = [block, pool = weak_from_this(), process = process_](void *) {
        if (process != getpid())
            return;
        if (auto connection = pool.lock())
            connection->give_back(block);
        else
            colld_free(block.data);
    };
    at::TensorOptions placed = options.device(at::kCPU);
    at::Tensor tensor = at::from_blob(block.data, {count}, release, placed);
    /* It can be resized like any other, which moves it to ordinary memory. */
    c10::StorageImpl *storage = tensor.storage().unsafeGetStorageImpl();
    storage->set_allocator(at::empty({0}, placed).storage().allocator());
    storage->set_resizable(true);
    return tensor;
}

} // namespace colld
