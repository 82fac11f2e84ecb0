#include "work.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/StreamGuard.h>

#include "completer.h"
#include "site.h"

namespace colld
{

static c10::Device device_of(const Tensors &inputs, const Tensors &outputs)
{
    std::optional<c10::Device> device;
    for (const Tensors *tensors : {&inputs, &outputs}) {
        for (const at::Tensor &tensor : *tensors) {
            TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(),
                              "colld takes CPU and CUDA tensors, not one on ", tensor.device());
            TORCH_CHECK_VALUE(!device || *device == tensor.device(),
                              "the tensors of one call must be on one device, but these are on ",
                              *device, " and ", tensor.device());
            device = tensor.device();
        }
    }
    return device.value_or(at::kCPU);
}

static void expect_dense(const at::Tensor &tensor)
{
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided, "this call takes dense tensors, not ",
                      tensor.layout(), " ones; only all_reduce takes sparse COO tensors");
}

static bool is_plain(const at::Tensor &tensor)
{
    expect_dense(tensor);
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

static at::Tensor room_for(const Tensors &tensors)
{
    int64_t count = 0;
    for (const at::Tensor &tensor : tensors) {
        expect_dense(tensor);
        count += tensor.numel();
    }
    return at::empty({count}, tensors.front().options());
}

/* Visits each tensor together with its part of `flat`. */
template <typename Visit>
static void for_each_part(const at::Tensor &flat, const Tensors &tensors, Visit visit)
{
    int64_t offset = 0;
    for (const at::Tensor &tensor : tensors) {
        visit(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
        offset += tensor.numel();
    }
}

/* Of the places that an expanded tensor has for one element, the last is copied. */
static void copy_into(at::Tensor target, at::Tensor source)
{
    for (int64_t dim = 0; dim < target.dim(); dim++) {
        if (target.stride(dim) == 0 && target.size(dim) > 1) {
            target = target.narrow(dim, -1, 1);
            source = source.narrow(dim, -1, 1);
        }
    }
    target.copy_(source);
}

Work::Work(int rank, const Description &description, const Tensors &inputs, Tensors outputs)
    : c10d::Work(rank, description.type, description.title, inputs.empty() ? outputs : inputs),
      outputs_(std::move(outputs)), stream_(current_stream(device_of(inputs, outputs_))),
      timeout_ms_(to_timeout(description.timeout)),
      blocking_(!description.asynchronous && !on_gpu())
{
}

/* The group's weak reference puts the destructor off, and must not keep tensors. */
void Work::release_resources()
{
    outputs_.clear();
    future_.reset();
}

bool Work::on_gpu() const
{
    return !stream_.device().is_cpu();
}

/* As on Gloo, a send or a receive may stay posted for any time while nobody waits for it. But
 * wait() does not block for one on a GPU. */
bool Work::is_timed_in_wait() const
{
    return c10d::isP2POp(opType_) && !on_gpu();
}

const at::Tensor &Work::keep(const at::Tensor &buffer)
{
    if (on_gpu())
        connection_->gpu_memory().share(buffer);
    return buffers_.emplace_back(buffer);
}

const void *Work::read(const at::Tensor &tensor)
{
    return is_plain(tensor) ? keep(tensor).const_data_ptr() : read(Tensors{tensor});
}

const void *Work::read(const Tensors &tensors)
{
    at::Tensor flat = room_for(tensors);
    for_each_part(flat, tensors, [](const auto &tensor, const auto &part) { part.copy_(tensor); });
    return read(flat);
}

const void *Work::read(const at::Tensor &tensor, const at::Tensor &output,
                       std::optional<int64_t> in_place)
{
    if (!is_plain(tensor) || !is_plain(output))
        return read(tensor);
    intptr_t offset = reinterpret_cast<intptr_t>(tensor.const_data_ptr()) -
                      reinterpret_cast<intptr_t>(output.const_data_ptr());
    bool overlap =
        offset < 0 ? size_t(-offset) < tensor.nbytes() : size_t(offset) < output.nbytes();
    return overlap && offset != in_place ? read(Tensors{tensor}) : read(tensor);
}

void *Work::write(const at::Tensor &tensor)
{
    return is_plain(tensor) ? keep(tensor).mutable_data_ptr() : write(Tensors{tensor});
}

void *Work::write(const Tensors &tensors)
{
    at::Tensor flat = room_for(tensors);
    afterwards([flat, tensors] { for_each_part(flat, tensors, copy_into); });
    return write(flat);
}

void Work::afterwards(std::function<void()> step)
{
    steps_.push_back(std::move(step));
}

void Work::follow(std::optional<c10::Stream> stream)
{
    follows_ = stream;
}

void Work::submit(Call call)
{
    colld_request *request = nullptr;
    colld_call options{.request = &request,
                       .done = blocking_ ? nullptr : on_done,
                       .user = this,
                       .flags = blocking_ ? COLLD_WILL_WAIT : 0,
                       .timeout_ms = is_timed_in_wait() ? -1 : timeout_ms_,
                       .stats = &stats_,
                       .site = current_site()};
    if (on_gpu() || follows_) {
        options.flags = COLLD_CUDA;
        options.stream = native_handle(follows_.value_or(stream_));
    }
    unfinished_++;
    try {
        check(call(group_, &options));
    } catch (...) {
        unfinished_--;
        throw;
    }
    requests_.add(request);
    if (blocking_)
        await_blocking();
}

/* The caller is about to take its tensors back, so an interrupted call has to end first. */
void Work::await_blocking()
{
    try {
        requests_.wait(never);
    } catch (...) {
        colld_abort(group_, "it was interrupted");
        requests_.drain();
        throw;
    }
    requests_.check_all();
}

void Work::start(Group &group, c10::function_ref<void(Work &)> body)
{
    at::AutoDispatchBelowADInplaceOrView no_autograd;
    c10::OptionalDeviceGuard device(stream_.device());
    auto membership = group.membership();
    group_ = membership->group;
    connection_ = membership->connection.get();
    if (on_gpu() && !c10d::isP2POp(opType_))
        futures_stream_ = group.futures_stream(stream_.device());
    if (blocking_) {
        body(*this);
        conclude();
        return;
    }
    Completer::get(); /* here, where a limit on threads can be reported */
    self_ = c10::intrusive_ptr<Work>::reclaim_copy(this);
    try {
        body(*this);
    } catch (...) {
        steps_.clear(); /* the calls before the refused one still run, and need their buffers */
        group.track(self_);
        seal();
        throw;
    }
    group.track(self_);
    seal();
}

void Work::on_done(void *user, colld_status)
{
    static_cast<Work *>(user)->seal();
}

void Work::seal()
{
    if (--unfinished_ == 0)
        Completer::get().post([work = std::move(self_)] {
            work->conclude();
            work->announce();
        });
}

/* On a GPU the steps go on the stream of the call, which their scratch memory belongs to. */
void Work::unpack()
{
    std::lock_guard lock(concluding_);
    if (steps_.empty())
        return;
    at::AutoDispatchBelowADInplaceOrView no_autograd;
    c10::OptionalStreamGuard stream;
    if (on_gpu()) {
        stream.reset_stream(stream_);
        requests_.order_before(native_handle(stream_));
    }
    for (const auto &step : std::exchange(steps_, {}))
        step();
    if (on_gpu())
        unpacked_.emplace(stream_.device_type()).record(stream_);
}

void Work::order_current_stream()
{
    std::lock_guard lock(concluding_);
    c10::Stream current = current_stream(stream_.device());
    unpack();
    if (unpacked_)
        unpacked_->block(current);
    else if (!concluded_)
        requests_.order_before(native_handle(current));
}

/* Whichever thread is first to see that the colld calls have ended does this for all. */
void Work::conclude()
{
    std::lock_guard lock(concluding_);
    if (concluded_)
        return;
    std::exception_ptr failure;
    try {
        requests_.check_all();
        unpack();
    } catch (const std::exception &) {
        failure = std::current_exception();
    }
    steps_.clear();
    buffers_.clear();
    finish(failure);
    concluded_ = true;
}

void Work::announce()
{
    std::unique_lock lock(mutex_);
    if (!future_ || std::exchange(announced_, true))
        return;
    lock.unlock();
    if (auto failure = exception()) {
        future_->setError(failure);
        return;
    }
    if (on_gpu())
        order_current_stream(); /* the future makes its users wait for the current stream */
    future_->markCompleted(c10::IValue(outputs_));
}

void Work::settle()
{
    requests_.wait(never);
    conclude();
}

/* A limit of the caller's replaces the group's timeout for a send or a receive, and ends no call.
 */
void Work::await(milliseconds limit)
{
    if (limit > milliseconds::zero()) {
        TORCH_CHECK_WITH(DistBackendError,
                         requests_.wait(to_timeout(limit) > 0 ? Clock::now() + limit : never),
                         "colld: ", c10d::opTypeToString(opType_), " has not ended within the ",
                         limit.count(), " ms given to wait(); it is still in flight");
    } else if (is_timed_in_wait() && timeout_ms_ > 0 &&
               !requests_.wait(Clock::now() + milliseconds(timeout_ms_))) {
        requests_.expire();
    }
    settle();
}

bool Work::wait(milliseconds timeout)
{
    WithoutGil released;
    if (!concluded_ && (to_timeout(timeout) > 0 || !on_gpu() || requests_.ended()))
        await(timeout);
    if (concluded_)
        announce();
    if (auto failure = exception())
        std::rethrow_exception(failure);
    synchronize();
    return true;
}

void Work::synchronize()
{
    if (on_gpu())
        order_current_stream();
    c10d::Work::synchronize();
}

void Work::blockCurrentStream()
{
    wait(kNoTimeout);
}

bool Work::isCompleted()
{
    WithoutGil released;
    if (!concluded_ && requests_.ended())
        conclude();
    return concluded_;
}

int Work::sourceRank() const
{
    TORCH_CHECK(concluded_ && c10d::isP2POp(opType_) && opType_ != c10d::OpType::SEND,
                "only a receive that has ended has a source rank");
    return stats_.source;
}

Tensors Work::result()
{
    TORCH_CHECK(on_gpu() || isCompleted(), "the call has not ended; wait() for it first");
    return outputs_;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture()
{
    WithoutGil released;
    {
        std::lock_guard lock(mutex_);
        std::vector<c10::Device> devices;
        if (on_gpu())
            devices.push_back(stream_.device());
        if (!future_)
            future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    }
    /* As on NCCL, a collective's future is complete once a stream of its own waits for the call. */
    if (futures_stream_) {
        c10::StreamGuard guard(*futures_stream_);
        announce();
        return future_;
    }
    /* A callback that went on to wait for this future would block the thread that completes it. */
    if (Completer::is_current_thread())
        settle();
    if (concluded_)
        announce();
    return future_;
}

} // namespace colld
