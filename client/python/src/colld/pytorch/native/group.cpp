#include "group.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <unistd.h>

#include <thread>

#include "work.h"

namespace colld
{

static constexpr milliseconds first_join_poll{20}, longest_join_poll{1000};
static constexpr milliseconds closing_grace{1000};

static std::vector<std::weak_ptr<Group>> open_groups; /* under process_mutex() */

Membership::~Membership()
{
    colld_leave(group);
}

std::shared_ptr<Group> Group::join(std::shared_ptr<Connection> connection, const Identity &identity,
                                   const std::function<bool()> &still_wanted)
{
    auto membership = std::make_shared<Membership>();
    membership->connection = std::move(connection);
    colld_request *request = nullptr;
    colld_join_options options{.coordinator = identity.coordinator.c_str(),
                               .timeout_ms = to_timeout(identity.timeout),
                               .weight = identity.weight,
                               .flags = COLLD_TYPE_LABELS | COLLD_TIMEOUT_IN_TURN |
                                        (identity.reproducible ? COLLD_REPRODUCIBLE : 0),
                               .request = &request,
                               .description = identity.description.c_str(),
                               .global_rank =
                                   identity.global_rank < 0 ? nullptr : &identity.global_rank};
    check(colld_join(membership->connection->client(), identity.name.c_str(), identity.rank,
                     identity.size, &options, &membership->group));
    Requests joining;
    joining.add(request);
    for (milliseconds poll = first_join_poll; !joining.wait(Clock::now() + poll);) {
        if (!still_wanted())
            return nullptr;
        poll = std::min(2 * poll, longest_join_poll);
    }
    joining.check_all();
    return open(std::move(membership));
}

std::shared_ptr<Group> Group::derive(colld_join_options options, const Former &form)
{
    auto parent = membership();
    auto made = std::make_shared<Membership>();
    made->connection = parent->connection;
    colld_request *request = nullptr;
    options.request = &request;
    check(form(parent->group, &options, &made->group));
    Requests joining;
    joining.add(request);
    joining.wait(never);
    joining.check_all();
    return open(std::move(made));
}

std::shared_ptr<Group> Group::open(std::shared_ptr<Membership> membership)
{
    auto group = std::make_shared<Group>(std::move(membership));
    std::lock_guard lock(process_mutex());
    std::erase_if(open_groups, [](const auto &other) { return other.expired(); });
    open_groups.push_back(group);
    return group;
}

bool Group::close_all()
{
    std::unique_lock lock(process_mutex());
    auto groups = std::exchange(open_groups, {});
    lock.unlock();
    bool was_busy = false;
    for (const auto &open : groups)
        if (auto group = open.lock())
            was_busy |= group->close();
    return was_busy;
}

Group::Group(std::shared_ptr<Membership> membership)
    : process_(getpid()), membership_(std::move(membership))
{
}

Group::~Group()
{
    close();
}

bool Group::is_inherited() const
{
    return process_ != getpid();
}

std::shared_ptr<Membership> Group::membership()
{
    TORCH_CHECK_WITH(
        DistBackendError, !is_inherited(),
        "this colld process group was inherited through fork(); only the parent can use it");
    std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, membership_,
                     "this colld process group has been shut down, or has yet to be reconfigured");
    return membership_;
}

std::shared_ptr<Connection> Group::connection()
{
    std::lock_guard lock(mutex_);
    return membership_ ? membership_->connection : nullptr;
}

void Group::take_over(Group &other)
{
    std::scoped_lock lock(mutex_, other.mutex_);
    membership_ = std::move(other.membership_);
}

/* PyTorch's streams come from small pools, and programs rarely use the one of high priority. */
c10::Stream Group::futures_stream(c10::Device device)
{
    std::lock_guard lock(mutex_);
    auto found = futures_streams_.find(device);
    if (found != futures_streams_.end())
        return found->second;
    c10::impl::VirtualGuardImpl runtime(device.type());
    return futures_streams_.emplace(device, runtime.getStreamFromGlobalPool(device, true))
        .first->second;
}

void Group::track(const c10::intrusive_ptr<Work> &work)
{
    std::lock_guard lock(mutex_);
    if (tracked_.size() >= prune_at_) {
        std::erase_if(tracked_, [](const auto &other) { return other.expired(); });
        prune_at_ = 2 * tracked_.size() + 16;
    }
    tracked_.emplace_back(work);
}

Group::Calls Group::in_flight()
{
    if (is_inherited())
        return {};
    std::unique_lock lock(mutex_);
    auto tracked = tracked_;
    lock.unlock(); /* what follows may need the GIL */
    Calls calls;
    for (const auto &call : tracked)
        if (auto work = call.lock(); work && !work->isCompleted())
            calls.push_back(std::move(work));
    return calls;
}

Group::Calls Group::collectives_in_flight()
{
    Calls calls = in_flight();
    std::erase_if(calls, [](const auto &work) { return c10d::isP2POp(work->retrieveOpType()); });
    return calls;
}

void Group::abort()
{
    if (is_inherited())
        return;
    std::unique_lock lock(mutex_);
    auto membership = membership_;
    lock.unlock();
    if (membership)
        colld_abort(membership->group, "its process group was aborted");
}

bool Group::close()
{
    if (is_inherited())
        return false;
    std::unique_lock lock(mutex_);
    auto membership = std::move(membership_);
    lock.unlock();
    if (!membership)
        return false;
    /* Another user of the membership is a thread in a blocking call. */
    auto is_busy = [&] { return membership.use_count() > 1 || !in_flight().empty(); };
    bool was_busy = is_busy();
    for (auto deadline = Clock::now() + closing_grace; is_busy() && Clock::now() < deadline;)
        std::this_thread::sleep_for(milliseconds(1));
    if (is_busy())
        colld_abort(membership->group, "it shut down with calls in flight");
    return was_busy;
}

} // namespace colld
