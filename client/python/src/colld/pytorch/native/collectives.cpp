/* Each call checks its tensors and says which colld calls it consists of. */
#include "backend.h"
#include "elements.h"

namespace colld
{

using c10d::OpType;

template <typename Options>
static Description describe(OpType type, const char *title, const Options &options)
{
    return {type, title, options.asyncOp, options.timeout};
}

template <typename Item> static const Item &only(const std::vector<Item> &items)
{
    TORCH_CHECK_VALUE(items.size() == 1, "colld takes one tensor or list per rank, not ",
                      items.size());
    return items.front();
}

static Tensors flattened(const Backend::Lists &lists)
{
    Tensors tensors;
    for (const Tensors &list : lists)
        tensors.insert(tensors.end(), list.begin(), list.end());
    return tensors;
}

static void expect_count(const Elements &elements, const at::Tensor &tensor,
                         const at::Tensor &block, int64_t blocks = 1)
{
    TORCH_CHECK_VALUE(elements.count(tensor) == elements.count(block) * blocks,
                      "invalid tensor size: expected ", block.numel() * blocks,
                      " elements, got shape ", tensor.sizes());
}

static void expect_pairs(const Tensors &outputs, const Tensors &inputs)
{
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "got ", inputs.size(), " inputs for ",
                      outputs.size(), " outputs");
}

static int64_t bytes_of(const at::Tensor &tensor)
{
    return tensor.numel() * tensor.element_size();
}

static bool are_equal(const std::vector<size_t> &counts)
{
    return std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end();
}

const Tensors &Backend::one_per_rank(const Tensors &tensors) const
{
    TORCH_CHECK_VALUE(std::ssize(tensors) == size_, "expected a list of ", size_,
                      " tensors, one per rank, got ", tensors.size());
    return tensors;
}

static void all_reduce(Work &work, const at::Tensor &tensor, const c10d::ReduceOp &reduction)
{
    Elements elements(tensor);
    work.submit([&](auto group, auto call) {
        return colld_all_reduce(group, work.read(premultiplied(tensor, reduction)),
                                work.write(tensor), elements.count(tensor), elements.type,
                                elements.op(reduction), call);
    });
}

Backend::Result Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options)
{
    const at::Tensor &tensor = only(tensors);
    Elements elements(tensor);
    auto description = describe(OpType::BROADCAST, "colld:broadcast", options);
    return run(description, tensors, tensors, [&](Work &work) {
        void *buffer =
            options.rootRank == rank_ ? const_cast<void *>(work.read(tensor)) : work.write(tensor);
        work.submit([&](auto group, auto call) {
            return colld_broadcast(group, buffer, elements.count(tensor), elements.type,
                                   options.rootRank, call);
        });
    });
}

Backend::Result Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    if (only(tensors).is_sparse())
        return allreduce_sparse(tensors, options);
    return run(describe(OpType::ALLREDUCE, "colld:all_reduce", options), tensors, tensors,
               [&](Work &work) { all_reduce(work, tensors.front(), options.reduceOp); });
}

Backend::Result Backend::allreduce_coalesced(Tensors &tensors,
                                             const c10d::AllreduceCoalescedOptions &options)
{
    auto description = describe(OpType::ALLREDUCE_COALESCED, "colld:all_reduce", options);
    return run(description, tensors, tensors, [&](Work &work) {
        for (const at::Tensor &tensor : tensors)
            all_reduce(work, tensor, options.reduceOp);
    });
}

Backend::Result Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options)
{
    const at::Tensor &tensor = only(tensors);
    Elements elements(tensor);
    auto description = describe(OpType::REDUCE, "colld:reduce", options);
    return run(description, tensors, tensors, [&](Work &work) {
        const void *in = work.read(premultiplied(tensor, options.reduceOp));
        void *out = options.rootRank == rank_ ? work.write(tensor) : nullptr;
        work.submit([&](auto group, auto call) {
            return colld_reduce(group, in, out, elements.count(tensor), elements.type,
                                elements.op(options.reduceOp), options.rootRank, call);
        });
    });
}

