#include "daemon/forming/awaited_ranks.h"

#include <stdlib.h>

#include "daemon/forming/presence_watch.h"
#include "proto/support/phrases.h"

/* Most splits are complete by then, and ask nobody. */
#define WATCH_DELAY (10 * MILLISECOND)
#define RANKS_NAMED_MAX 6

struct awaited_rank {
    uint32_t parent_rank;
    const char *absence;  /* why it is not awaited; NULL while it is */
    uint32_t excluded_by; /* a rank plus one */
};

struct awaited_ranks {
    struct formation *formation;
    void (*changed)(struct formation *formation);
    struct roster *parent;
    uint32_t size, min_size;
    struct awaited_rank *ranks;      /* by the rank in a claim */
    struct presence_watch **watches; /* by host of the parent */
    struct timer delay;
};

bool awaited_accepts(const PeerClaim *message, const struct roster *parent)
{
    const PeerParent *terms = message->parent;
    for (size_t i = 0; i < terms->n_ranks; i++)
        if (terms->ranks[i] >= parent->layout.size)
            return false;
    return message->uid == parent->uid &&
           message->size == (terms->shrinks ? parent->layout.size : terms->n_ranks);
}

static uint32_t host_of(const struct awaited_ranks *awaited, uint32_t rank)
{
    return awaited->parent->layout.host_of[awaited->ranks[rank].parent_rank];
}

static bool is_awaited(const struct awaited_ranks *awaited, uint32_t rank)
{
    const struct awaited_rank *entry = &awaited->ranks[rank];
    return !awaited->formation->claims[rank] && !entry->absence && !entry->excluded_by;
}

void awaited_give_up(struct awaited_ranks *awaited, uint32_t rank, const char *how)
{
    if (!awaited->ranks[rank].absence)
        awaited->ranks[rank].absence = how;
}

static bool lists(const PeerPresenceReply *reply, uint32_t parent_rank)
{
    for (size_t i = 0; reply && i < reply->n_ranks; i++)
        if (reply->ranks[i] == parent_rank)
            return true;
    return false;
}

static void on_heard(void *user, uint32_t host, const PeerPresenceReply *reply, const char *error)
{
    (void)error;
    struct awaited_ranks *awaited = user;
    for (uint32_t rank = 0; rank < awaited->size; rank++)
        if (host_of(awaited, rank) == host && !lists(reply, awaited->ranks[rank].parent_rank))
            awaited_give_up(awaited, rank,
                            reply ? "has died, left or gone on to another group"
                                  : "is cut off, as its daemon does not answer");
    awaited->changed(awaited->formation);
}

static void watch_hosts(struct timer *timer)
{
    struct awaited_ranks *awaited = container_of(timer, struct awaited_ranks, delay);
    for (uint32_t rank = 0; rank < awaited->size; rank++) {
        uint32_t host = host_of(awaited, rank);
        if (is_awaited(awaited, rank) && !awaited->watches[host])
            awaited->watches[host] = presence_watch_start(awaited->formation->forming,
                                                          awaited->parent, host, on_heard, awaited);
    }
}

struct awaited_ranks *awaited_new(struct formation *formation, const struct claim *first,
                                  void (*changed)(struct formation *formation))
{
    struct roster *parent = first->parent;
    struct awaited_ranks *awaited = xmalloc(sizeof(*awaited));
    *awaited = (struct awaited_ranks){
        .formation = formation,
        .changed = changed,
        .parent = roster_hold(parent),
        .size = formation->size,
        .min_size = formation->shrinks ? 1 : formation->size,
        .ranks = xcalloc(formation->size, sizeof(struct awaited_rank)),
        .watches = xcalloc(parent->layout.hosts, sizeof(struct presence_watch *))};
    for (uint32_t rank = 0; rank < awaited->size; rank++) {
        awaited->ranks[rank].parent_rank =
            formation->shrinks ? rank : first->message->parent->ranks[rank];
        /* A rank never passes its own daemon over, so these cannot come here. */
        if (formation->shrinks && host_of(awaited, rank) < parent->self)
            awaited_give_up(awaited, rank, "has died, or its daemon does not answer");
    }
    struct forming *forming = formation->forming;
    awaited->delay.fired = watch_hosts;
    forming->io->set_timer(forming, &awaited->delay, forming_now(forming) + WATCH_DELAY);
    return awaited;
}

