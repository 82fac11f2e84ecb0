/* Groups that come from other groups. Those that need a rendezvous get it from _elastic.py. */
#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>

#include "backend.h"

namespace colld
{

static std::vector<int> ranks_left_out(Group &survivors, int size)
{
    auto membership = survivors.membership();
    std::vector<int> ranks;
    for (int rank = 0, next = 0; rank < size; rank++) {
        if (colld_parent_rank(membership->group, next) == rank)
            next++;
        else
            ranks.push_back(rank);
    }
    return ranks;
}

/* PyTorch gives new global ranks when the world shrinks, and only then. */
bool Backend::is_world() const
{
    return pg_desc_ == "default_pg" || pg_desc_ == "default:shrunken";
}

std::vector<int> Backend::find_lost_ranks(int min_size)
{
    WithoutGil released;
    std::lock_guard lock(shrinking_);
    if (!survivors_) {
        int global_rank = colld_global_rank(group_->membership()->group, rank_);
        survivors_ =
            group_->derive({.timeout_ms = to_timeout(timeout_),
                            .global_rank = is_world() ? nullptr : &global_rank},
                           [&](auto parent, auto options, auto made) {
                               return colld_shrink(parent, nullptr, 0, min_size, options, made);
                           });
    }
    return ranks_left_out(*survivors_, size_);
}

#if COLLD_TORCH_SINCE(2, 10)

static pybind11::object elastic(const char *function)
{
    return pybind11::module_::import("colld.pytorch._elastic").attr(function);
}

bool Backend::supportsShrinking() const
{
    return true;
}

/* Not colld_shrink, which would break the last calls of ranks that are a moment behind. */
std::shared_ptr<Group> Backend::leave_out(const std::vector<int> &excluded, milliseconds timeout)
{
    std::vector<int> members;
    for (int rank = 0; rank < size_; rank++)
        if (!std::ranges::binary_search(excluded, rank))
            members.push_back(rank);
    int own = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
    return group_->derive({.timeout_ms = to_timeout(timeout),
                           .description = pg_desc_.c_str(),
                           .global_rank = is_world() ? &own : nullptr},
                          [&](auto parent, auto options, auto made) {
                              return colld_subgroup(parent, members.data(),
                                                    static_cast<int>(members.size()), options,
                                                    made);
                          });
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t> &ranks, int flags,
                                                  const c10::intrusive_ptr<Options> &options)
{
    constexpr int abort_flag = 1; /* SHRINK_ABORT */
    WithoutGil released;
    std::lock_guard lock(shrinking_);
    std::vector<int> excluded(ranks.begin(), ranks.end());
    std::ranges::sort(excluded);
    milliseconds timeout = options ? options->timeout : timeout_.load();
    if (survivors_) {
        std::vector<int> lost = ranks_left_out(*survivors_, size_);
        TORCH_CHECK_VALUE(excluded == lost, "the survivors have agreed to go on without ranks [",
                          c10::Join(", ", lost), "], so exclude just those");
    } else {
        if (flags & abort_flag)
            group_->abort();
        else
            waitForPendingWorks();
        survivors_ = leave_out(excluded, timeout);
    }
    std::shared_ptr<Group> group = std::move(survivors_);
    auto membership = group->membership();
    return c10::make_intrusive<Backend>(group, Identity{.rank = colld_rank(membership->group),
                                                        .size = colld_size(membership->group),
                                                        .timeout = timeout,
                                                        .weight = weight,
                                                        .reproducible = reproducible});
}

bool Backend::supportsSplitting() const
{
    return true;
}

/* Not every release has it. */
static std::string description_in(const auto &options)
{
    if constexpr (requires { options.group_desc; })
        return options.group_desc;
    else
        return "";
}

/* Not colld_split, for which the ranks that are left out would have to call too. */
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store> &store,
                                                 const std::vector<int> &ranks,
                                                 const c10::intrusive_ptr<Options> &options)
{
    std::vector<int> global_ranks;
    for (auto membership = group_->membership(); int rank : ranks) {
        TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "cannot split rank ", rank,
                          " from a group of size ", size_);
        global_ranks.push_back(colld_global_rank(membership->group, rank));
    }
    auto own = std::ranges::find(ranks, rank_);
    if (own == ranks.end())
        return nullptr;
    pybind11::gil_scoped_acquire held;
    return elastic("split")(store, own - ranks.begin(), global_ranks, options->group_name,
                            description_in(*options), options->timeout, reproducible, weight)
        .cast<c10::intrusive_ptr<Backend>>();
}

#endif

#ifdef C10D_BACKEND_HAS_RECONFIGURE

bool Backend::supportsReconfigure() const
{
    return true;
}

c10d::ReconfigureHandle Backend::get_reconfigure_handle() const
{
    pybind11::gil_scoped_acquire held;
    return elastic("handle")(getID()).cast<std::string>();
}

/* It blocks, and its Work is the new group's first barrier. */
Backend::Result Backend::reconfigure(const c10d::ReconfigureOptions &options)
{
    milliseconds timeout = options.timeout.value_or(timeout_);
    /* Pooled tensors are shared with the daemon only for as long as the connection lasts. */
    std::shared_ptr<Connection> connection = group_->connection();
    auto leave = [this] {
        WithoutGil released;
        std::lock_guard lock(shrinking_);
        survivors_.reset();
        group_->close();
    };
    {
        pybind11::gil_scoped_acquire held;
        auto joined = elastic("reconfigure")(getID(), options.uuid, options.handles, timeout,
                                             reproducible, weight, pybind11::cpp_function(leave))
                          .cast<c10::intrusive_ptr<Backend>>();
        group_->take_over(*joined->group_);
        rank_ = joined->rank_;
        size_ = joined->size_;
    }
    collectives_ = 0;
    return barrier_after(std::nullopt, {.timeout = timeout});
}

#endif

} // namespace colld
