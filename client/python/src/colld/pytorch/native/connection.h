/* The process's connection to its daemon, and a pool of the memory that the daemon maps. */
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <list>
#include <memory>
#include <mutex>

#include "gpu_memory.h"

namespace colld
{

c10::Stream current_stream(c10::Device device);
/* That of the current GPU, unless the process has yet to use it. This does not start CUDA. */
std::optional<c10::Stream> current_cuda_stream();

class Connection : public std::enable_shared_from_this<Connection>
{
  public:
    /* Groups share one, so that a tensor from the pool is mapped for all of them. An empty
     * `socket` means wherever libcolld looks. */
    static std::shared_ptr<Connection> shared(const std::string &socket);

    explicit Connection(const std::string &socket);
    ~Connection();

    colld_client *client() const;
    GpuMemory &gpu_memory() const;
    /* The tensor may outlive the connection. Over the daemon's quota it is an ordinary one. */
    at::Tensor allocate(int64_t count, const at::TensorOptions &options);

  private:
    /* Of host memory. */
    struct Block {
        void *data;
        size_t bytes;
    };

    void *take(size_t bytes);
    void give_back(const Block &block);

    colld_client *client_ = nullptr;
    const pid_t process_;
    const std::string socket_;
    std::unique_ptr<GpuMemory> gpu_memory_;
    std::mutex mutex_;
    std::list<Block> idle_; /* most recently used first */
    size_t idle_bytes_ = 0, used_bytes_ = 0, peak_bytes_ = 0;
};

} // namespace colld
