#include "waiting.h"

#include <c10/util/Exception.h>
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <deque>

namespace colld
{

static constexpr milliseconds signal_interval{100};
static constexpr size_t blames_max = 256;

struct Blame {
    std::string sentence;
    std::vector<int> culprits;
};
static std::deque<Blame> blames; /* newest first; under process_mutex() */

/* A join that fails knows only the group's own ranks; see _labels.py. */
static void remember_culprits()
{
    int ranks[COLLD_CULPRITS_MAX], global_ranks[COLLD_CULPRITS_MAX];
    int count = colld_last_culprits(ranks, global_ranks, COLLD_CULPRITS_MAX);
    if (!count)
        return;
    const int *known = global_ranks[0] < 0 ? ranks : global_ranks;
    std::lock_guard lock(process_mutex());
    std::erase_if(blames, [](const Blame &old) { return old.sentence == colld_last_error(); });
    blames.push_front({colld_last_error(), {known, known + count}});
    blames.resize(std::min(blames.size(), blames_max));
}

std::vector<int> culprits_of(const std::string &message)
{
    std::lock_guard lock(process_mutex());
    for (const Blame &blame : blames)
        if (message.find(blame.sentence) != message.npos)
            return blame.culprits;
    return {};
}

void check(colld_status status)
{
    if (status == COLLD_OK)
        return;
    remember_culprits();
    const char *hint = status == COLLD_ERR_TIMEOUT
                           ? " (the timeout is an argument of init_process_group and new_group)"
                           : "";
    C10_THROW_ERROR(DistBackendError,
                    c10::str(colld_status_name(status), ": ", colld_last_error(), hint));
}

int to_timeout(milliseconds timeout)
{
    return timeout.count() > INT_MAX ? -1 : std::max(static_cast<int>(timeout.count()), 0);
}

static std::mutex for_process;
[[maybe_unused]] static const int watching_forks = pthread_atfork(
    [] { for_process.lock(); }, [] { for_process.unlock(); }, [] { for_process.unlock(); });

std::mutex &process_mutex()
{
    return for_process;
}

WithoutGil::WithoutGil()
    : state_(Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr)
{
}

WithoutGil::~WithoutGil()
{
    if (state_)
        PyEval_RestoreThread(state_);
}

static void run_signal_handlers()
{
    if (syscall(SYS_gettid) != getpid() || !Py_IsInitialized())
        return;
    pybind11::gil_scoped_acquire gil;
    if (PyErr_CheckSignals())
        throw pybind11::error_already_set();
}

Requests::~Requests()
{
    for (colld_request *request : requests_)
        colld_release(request);
}

void Requests::add(colld_request *request)
{
    requests_.push_back(request);
}

bool Requests::wait(Clock::time_point deadline) const
{
    for (colld_request *request : requests_) {
        for (;;) {
            auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
            auto slice = std::clamp(left, milliseconds::zero(), signal_interval);
            if (colld_wait(request, static_cast<int>(slice.count())) != COLLD_PENDING)
                break;
            if (left <= signal_interval)
                return false;
            run_signal_handlers();
        }
    }
    return true;
}

void Requests::drain() const
{
    for (colld_request *request : requests_)
        colld_wait(request, -1);
}

void Requests::expire() const
{
    for (colld_request *request : requests_)
        colld_expire(request);
}

bool Requests::ended() const
{
    return std::ranges::none_of(
        requests_, [](colld_request *request) { return colld_wait(request, 0) == COLLD_PENDING; });
}

void Requests::check_all() const
{
    for (colld_request *request : requests_)
        if (colld_status status = colld_wait(request, 0); status != COLLD_PENDING)
            check(status);
}

void Requests::order_before(void *stream) const
{
    for (colld_request *request : requests_)
        check(colld_stream_wait(request, stream));
}

} // namespace colld
