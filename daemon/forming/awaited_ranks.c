/* In a split or a shrink the coordinator knows whom it waits for, so it asks their daemons whether
 * they are still there. A split fails without one of them, and a shrink goes on. */
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/forming/coordinator.h"
#include "daemon/forming/presence.h"

/* Most splits are complete by then, and ask nobody. */
#define ROLL_CALL_DELAY_MS 10
#define RANKS_NAMED_MAX 6

struct standing {
    uint32_t parent_rank;
    const char *absence;  /* why it is not awaited; NULL while it is */
    uint32_t excluded_by; /* a rank plus one */
};

struct muster {
    struct formation *formation;
    void (*changed)(struct formation *formation);
    struct roster *parent;
    uint32_t size, min_size;
    struct standing *ranks;      /* by the rank in a claim */
    struct roll_watch **watches; /* by host of the parent */
    uv_timer_t delay;
};

bool muster_accepts(const PeerClaim *message, const struct roster *parent)
{
    const PeerLineage *lineage = message->lineage;
    for (size_t i = 0; i < lineage->n_ranks; i++)
        if (lineage->ranks[i] >= parent->layout.size)
            return false;
    return message->uid == parent->uid &&
           message->size == (lineage->shrinks ? parent->layout.size : lineage->n_ranks);
}

static uint32_t host_of(const struct muster *muster, uint32_t rank)
{
    return muster->parent->layout.host_of[muster->ranks[rank].parent_rank];
}

static bool is_awaited(const struct muster *muster, uint32_t rank)
{
    const struct standing *standing = &muster->ranks[rank];
    return !muster->formation->claims[rank] && !standing->absence && !standing->excluded_by;
}

void muster_give_up(struct muster *muster, uint32_t rank, const char *how)
{
    if (!muster->ranks[rank].absence)
        muster->ranks[rank].absence = how;
}

static bool lists(const PeerRollReply *reply, uint32_t parent_rank)
{
    for (size_t i = 0; reply && i < reply->n_ranks; i++)
        if (reply->ranks[i] == parent_rank)
            return true;
    return false;
}

static void on_heard(void *user, uint32_t host, const PeerRollReply *reply, const char *error)
{
    (void)error;
    struct muster *muster = user;
    for (uint32_t rank = 0; rank < muster->size; rank++)
        if (host_of(muster, rank) == host && !lists(reply, muster->ranks[rank].parent_rank))
            muster_give_up(muster, rank,
                           reply ? "has died, left or gone on to another group"
                                 : "is cut off, as its daemon does not answer");
    muster->changed(muster->formation);
}

static void call_roll(uv_timer_t *timer)
{
    struct muster *muster = timer->data;
    for (uint32_t rank = 0; rank < muster->size; rank++) {
        uint32_t host = host_of(muster, rank);
        if (is_awaited(muster, rank) && !muster->watches[host])
            muster->watches[host] = roll_watch_start(muster->formation->service, muster->parent,
                                                     host, on_heard, muster);
    }
}

struct muster *muster_new(struct formation *formation, const struct claim *first,
                          void (*changed)(struct formation *formation))
{
    struct roster *parent = first->parent;
    struct muster *muster = xmalloc(sizeof(*muster));
    *muster =
        (struct muster){.formation = formation,
                        .changed = changed,
                        .parent = roster_hold(parent),
                        .size = formation->size,
                        .min_size = formation->shrinks ? 1 : formation->size,
                        .ranks = xcalloc(formation->size, sizeof(struct standing)),
                        .watches = xcalloc(parent->layout.hosts, sizeof(struct roll_watch *))};
    for (uint32_t rank = 0; rank < muster->size; rank++) {
        muster->ranks[rank].parent_rank =
            formation->shrinks ? rank : first->message->lineage->ranks[rank];
        /* A rank never passes its own daemon over, so these cannot come here. */
        if (formation->shrinks && host_of(muster, rank) < parent->self)
            muster_give_up(muster, rank, "has died, or its daemon does not answer");
    }
    uv_timer_init(formation->service->loop, &muster->delay);
    muster->delay.data = muster;
    uv_timer_start(&muster->delay, call_roll, ROLL_CALL_DELAY_MS, 0);
    return muster;
}

static void on_closed(uv_handle_t *timer)
{
    free(timer->data);
}

void muster_free(struct muster *muster)
{
    if (!muster)
        return;
    for (uint32_t host = 0; host < muster->parent->layout.hosts; host++)
        roll_watch_stop(muster->watches[host]);
    roster_release(muster->parent);
    free(muster->watches);
    free(muster->ranks);
    uv_close((uv_handle_t *)&muster->delay, on_closed);
}

struct roster *muster_parent(const struct muster *muster)
{
    return muster->parent;
}

void muster_admit(struct muster *muster, const PeerClaim *message)
{
    if (!muster->formation->shrinks || muster->ranks[message->rank].excluded_by)
        return;
    const PeerLineage *lineage = message->lineage;
    muster->min_size = (uint32_t)max_u64(muster->min_size, lineage->min_size);
    for (size_t i = 0; i < lineage->n_ranks; i++)
        if (!muster->ranks[lineage->ranks[i]].excluded_by)
            muster->ranks[lineage->ranks[i]].excluded_by = message->rank + 1;
}

static void describe_rank(struct text *text, const struct muster *muster, uint32_t rank)
{
    const struct roster *parent = muster->parent;
    uint32_t parent_rank = muster->ranks[rank].parent_rank;
    text_add(text, "rank %u (pid %u on %s)", parent_rank, parent->pids[parent_rank],
             parent->hosts[host_of(muster, rank)].name);
}

bool muster_excludes(const struct muster *muster, uint32_t rank, struct text *why)
{
    if (!muster->ranks[rank].excluded_by)
        return false;
    text_set(why, "group \"%s\" shrinks without this rank, which ", muster->parent->name);
    describe_rank(why, muster, muster->ranks[rank].excluded_by - 1);
    text_add(why, " has excluded");
    return true;
}

static void describe_failure(const struct muster *muster, uint32_t left, struct text *why)
{
    const struct formation *formation = muster->formation;
    if (formation->shrinks)
        text_set(why, "group \"%s\" cannot shrink: %u of its %u ranks are left, and min_size is %u",
                 muster->parent->name, left, muster->size, muster->min_size);
    else
        text_set(why, "group \"%s\" cannot be split into \"%s\"", muster->parent->name,
                 formation->name);
    uint32_t named = 0;
    for (uint32_t rank = 0; rank < muster->size && named < RANKS_NAMED_MAX; rank++) {
        const struct standing *standing = &muster->ranks[rank];
        if (formation->claims[rank] || is_awaited(muster, rank))
            continue;
        text_add(why, "%s", named++ ? "; " : ": ");
        describe_rank(why, muster, rank);
        text_add(why, " %s", standing->excluded_by ? "is excluded" : standing->absence);
    }
    if (muster->size - left > named)
        text_add(why, "; and %u more", muster->size - left - named);
}

enum muster_verdict muster_judge(const struct muster *muster, struct text *why)
{
    uint32_t awaited = 0;
    for (uint32_t rank = 0; rank < muster->size; rank++)
        awaited += is_awaited(muster, rank);
    uint32_t left = muster->formation->count + awaited;
    if (left >= muster->min_size)
        return awaited ? MUSTER_WAIT : MUSTER_COMPLETE;
    describe_failure(muster, left, why);
    return MUSTER_FAILED;
}
