/* A sparse all-reduce gathers every rank's entries, and each rank then sums them in rank order. */
#include "backend.h"
#include "elements.h"

namespace colld
{

/* Blocks, as the calls that follow need the counts and must keep their place in the call order.
 * Returns each rank's number of entries. */
at::Tensor Backend::exchange_sparse_sizes(const at::Tensor &tensor, milliseconds timeout)
{
    std::vector<int64_t> facts{tensor._nnz(), tensor.sparse_dim()};
    facts.insert(facts.end(), tensor.sizes().begin(), tensor.sizes().end());
    at::Tensor own = at::tensor(facts, at::kLong);
    at::Tensor all = at::empty({size_, std::ssize(facts)}, at::kLong);
    _allgather_base(all, own, {.timeout = timeout, .asyncOp = false});
    for (int rank = 0; rank < size_; rank++) {
        c10::IntArrayRef theirs(all[rank].const_data_ptr<int64_t>(), facts.size());
        TORCH_CHECK_WITH(DistBackendError, theirs.slice(1) == c10::IntArrayRef(facts).slice(1),
                         "colld: ranks disagree: rank ", rank_, " passed a sparse tensor of shape ",
                         tensor.sizes(), " with ", facts[1], " sparse dimensions, but rank ", rank,
                         " one of shape ", theirs.slice(2), " with ", theirs[1]);
    }
    return all.select(1, 0).contiguous();
}

/* Concatenates all ranks' `rows`, of which each has as many as `lengths` says. */
static at::Tensor gather_rows(Work &work, const at::Tensor &rows, c10::IntArrayRef lengths)
{
    Elements elements(rows);
    std::vector<int64_t> shape = rows.sizes().vec();
    shape[0] = c10::sum_integers(lengths);
    at::Tensor all = at::empty(shape, rows.options());
    std::vector<size_t> counts = elements.counts(all.split_with_sizes(lengths));
    work.submit([&](auto group, auto call) {
        return colld_all_gather_v(group, work.read(rows), work.write(all), counts.data(),
                                  elements.type, call);
    });
    return all;
}

Backend::Result Backend::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    TORCH_CHECK_VALUE(tensors.size() == 1 && tensors.front().is_sparse(),
                      "expected one sparse COO tensor");
    TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                      "sparse tensors can only be summed");
    at::Tensor tensor = tensors.front();
    at::Tensor own = tensor.detach().coalesce();
    at::Tensor entries = exchange_sparse_sizes(own, options.timeout);
    c10::IntArrayRef lengths(entries.const_data_ptr<int64_t>(), size_);
    Description description{c10d::OpType::_ALLREDUCE_SPARSE, "colld:sparse_all_reduce",
                            options.asyncOp, options.timeout};
    return run(description, tensors, tensors, [&](Work &work) {
        at::Tensor indices = gather_rows(work, own._indices().t(), lengths);
        at::Tensor values = gather_rows(work, own._values(), lengths);
        work.afterwards([tensor, indices, values] {
            tensor.copy_(
                at::_sparse_coo_tensor_unsafe(indices.t(), values, tensor.sizes(), tensor.options())
                    .coalesce());
        });
    });
}

} // namespace colld