static void all_gather(Work &work, const Tensors &outputs, const at::Tensor &input, int rank)
{
    Elements elements(input);
    std::vector<size_t> counts = elements.counts(outputs);
    expect_count(elements, outputs[rank], input);
    const void *in = work.read(input);
    void *out = work.write(outputs);
    work.submit([&](auto group, auto call) {
        return are_equal(counts)
                   ? colld_all_gather(group, in, out, counts.front(), elements.type, call)
                   : colld_all_gather_v(group, in, out, counts.data(), elements.type, call);
    });
}

Backend::Result Backend::allgather(Lists &outputs, Tensors &inputs,
                                   const c10d::AllgatherOptions &options)
{
    const Tensors &list = one_per_rank(only(outputs));
    return run(describe(OpType::ALLGATHER, "colld:all_gather", options), inputs, list,
               [&](Work &work) { all_gather(work, list, only(inputs), rank_); });
}

Backend::Result Backend::allgather_coalesced(Lists &outputs, Tensors &inputs,
                                             const c10d::AllgatherOptions &options)
{
    TORCH_CHECK_VALUE(std::ssize(outputs) == size_, "expected ", size_,
                      " output lists, one per rank, got ", outputs.size());
    Lists by_input(inputs.size());
    for (const Tensors &list : outputs) {
        expect_pairs(list, inputs);
        for (size_t i = 0; i < inputs.size(); i++)
            by_input[i].push_back(list[i]);
    }
    auto description = describe(OpType::ALLGATHER_COALESCED, "colld:all_gather", options);
    return run(description, inputs, flattened(outputs), [&](Work &work) {
        for (size_t i = 0; i < inputs.size(); i++)
            all_gather(work, by_input[i], inputs[i], rank_);
    });
}

Backend::Result Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                         const c10d::AllgatherOptions &options)
{
    Tensors outputs{output}, inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
}

Backend::Result Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                         const c10d::AllgatherOptions &options)
{
    expect_pairs(outputs, inputs);
    for (size_t i = 0; i < inputs.size(); i++)
        expect_count(Elements(inputs[i]), outputs[i], inputs[i], size_);
    auto description = describe(OpType::_ALLGATHER_BASE, "colld:all_gather", options);
    return run(description, inputs, outputs, [&](Work &work) {
        for (size_t i = 0; i < inputs.size(); i++) {
            Elements elements(inputs[i]);
            const void *in = work.read(inputs[i], outputs[i], rank_ * bytes_of(inputs[i]));
            work.submit([&](auto group, auto call) {
                return colld_all_gather(group, in, work.write(outputs[i]),
                                        elements.count(inputs[i]), elements.type, call);
            });
        }
    });
}

Backend::Result Backend::gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options)
{
    const at::Tensor &input = only(inputs);
    Elements elements(input);
    Tensors list = options.rootRank == rank_ ? one_per_rank(only(outputs)) : Tensors();
    for (const at::Tensor &output : list)
        expect_count(elements, output, input);
    return run(describe(OpType::GATHER, "colld:gather", options), inputs, list, [&](Work &work) {
        work.submit([&](auto group, auto call) {
            return colld_gather(group, work.read(input), list.empty() ? nullptr : work.write(list),
                                elements.count(input), elements.type, options.rootRank, call);
        });
    });
}

#if COLLD_TORCH_SINCE(2, 14)
Backend::Result Backend::gather_single(at::Tensor &output, at::Tensor &input,
                                       const c10d::GatherOptions &options)
{
    Elements elements(input);
    bool is_root = options.rootRank == rank_;
    if (is_root)
        expect_count(elements, output, input, size_);
    auto description = describe(OpType::GATHER, "colld:gather", options);
    return run(description, {input}, is_root ? Tensors{output} : Tensors(), [&](Work &work) {
        const void *in =
            is_root ? work.read(input, output, rank_ * bytes_of(input)) : work.read(input);
        work.submit([&](auto group, auto call) {
            return colld_gather(group, in, is_root ? work.write(output) : nullptr,
                                elements.count(input), elements.type, options.rootRank, call);
        });
    });
}
#endif