void awaited_free(struct awaited_ranks *awaited)
{
    if (!awaited)
        return;
    for (uint32_t host = 0; host < awaited->parent->layout.hosts; host++)
        presence_watch_stop(awaited->watches[host]);
    roster_release(awaited->parent);
    free(awaited->watches);
    free(awaited->ranks);
    struct forming *forming = awaited->formation->forming;
    forming->io->set_timer(forming, &awaited->delay, NEVER);
    free(awaited);
}

struct roster *awaited_parent(const struct awaited_ranks *awaited)
{
    return awaited->parent;
}

void awaited_admit(struct awaited_ranks *awaited, const PeerClaim *message)
{
    if (!awaited->formation->shrinks || awaited->ranks[message->rank].excluded_by)
        return;
    const PeerParent *terms = message->parent;
    awaited->min_size = (uint32_t)max_u64(awaited->min_size, terms->min_size);
    for (size_t i = 0; i < terms->n_ranks; i++)
        if (!awaited->ranks[terms->ranks[i]].excluded_by)
            awaited->ranks[terms->ranks[i]].excluded_by = message->rank + 1;
}

static void describe_rank(struct text *text, const struct awaited_ranks *awaited, uint32_t rank)
{
    const struct roster *parent = awaited->parent;
    uint32_t parent_rank = awaited->ranks[rank].parent_rank;
    phrase_rank(text, parent_rank, parent->pids[parent_rank],
                parent->hosts[host_of(awaited, rank)].name);
}

bool awaited_excludes(const struct awaited_ranks *awaited, uint32_t rank, struct text *why)
{
    if (!awaited->ranks[rank].excluded_by)
        return false;
    text_set(why, "group \"%s\" shrinks without this rank, which ", awaited->parent->name);
    describe_rank(why, awaited, awaited->ranks[rank].excluded_by - 1);
    text_add(why, " has excluded");
    return true;
}

static void describe_failure(const struct awaited_ranks *awaited, uint32_t left, struct text *why)
{
    const struct formation *formation = awaited->formation;
    if (formation->shrinks)
        text_set(why, "group \"%s\" cannot shrink: %u of its %u ranks are left, and min_size is %u",
                 awaited->parent->name, left, awaited->size, awaited->min_size);
    else
        text_set(why, "group \"%s\" cannot be split into \"%s\"", awaited->parent->name,
                 formation->name);
    uint32_t named = 0;
    for (uint32_t rank = 0; rank < awaited->size && named < RANKS_NAMED_MAX; rank++) {
        const struct awaited_rank *entry = &awaited->ranks[rank];
        if (formation->claims[rank] || is_awaited(awaited, rank))
            continue;
        text_add(why, "%s", named++ ? "; " : ": ");
        describe_rank(why, awaited, rank);
        text_add(why, " %s", entry->excluded_by ? "is excluded" : entry->absence);
    }
    if (awaited->size - left > named)
        text_add(why, "; and %u more", awaited->size - left - named);
}

enum awaited_verdict awaited_judge(const struct awaited_ranks *awaited, struct text *why)
{
    uint32_t missing = 0;
    for (uint32_t rank = 0; rank < awaited->size; rank++)
        missing += is_awaited(awaited, rank);
    uint32_t left = awaited->formation->count + missing;
    if (left >= awaited->min_size)
        return missing ? AWAITED_WAIT : AWAITED_COMPLETE;
    describe_failure(awaited, left, why);
    return AWAITED_FAILED;
}
