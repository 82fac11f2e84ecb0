/* A group as one daemon holds it. Only its engine's thread touches it. */
#pragma once

#include "daemon/algo/overlay.h"
#include "daemon/base/buffer.h"
#include "daemon/base/util.h"
#include "daemon/core/engine.h"
#include "daemon/core/history.h"
#include "daemon/core/member.h"
#include "daemon/core/offload.h"

#define NO_HOST UINT32_MAX

struct fault {
    colld_status status; /* the first cause; COLLD_OK while the group works */
    char *cause;
    struct spared spared;
    bool sweep_due;
    struct task sweep;
    uint64_t spared_left; /* operations and receives that the last sweep left running */
};

/* The collectives in flight. */
struct rendezvous {
    struct list ops, spare_ops;
    uint32_t spare_count;
    struct map by_sequence, by_key, by_ticket;
    uint64_t ordered_matched, keyed_agreed, tickets;
    struct list unpacked;    /* small ordered operations that wait for room for their payload */
    struct list failed;      /* operations whose calls have yet to be told */
    size_t packed_bytes;     /* in the payloads of the others */
    struct buffer announced; /* the tickets of large keyed operations, in starting order */
};

/* The sends and receives in flight. */
struct postings {
    struct list all;
    struct list failed; /* in place of `all`, until their calls have been told */
    struct map queues, offered;
    uint64_t transfers, receives; /* how many there have been */
};

/* After a timeout, the search for who caused it. */
struct probe {
    uint64_t until;          /* no other starts before; zero if none is under way */
    const struct call *call; /* NULL once it has ended, or if another host is searching */
    struct probe_report {
        struct text sentence;
        struct culprits culprits;
    } * report; /* made on first use */
    bool any_sender;
    uint32_t culprits, described;
};

/* The fewest calls that a departed rank made. A later call would need that rank. */
struct ceiling {
    uint64_t calls;
    uint32_t rank;
};

struct peer {
    bool contacted, gone;
    bool exchanged;         /* a send has been offered, one way or the other */
    bool adopted, bypassed; /* see departure.h */
    uint32_t departed;      /* of its ranks */
    uint32_t probes;        /* that it has started */
    uint32_t eager_bytes;   /* in the offers to it that are not accepted yet */
};

/* What is known of a rank, on any host. */
struct rank_state {
    uint64_t ordered, keyed; /* the calls that it had made when it departed */
    enum departure departure;
    uint32_t awaited; /* by this many sends and receives here */
};

struct group {
    struct engine *engine;
    struct roster *roster;
    struct list node;
    struct map_node by_id;
    bool started, ended, settle_due;
    struct task settle;
    uint64_t next_deadline;
    size_t charged; /* the bytes that its calls and its peers' messages hold; see fault.h */

    struct overlay overlay;
    struct peer *peers; /* by host */
    uint32_t *contacts; /* the hosts that this one has a message link to */
    size_t contact_count, contact_capacity;

    struct rank_state *ranks;
    uint32_t departed_count;
    struct ceiling ordered_ceiling, keyed_ceiling;

    struct history *history;
    struct fault fault;
    struct probe probe;
    struct rendezvous rendezvous;
    struct postings postings;
    struct group_offload offload;
    struct workspace workspace;

    uint32_t member_count;
    struct member members[];
};

/* The first phase of forming: the group takes messages, but sends none. The caller then attaches
 * every member. The group frees itself once they are all released and no host needs it. */
struct group *group_new(struct engine *engine, struct roster *roster);
/* The second phase, once every daemon has the group. Repeatable. */
void group_start(struct group *group);

/* Within the core. */
void group_free(struct group *group);
/* Ends more of the calls that a sweep has failed, and comes back in the next turn for the rest. */
void group_go_on_failing(struct group *group);

static inline bool group_is_failing(const struct group *group)
{
    return !list_empty(&group->rendezvous.failed) || !list_empty(&group->postings.failed);
}

/* Soon releases the members that are finished, and frees the group if it is. */
static inline void group_settle(struct group *group)
{
    if (!group->settle_due)
        task_queue_push(&group->engine->executor.tasks, &group->settle);
    group->settle_due = true;
}

/* Soon fails the calls that the group's fault does not spare. */
static inline void group_sweep(struct group *group)
{
    if (!group->fault.sweep_due)
        task_queue_push(&group->engine->executor.tasks, &group->fault.sweep);
    group->fault.sweep_due = true;
}

/* Something that the fault had spared has ended. The last of them lets the sweep finish. */
static inline void group_spared_ended(struct group *group)
{
    if (group->fault.spared_left && !--group->fault.spared_left)
        group_sweep(group);
}

/* Whether no call can be running on any host, so that no news matters any more. */
static inline bool group_is_over(const struct group *group)
{
    const struct spared *spared = &group->fault.spared;
    return group->ended || group->departed_count == group->roster->layout.size ||
           (group->fault.status && !spared->ordered && !spared->keyed && spared->sender < 0);
}

/* peers.c: messages to the group's other hosts. */
/* Opens the links to this host's partners in the agreement. */
void peers_watch(struct group *group);
void peers_add_contact(struct group *group, uint32_t host);
/* `parts[0]` is left for the header. */
void peers_send(struct group *group, uint32_t host, enum message_kind kind, struct iovec *parts,
                size_t count);
/* To this host's children in the tree that spreads news from host 0. */
void peers_pass_down(struct group *group, enum message_kind kind, struct iovec *parts,
                     size_t count);
/* To every contact but `except`. */
void peers_flood(struct group *group, uint32_t except, enum message_kind kind, struct iovec *parts,
                 size_t count);

static inline const struct layout *group_layout(const struct group *group)
{
    return &group->roster->layout;
}

static inline uint64_t group_age(const struct group *group)
{
    return group->engine->now - min_u64(group->engine->now, group->history->formed_at);
}

/* A client says how long ago, so it is taken to be no earlier than the group. */
static inline uint64_t group_time_ago(const struct group *group, uint64_t nanoseconds)
{
    return group->engine->now - min_u64(nanoseconds, group_age(group));
}

/* NULL for a rank on another host. */
static inline struct member *group_local(struct group *group, uint32_t rank)
{
    const struct layout *layout = group_layout(group);
    return layout->host_of[rank] == group->roster->self ? &group->members[layout->slot_of[rank]]
                                                        : NULL;
}
