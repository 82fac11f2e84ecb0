/* A colld group that any thread may use, abort or close at any time. */
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "connection.h"
#include "waiting.h"

namespace colld
{

class Work;

/* Leaves when its last user lets go. */
struct Membership {
    std::shared_ptr<Connection> connection;
    colld_group *group = nullptr;

    ~Membership();
};

struct Identity {
    std::string name, coordinator;
    int rank, size;
    milliseconds timeout;
    int weight;
    bool reproducible;
    std::string description = {};
    int global_rank = -1;
};

class Group
{
  public:
    using Calls = std::vector<c10::intrusive_ptr<Work>>;
    using Former = std::function<colld_status(
        colld_group *parent, const colld_join_options *options, colld_group **made)>;

    /* Asks `still_wanted` now and then, and returns null if it says no. */
    static std::shared_ptr<Group> join(std::shared_ptr<Connection> connection,
                                       const Identity &identity,
                                       const std::function<bool()> &still_wanted);
    /* With no membership, it takes no call before take_over(). */
    static std::shared_ptr<Group> open(std::shared_ptr<Membership> membership);
    /* Returns whether any had calls in flight. */
    static bool close_all();

    explicit Group(std::shared_ptr<Membership> membership);
    ~Group();

    /* A forked child must leave its parent's groups alone, and may have got their locks held. */
    bool is_inherited() const;
    /* Throws once the group is closed. */
    std::shared_ptr<Membership> membership();
    /* Collectives end in order, so their futures can all wait on one stream. */
    c10::Stream futures_stream(c10::Device device);
    void track(const c10::intrusive_ptr<Work> &work);
    Calls collectives_in_flight();
    void abort();
    /* Waits for a group that `form` makes from this one. */
    std::shared_ptr<Group> derive(colld_join_options options, const Former &form);
    /* Null once the group is closed. */
    std::shared_ptr<Connection> connection();
    /* Once this group is closed: opens it again, with the other's membership. */
    void take_over(Group &other);
    /* Gives what is in flight a moment to end, aborts the group if it does not, and leaves.
     * Returns whether there was anything. */
    bool close();

  private:
    Calls in_flight();

    const pid_t process_;
    std::mutex mutex_;
    std::shared_ptr<Membership> membership_;
    std::vector<c10::weak_intrusive_ptr<Work>> tracked_;
    size_t prune_at_ = 0;
    std::unordered_map<c10::Device, c10::Stream> futures_streams_;
};

} // namespace colld