Backend::Result Backend::scatter(Tensors &outputs, Lists &inputs,
                                 const c10d::ScatterOptions &options)
{
    const at::Tensor &output = only(outputs);
    Elements elements(output);
    Tensors list = options.rootRank == rank_ ? one_per_rank(only(inputs)) : Tensors();
    for (const at::Tensor &input : list)
        expect_count(elements, input, output);
    return run(describe(OpType::SCATTER, "colld:scatter", options), list, outputs, [&](Work &work) {
        work.submit([&](auto group, auto call) {
            return colld_scatter(group, list.empty() ? nullptr : work.read(list),
                                 work.write(output), elements.count(output), elements.type,
                                 options.rootRank, call);
        });
    });
}

Backend::Result Backend::reduce_scatter(Tensors &outputs, Lists &inputs,
                                        const c10d::ReduceScatterOptions &options)
{
    const at::Tensor &output = only(outputs);
    const Tensors &list = one_per_rank(only(inputs));
    Elements elements(output);
    std::vector<size_t> counts = elements.counts(list);
    colld_op op = elements.op(options.reduceOp);
    expect_count(elements, list[rank_], output);
    auto description = describe(OpType::REDUCE_SCATTER, "colld:reduce_scatter", options);
    return run(description, list, outputs, [&](Work &work) {
        Tensors scaled;
        for (const at::Tensor &input : list)
            scaled.push_back(premultiplied(input, options.reduceOp));
        const void *in = work.read(scaled);
        void *out = work.write(output);
        work.submit([&](auto group, auto call) {
            if (are_equal(counts))
                return colld_reduce_scatter(group, in, out, counts[0], elements.type, op, call);
            return colld_reduce_scatter_v(group, in, out, counts.data(), elements.type, op, call);
        });
    });
}

Backend::Result Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                              const c10d::ReduceScatterOptions &options)
{
    Tensors outputs{output}, inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
}

Backend::Result Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                         const c10d::ReduceScatterOptions &options)
{
    expect_pairs(outputs, inputs);
    for (size_t i = 0; i < inputs.size(); i++)
        expect_count(Elements(outputs[i]), inputs[i], outputs[i], size_);
    auto description = describe(OpType::_REDUCE_SCATTER_BASE, "colld:reduce_scatter", options);
    return run(description, inputs, outputs, [&](Work &work) {
        for (size_t i = 0; i < inputs.size(); i++) {
            Elements elements(outputs[i]);
            const void *in = work.read(premultiplied(inputs[i], options.reduceOp), outputs[i],
                                       -rank_ * bytes_of(outputs[i]));
            work.submit([&](auto group, auto call) {
                return colld_reduce_scatter(group, in, work.write(outputs[i]),
                                            elements.count(outputs[i]), elements.type,
                                            elements.op(options.reduceOp), call);
            });
        }
    });
}

/* Splits count rows, and none means equal ones. */
static std::vector<size_t> split_counts(const Elements &elements, const at::Tensor &tensor,
                                        const Backend::Splits &splits, int size)
{
    TORCH_CHECK_VALUE(tensor.dim() > 0, "all_to_all_single cannot split a scalar");
    c10d::checkSplitSizes(splits, tensor, size);
    int64_t rows = tensor.size(0);
    size_t row = rows ? elements.count(tensor) / rows : elements.count(tensor);
    std::vector<size_t> counts(size, rows / size * row);
    for (size_t rank = 0; rank < splits.size(); rank++) {
        TORCH_CHECK_VALUE(splits[rank] >= 0, "split size ", splits[rank], " is negative");
        counts[rank] = splits[rank] * row;
    }
    return counts;
}

/* Always the uneven kind: a rank whose splits are equal cannot know that the others' are. */
static void all_to_all(Work &work, const void *in, const std::vector<size_t> &in_counts, void *out,
                       const std::vector<size_t> &out_counts, colld_type type)
{
    work.submit([&](auto group, auto call) {
        return colld_all_to_all_v(group, in, in_counts.data(), out, out_counts.data(), type, call);
    });
}

