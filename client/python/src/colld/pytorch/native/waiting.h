/* Errors, and waits that get along with the interpreter. */
#pragma once

#include <Python.h>

#include <chrono>
#include <mutex>
#include <string>
#include <vector>

#include "colld.h"

namespace colld
{

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr Clock::time_point never = Clock::time_point::max();

/* Throws this thread's last colld error as torch.distributed.DistBackendError. */
void check(colld_status status);

/* The global ranks that were blamed by the recent error whose sentence is in `message`. */
std::vector<int> culprits_of(const std::string &message);

/* A PyTorch timeout as colld takes it. One that is not positive selects the default. */
int to_timeout(milliseconds timeout);

/* Guards what is kept for the whole process. It is free in a forked child. */
std::mutex &process_mutex();

/* Lets go of the GIL if this thread has it: PyTorch calls in both ways. */
class WithoutGil
{
  public:
    WithoutGil();
    WithoutGil(const WithoutGil &) = delete;
    ~WithoutGil();

  private:
    PyThreadState *state_;
};

/* The colld calls that make up one PyTorch call. */
class Requests
{
  public:
    Requests() = default;
    Requests(const Requests &) = delete;
    ~Requests();

    void add(colld_request *request);
    /* Whether all ended in time. On the main thread it throws what a signal handler raises. */
    bool wait(Clock::time_point deadline) const;
    /* For when their buffers are about to go: nothing interrupts it. */
    void drain() const;
    /* Times out those that have not ended. They then end soon. */
    void expire() const;
    bool ended() const;
    /* Throws the first failure so far. */
    void check_all() const;
    void order_before(void *stream) const;

  private:
    std::vector<colld_request *> requests_;
};

} // namespace colld
