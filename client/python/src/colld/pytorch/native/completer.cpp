#include "completer.h"

#include <c10/util/Exception.h>
#include <c10/util/thread_name.h>
#include <unistd.h>

#include "waiting.h"

namespace colld
{

static thread_local bool on_completer = false;

Completer &Completer::get()
{
    static Completer *instance; /* never destroyed: callbacks may come until the process ends */
    std::lock_guard lock(process_mutex());
    if (!instance || instance->process_ != getpid())
        instance = new Completer;
    return *instance;
}

bool Completer::is_current_thread()
{
    return on_completer;
}

Completer::Completer() : process_(getpid()), thread_([this] { run(); })
{
}

void Completer::post(std::function<void()> job)
{
    {
        std::lock_guard lock(mutex_);
        jobs_.push_back(std::move(job));
    }
    due_.notify_one();
}

void Completer::stop()
{
    {
        std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    due_.notify_one();
    if (thread_.joinable())
        thread_.join();
}

void Completer::run()
{
    on_completer = true;
    c10::setThreadName("colld-futures");
    for (;;) {
        std::unique_lock lock(mutex_);
        due_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
        if (jobs_.empty())
            return;
        auto job = std::move(jobs_.front());
        jobs_.pop_front();
        lock.unlock();
        try {
            job();
        } catch (const std::exception &error) {
            TORCH_WARN("a callback on a colld future failed: ", error.what());
        }
    }
}

} // namespace colld
