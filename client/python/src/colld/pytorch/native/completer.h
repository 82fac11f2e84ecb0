/* The thread on which asynchronous calls conclude and their futures fire.
 *
 * libcolld's callback thread will not do. DDP's hooks wait for collectives within a future's
 * callback, and dropping a tensor may need the GIL, which a thread that leaves a group may hold. */
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace colld
{

class Completer
{
  public:
    /* This process's own: a forked child gets a new one. */
    static Completer &get();
    static bool is_current_thread();

    void post(std::function<void()> job);
    /* Runs the jobs that are due. Later ones never run, as the interpreter may be gone by then. */
    void stop();

  private:
    Completer();
    void run();

    const pid_t process_;
    std::mutex mutex_;
    std::condition_variable due_;
    std::deque<std::function<void()>> jobs_;
    bool stopping_ = false;
    std::thread thread_;
};

} // namespace colld
