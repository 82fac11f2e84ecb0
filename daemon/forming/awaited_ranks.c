#include "daemon/forming/awaited_ranks.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/buffer.h"
#include "daemon/forming/presence_watch.h"
#include "proto/support/phrases.h"

/* Most splits are complete by then, and ask nobody. */
#define WATCH_DELAY (10 * MILLISECOND)
#define RANKS_NAMED_MAX 6

struct awaited_rank {
    uint32_t parent_rank;
    bool missing;         /* it is awaited, and has no claim */
    const char *absence;  /* why it is not awaited; NULL while it is */
    uint32_t excluded_by; /* a rank plus one */
};

struct awaited_ranks {
    struct formation *formation;
    void (*changed)(struct formation *formation);
    struct roster *parent;
    uint32_t size, min_size;
    uint32_t missing, listed;        /* `listed` is how many parent ranks are known */
    uint32_t *rank_of;               /* by rank of the parent: a rank here plus one */
    struct buffer excluded;          /* ranks that have a claim all the same */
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
    if (message->uid != parent->uid)
        return false;
    switch (formation_kind_of(message)) {
    case FORMATION_SHRINK:
        return message->size == parent->layout.size;
    case FORMATION_GROWTH:
        return message->size > parent->layout.size && terms->growth->number &&
               claim_is_invited(message) == (message->rank >= parent->layout.size) &&
               peer_address_is_valid(terms->growth->lobby);
    default:
        return terms->n_ranks && terms->n_ranks <= message->size;
    }
}

static bool shrinks(const struct awaited_ranks *awaited)
{
    return awaited->formation->kind == FORMATION_SHRINK;
}

static uint32_t host_of(const struct awaited_ranks *awaited, uint32_t rank)
{
    return awaited->parent->layout.host_of[awaited->ranks[rank].parent_rank];
}

/* After any change to the rank, so that a verdict need not look at them all. */
static void recount(struct awaited_ranks *awaited, uint32_t rank)
{
    struct awaited_rank *entry = &awaited->ranks[rank];
    awaited->missing -= entry->missing;
    entry->missing = !awaited->formation->claims[rank] && !entry->absence && !entry->excluded_by;
    awaited->missing += entry->missing;
}

void awaited_dismiss(struct awaited_ranks *awaited, uint32_t rank)
{
    recount(awaited, rank);
}

void awaited_give_up(struct awaited_ranks *awaited, uint32_t rank, const char *how)
{
    if (!awaited->ranks[rank].absence)
        awaited->ranks[rank].absence = how;
    recount(awaited, rank);
}

static void on_heard(void *user, uint32_t host, const PeerPresenceReply *reply, const char *error)
{
    (void)error;
    struct awaited_ranks *awaited = user;
    const struct layout *layout = &awaited->parent->layout;
    const char *gone = awaited->formation->kind == FORMATION_GROWTH
                           ? "has died, left or given up"
                           : "has died, left or gone on to another group";
    bool *present = xcalloc(layout_count(layout, host), sizeof(bool));
    for (size_t i = 0; reply && i < reply->n_ranks; i++)
        if (reply->ranks[i] < layout->size && layout->host_of[reply->ranks[i]] == host)
            present[layout->slot_of[reply->ranks[i]]] = true;
    for (uint32_t slot = 0; slot < layout_count(layout, host); slot++) {
        uint32_t rank = awaited->rank_of[layout_rank(layout, host, slot)];
        if (rank && !present[slot])
            awaited_give_up(awaited, rank - 1,
                            reply ? gone : "is cut off, as its daemon does not answer");
    }
    free(present);
    awaited->changed(awaited->formation);
}

static void watch_hosts(struct timer *timer)
{
    struct awaited_ranks *awaited = container_of(timer, struct awaited_ranks, delay);
    for (uint32_t rank = 0; rank < awaited->listed; rank++) {
        uint32_t host = host_of(awaited, rank);
        if (awaited->ranks[rank].missing && !awaited->watches[host])
            awaited->watches[host] =
                presence_watch_start(awaited->formation->forming, awaited->parent, host,
                                     awaited->formation->growth_number, on_heard, awaited);
    }
}

static void stop_watches(struct awaited_ranks *awaited)
{
    for (uint32_t host = 0; host < awaited->parent->layout.hosts; host++) {
        presence_watch_stop(awaited->watches[host]);
        awaited->watches[host] = NULL;
    }
}

/* In a large split only the first rank's claim lists all the members. The others list the first
 * few. */
