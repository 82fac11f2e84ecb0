/* Lets the daemon work on CUDA tensors where they are. All of them come from PyTorch's caching
 * allocator, so its rules for streams hold for them. */
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "colld.h"

namespace colld
{

class GpuMemory
{
  public:
    explicit GpuMemory(colld_client *client);
    GpuMemory(const GpuMemory &) = delete;
    /* Before the client disconnects. */
    ~GpuMemory();

    /* Registers the allocator's segment that holds the tensor, until the allocator frees it. */
    void share(const at::Tensor &tensor);
    /* In memory from colld_alloc. Over the daemon's quota it is an ordinary tensor. */
    at::Tensor allocate(int64_t count, const at::TensorOptions &options);

  private:
    struct State;
    std::shared_ptr<State> state_; /* the allocator's callbacks cannot be taken back */
};

} // namespace colld
