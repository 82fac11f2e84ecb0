/* torch.distributed's interface. collectives.cpp has the calls, elastic.cpp makes groups from this
 * one, and backend.cpp has the rest. */
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "work.h"

namespace colld
{

class Backend : public c10d::Backend
{
  public:
    using Result = c10::intrusive_ptr<c10d::Work>;
    using Lists = std::vector<Tensors>;
    using Splits = std::vector<int64_t>;

    Backend(std::shared_ptr<Group> group, const Identity &identity);

    Result broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
    Result allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    Result allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    Result allreduce_coalesced(Tensors &tensors,
                               const c10d::AllreduceCoalescedOptions &options) override;
    Result reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
    Result allgather(Lists &outputs, Tensors &inputs,
                     const c10d::AllgatherOptions &options) override;
    Result _allgather_base(at::Tensor &output, at::Tensor &input,
                           const c10d::AllgatherOptions &options) override;
    Result allgather_coalesced(Lists &outputs, Tensors &inputs,
                               const c10d::AllgatherOptions &options) override;
    Result allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::AllgatherOptions &options) override;
    Result gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override;
#if COLLD_TORCH_SINCE(2, 14)
    Result gather_single(at::Tensor &output, at::Tensor &input,
                         const c10d::GatherOptions &options) override;
#endif
    Result scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override;
    Result reduce_scatter(Tensors &outputs, Lists &inputs,
                          const c10d::ReduceScatterOptions &options) override;
    Result _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                const c10d::ReduceScatterOptions &options) override;
    Result reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::ReduceScatterOptions &options) override;
    Result alltoall_base(at::Tensor &output, at::Tensor &input, Splits &output_splits,
                         Splits &input_splits, const c10d::AllToAllOptions &options) override;
    Result alltoall(Tensors &outputs, Tensors &inputs,
                    const c10d::AllToAllOptions &options) override;
    Result barrier(const c10d::BarrierOptions &options) override;
    void monitoredBarrier(const c10d::BarrierOptions &options, bool) override;
    Result send(Tensors &tensors, int to, int tag) override;
    Result recv(Tensors &tensors, int from, int tag) override;
    Result recvAnysource(Tensors &tensors, int tag) override;

    const std::string getBackendName() const override;
    c10::intrusive_ptr<Options> getBackendOptions() OVERRIDE_SINCE_2_9;
    void setTimeout(milliseconds timeout) OVERRIDE_SINCE_2_9;
    void setSequenceNumberForGroup() override;
    uint64_t getSequenceNumberForGroup() override;
    void enableCollectivesTiming() override;
    c10d::ErrorType getError() override;
    bool supportsTensorAlloc(c10::DeviceIndex device) override;
    at::Tensor allocateTensor(long count, at::TensorOptions options) override;
    void waitForPendingWorks() override;
    void abort() override;
    void shutdown() override;

#if COLLD_TORCH_SINCE(2, 10)
    bool supportsShrinking() const override;
    c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t> &ranks, int flags,
                                             const c10::intrusive_ptr<Options> &options) override;
    bool supportsSplitting() const override;
    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store> &store,
                                            const std::vector<int> &ranks,
                                            const c10::intrusive_ptr<Options> &options) override;
#endif
#ifdef C10D_BACKEND_HAS_RECONFIGURE
    bool supportsReconfigure() const override;
    c10d::ReconfigureHandle get_reconfigure_handle() const override;
    Result reconfigure(const c10d::ReconfigureOptions &options) override;
#endif

    at::Tensor allocate(int64_t count, const at::TensorOptions &options);
    /* Forms the group of the survivors, and keeps it for shrink(). */
    std::vector<int> find_lost_ranks(int min_size);

    /* For subgroups to inherit. */
    const bool reproducible;
    const int weight;

  private:
    bool is_world() const;
    std::shared_ptr<Group> leave_out(const std::vector<int> &excluded, milliseconds timeout);
    Result barrier_after(std::optional<c10::Stream> stream, const c10d::BarrierOptions &options);
    Result run(Description description, const Tensors &inputs, Tensors outputs,
               c10::function_ref<void(Work &)> body);
    const Tensors &one_per_rank(const Tensors &tensors) const;
    at::Tensor exchange_sparse_sizes(const at::Tensor &tensor, milliseconds timeout);

    const std::shared_ptr<Group> group_;
    std::atomic<milliseconds> timeout_;
    std::atomic<uint64_t> collectives_ = 0;
    std::mutex shrinking_;
    std::shared_ptr<Group> survivors_;
};

} // namespace colld
