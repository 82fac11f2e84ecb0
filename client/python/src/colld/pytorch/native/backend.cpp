#include "backend.h"

namespace colld
{

Backend::Backend(std::shared_ptr<Group> group, const Identity &identity)
    : c10d::Backend(identity.rank, identity.size), reproducible(identity.reproducible),
      weight(identity.weight), group_(std::move(group)), timeout_(identity.timeout)
{
    init();
}

Backend::Result Backend::run(Description description, const Tensors &inputs, Tensors outputs,
                             c10::function_ref<void(Work &)> body)
{
    if (description.timeout <= milliseconds::zero())
        description.timeout = timeout_;
    auto work = c10::make_intrusive<Work>(rank_, description, inputs, std::move(outputs));
    work->start(*group_, body);
    if (!c10d::isP2POp(description.type))
        collectives_++;
    if (!description.asynchronous)
        work->wait(kNoTimeout);
    return work;
}

const std::string Backend::getBackendName() const
{
    return "colld";
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions()
{
    return c10::make_intrusive<Options>(getBackendName(), timeout_.load());
}

void Backend::setTimeout(milliseconds timeout)
{
    timeout_ = timeout;
}

/* Every rank counts from zero, so there is nothing to agree on. */
void Backend::setSequenceNumberForGroup()
{
}

uint64_t Backend::getSequenceNumberForGroup()
{
    return collectives_;
}

/* As on Gloo, there is nothing to turn on. */
void Backend::enableCollectivesTiming()
{
}

c10d::ErrorType Backend::getError()
{
    switch (colld_group_status(group_->membership()->group)) {
    case COLLD_OK:
        return c10d::ErrorType::SUCCESS;
    case COLLD_ERR_TIMEOUT:
        return c10d::ErrorType::TIMEOUT;
    case COLLD_ERR_LOST:
        return c10d::ErrorType::REMOTE_ERROR;
    default:
        return c10d::ErrorType::COMM_ERROR;
    }
}

bool Backend::supportsTensorAlloc(c10::DeviceIndex)
{
    return true;
}

/* Only DDP calls this. From 2.10 on it takes a complex bucket for pairs of reals, but converts only
 * those that it has allocated itself. */
at::Tensor Backend::allocateTensor(long count, at::TensorOptions options)
{
    at::Tensor bucket = allocate(count, options);
    bool as_reals = COLLD_TORCH_SINCE(2, 10) && bucket.is_complex();
    return as_reals ? at::view_as_real(bucket).view({-1}) : bucket;
}

at::Tensor Backend::allocate(int64_t count, const at::TensorOptions &options)
{
    return group_->membership()->connection->allocate(count, options);
}

void Backend::waitForPendingWorks()
{
    for (const auto &work : group_->collectives_in_flight())
        work->settle();
}

void Backend::abort()
{
    group_->abort();
}

void Backend::shutdown()
{
    WithoutGil released;
    waitForPendingWorks();
    group_->close();
}

} // namespace colld
