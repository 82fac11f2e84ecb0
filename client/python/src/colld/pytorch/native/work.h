/* One PyTorch call: its tensors laid out as colld's buffers, its colld calls, and its outcome. */
#pragma once

#include <c10/core/Event.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <atomic>
#include <functional>

#include "group.h"
#include "versions.h"

namespace colld
{

using Tensors = std::vector<at::Tensor>;

struct Description {
    c10d::OpType type;
    const char *title; /* for the profiler */
    bool asynchronous;
    milliseconds timeout;
};

class Work : public c10d::Work
{
  public:
    using Call = c10::function_ref<colld_status(colld_group *, const colld_call *)>;

    Work(int rank, const Description &description, const Tensors &inputs, Tensors outputs);

    /* Runs `body`, which uses the functions below. A blocking call has ended when this returns. */
    void start(Group &group, c10::function_ref<void(Work &)> body);

    /* Contiguous memory that stands for tensors until the call ends: their own where possible. */
    const void *read(const at::Tensor &tensor);
    const void *read(const Tensors &tensors);
    /* A copy if it overlaps `output`, unless it starts `in_place` bytes after that does. */
    const void *read(const at::Tensor &tensor, const at::Tensor &output,
                     std::optional<int64_t> in_place);
    void *write(const at::Tensor &tensor);
    void *write(const Tensors &tensors);
    /* For a call without tensors: it starts after the work that is on `stream`. */
    void follow(std::optional<c10::Stream> stream);
    void submit(Call call);
    /* Adds a step between the success of the colld calls and that of this one. */
    void afterwards(std::function<void()> step);

    /* Blocks until the call has ended and its outputs are in place, but does not report on it. */
    void settle();

    bool wait(milliseconds timeout) override;
    void synchronize() override;
    void blockCurrentStream() OVERRIDE_SINCE_2_9;
    bool isCompleted() override;
    int sourceRank() const override;
    Tensors result() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
    void release_resources() override;

  private:
    static void on_done(void *user, colld_status status);
    bool on_gpu() const;
    bool is_timed_in_wait() const;
    const at::Tensor &keep(const at::Tensor &buffer);
    void await(milliseconds limit);
    void seal();
    void await_blocking();
    void unpack();
    void order_current_stream();
    void conclude();
    void announce();

    Tensors outputs_;
    const c10::Stream stream_;
    const int timeout_ms_;
    const bool blocking_;
    Requests requests_;
    colld_group *group_ = nullptr; /* these two only within start() */
    Connection *connection_ = nullptr;
    std::optional<c10::Stream> follows_, futures_stream_;
    colld_stats stats_{};
    Tensors buffers_;

    /* Callbacks to come, and one for start(). Until the last, `self_` keeps the buffers alive. */
    std::atomic<int> unfinished_ = 1;
    c10::intrusive_ptr<Work> self_;

    std::recursive_mutex concluding_;
    std::vector<std::function<void()>> steps_;
    std::optional<c10::Event> unpacked_;
    std::atomic<bool> concluded_ = false;

    /* Under the base class's mutex. */
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    bool announced_ = false;
};

} // namespace colld