Backend::Result Backend::alltoall_base(at::Tensor &output, at::Tensor &input, Splits &output_splits,
                                       Splits &input_splits, const c10d::AllToAllOptions &options)
{
    Elements elements(input);
    auto in_counts = split_counts(elements, input, input_splits, size_);
    auto out_counts = split_counts(elements, output, output_splits, size_);
    auto description = describe(OpType::ALLTOALL_BASE, "colld:all_to_all", options);
    return run(description, {input}, {output}, [&](Work &work) {
        auto in_place = in_counts == out_counts ? std::optional<int64_t>(0) : std::nullopt;
        all_to_all(work, work.read(input, output, in_place), in_counts, work.write(output),
                   out_counts, elements.type);
    });
}

Backend::Result Backend::alltoall(Tensors &outputs, Tensors &inputs,
                                  const c10d::AllToAllOptions &options)
{
    Elements elements(one_per_rank(inputs).front());
    auto in_counts = elements.counts(inputs);
    auto out_counts = elements.counts(one_per_rank(outputs));
    auto description = describe(OpType::ALLTOALL, "colld:all_to_all", options);
    return run(description, inputs, outputs, [&](Work &work) {
        all_to_all(work, work.read(inputs), in_counts, work.write(outputs), out_counts,
                   elements.type);
    });
}

/* As on NCCL, it comes after the current stream. */
Backend::Result Backend::barrier(const c10d::BarrierOptions &options)
{
    return barrier_after(current_cuda_stream(), options);
}

Backend::Result Backend::barrier_after(std::optional<c10::Stream> stream,
                                       const c10d::BarrierOptions &options)
{
    return run(describe(OpType::BARRIER, "colld:barrier", options), {}, {}, [&](Work &work) {
        /* Programs take a barrier to mean that earlier collectives have ended, too. */
        work.afterwards([earlier = group_->collectives_in_flight()] {
            for (const auto &call : earlier)
                call->settle();
        });
        work.follow(stream);
        work.submit(colld_barrier);
    });
}

/* Any colld call names all the ranks that are missing. Only here does a timeout of 0 mean that. */
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool)
{
    try {
        barrier_after(std::nullopt,
                      {.timeout = options.timeout.count() ? options.timeout : milliseconds(1),
                       .asyncOp = false});
    } catch (const c10::DistBackendError &error) {
        TORCH_CHECK_WITH(DistBackendError, getError() != c10d::ErrorType::TIMEOUT, "Rank ", rank_,
                         " timed out in monitoredBarrier: ", error.what_without_backtrace());
        throw;
    }
}

Backend::Result Backend::send(Tensors &tensors, int to, int tag)
{
    const at::Tensor &tensor = only(tensors);
    Elements elements(tensor);
    return run({OpType::SEND, "colld:send", true, {}}, tensors, tensors, [&](Work &work) {
        work.submit([&](auto group, auto call) {
            return colld_send(group, work.read(tensor), elements.count(tensor), elements.type, to,
                              static_cast<uint32_t>(tag), call);
        });
    });
}

Backend::Result Backend::recv(Tensors &tensors, int from, int tag)
{
    const at::Tensor &tensor = only(tensors);
    Elements elements(tensor);
    Description description{OpType::RECV, "colld:recv", true, {}};
    if (from == COLLD_ANY_RANK)
        description = {OpType::RECVANYSOURCE, "colld:recvAnySource", true, {}};
    return run(description, tensors, tensors, [&](Work &work) {
        work.submit([&](auto group, auto call) {
            return colld_recv(group, work.write(tensor), elements.count(tensor), elements.type,
                              from, static_cast<uint32_t>(tag), call);
        });
    });
}

Backend::Result Backend::recvAnysource(Tensors &tensors, int tag)
{
    return recv(tensors, COLLD_ANY_RANK, tag);
}

} // namespace colld