static void learn_members(struct awaited_ranks *awaited, const PeerParent *terms)
{
    bool splits = awaited->formation->kind == FORMATION_SPLIT;
    uint32_t count = splits ? (uint32_t)min_u64(terms->n_ranks, awaited->size) : awaited->size;
    if (count <= awaited->listed)
        return;
    for (uint32_t rank = awaited->listed; rank < count; rank++) {
        awaited->ranks[rank].parent_rank = splits ? terms->ranks[rank] : rank;
        awaited->rank_of[awaited->ranks[rank].parent_rank] = rank + 1;
    }
    awaited->listed = count;
    stop_watches(awaited); /* what they have said did not cover these ranks */
    struct forming *forming = awaited->formation->forming;
    forming->io->set_timer(forming, &awaited->delay, forming_now(forming) + WATCH_DELAY);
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
        .size = formation->required,
        .min_size = formation->kind == FORMATION_SHRINK ? 1 : formation->required,
        .ranks = xcalloc(formation->required, sizeof(struct awaited_rank)),
        .rank_of = xcalloc(parent->layout.size, sizeof(uint32_t)),
        .watches = xcalloc(parent->layout.hosts, sizeof(struct presence_watch *)),
        .delay.fired = watch_hosts};
    learn_members(awaited, first->message->parent);
    for (uint32_t rank = 0; rank < awaited->size; rank++) {
        recount(awaited, rank);
        /* A rank never passes its own daemon over, so these cannot come here. */
        if (shrinks(awaited) && host_of(awaited, rank) < parent->self)
            awaited_give_up(awaited, rank, "has died, or its daemon does not answer");
    }
    return awaited;
}

void awaited_free(struct awaited_ranks *awaited)
{
    if (!awaited)
        return;
    stop_watches(awaited);
    buffer_fini(&awaited->excluded);
    free(awaited->rank_of);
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

static void exclude(struct awaited_ranks *awaited, uint32_t rank, uint32_t by)
{
    if (!awaited->ranks[rank].excluded_by)
        awaited->ranks[rank].excluded_by = by + 1;
    if (awaited->formation->claims[rank])
        buffer_append(&awaited->excluded, &rank, sizeof(rank));
    recount(awaited, rank);
}

void awaited_admit(struct awaited_ranks *awaited, const PeerClaim *message)
{
    const PeerParent *terms = message->parent;
    recount(awaited, message->rank);
    if (awaited->ranks[message->rank].excluded_by) {
        exclude(awaited, message->rank, 0);
    } else if (shrinks(awaited)) {
        awaited->min_size = (uint32_t)max_u64(awaited->min_size, terms->min_size);
        for (size_t i = 0; i < terms->n_ranks; i++)
            exclude(awaited, terms->ranks[i], message->rank);
    } else if (awaited_accepts(message, awaited->parent)) {
        learn_members(awaited, terms);
    }
}

static void describe_rank(struct text *text, const struct awaited_ranks *awaited, uint32_t rank)
{
    const struct roster *parent = awaited->parent;
    uint32_t parent_rank = awaited->ranks[rank].parent_rank;
    if (rank < awaited->listed)
        phrase_global_rank(text, roster_global_rank(parent, parent_rank), parent_rank,
                           parent->pids[parent_rank], parent->hosts[host_of(awaited, rank)].name);
    else
        text_add(text, "rank %u of the new group", rank);
}

struct claim *awaited_take_excluded(struct awaited_ranks *awaited, struct text *why)
{
    for (uint32_t rank; buffer_size(&awaited->excluded);) {
        memcpy(&rank, buffer_data(&awaited->excluded), sizeof(rank));
        buffer_consume(&awaited->excluded, sizeof(rank));
        if (!awaited->formation->claims[rank])
            continue;
        text_set(why, "group \"%s\" shrinks without this rank, which ", awaited->parent->name);
        describe_rank(why, awaited, awaited->ranks[rank].excluded_by - 1);
        text_add(why, " has excluded");
        return awaited->formation->claims[rank];
    }
    return NULL;
}

static void describe_failure(const struct awaited_ranks *awaited, uint32_t left, struct text *why)
{
    const struct formation *formation = awaited->formation;
    if (shrinks(awaited))
        text_set(why, "group \"%s\" cannot shrink: %u of its %u ranks are left, and min_size is %u",
                 awaited->parent->name, left, awaited->size, awaited->min_size);
    else if (formation->kind == FORMATION_GROWTH)
        text_set(why, "group \"%s\" cannot grow", awaited->parent->name);
    else
        text_set(why, "group \"%s\" cannot be split into \"%s\"", awaited->parent->name,
                 formation->name);
    uint32_t named = 0;
    for (uint32_t rank = 0; rank < awaited->size && named < RANKS_NAMED_MAX; rank++) {
        const struct awaited_rank *entry = &awaited->ranks[rank];
        if (formation->claims[rank] || entry->missing)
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
    uint32_t left = awaited->formation->count - awaited->formation->newcomers + awaited->missing;
    if (left >= awaited->min_size)
        return awaited->missing ? AWAITED_WAIT : AWAITED_COMPLETE;
    describe_failure(awaited, left, why);
    return AWAITED_FAILED;
}
