#include "daemon/forming/parent.h"

#include <stdlib.h>

#include "daemon/forming/presence.h"

struct lineage {
    struct roster *parent;
    uint64_t parent_ticket;
    uint32_t parent_rank;
    PeerLineage message;

    uint32_t host; /* the coordinator, if it is at a member */
    struct roll_watch *lookout;
    char *silence; /* why the lookout gave up on it */

    uint32_t *survivors;
    size_t survivor_count;
};

static const char *coordinator_of(const struct lineage *lineage)
{
    const struct roster *parent = lineage->parent;
    return lineage->host == parent->self ? "" : parent->hosts[lineage->host].address;
}

static struct lineage *lineage_new(const struct join *parent, const uint32_t *ranks, size_t count,
                                   struct join_request *request, struct text *why)
{
    uint32_t size = parent->roster->layout.size;
    for (size_t i = 0; i < count; i++) {
        if (ranks[i] >= size || count > size) {
            text_set(why, "those ranks are not in a group of size %u", size);
            return NULL;
        }
    }
    struct lineage *lineage = xmalloc(sizeof(*lineage));
    *lineage = (struct lineage){.parent = roster_hold(parent->roster),
                                .parent_ticket = parent->ticket,
                                .parent_rank = parent->request.rank,
                                .message = COLLD__PEER__LINEAGE__INIT};
    lineage->message.ranks = count ? xmemdup(ranks, count * sizeof(*ranks)) : NULL;
    lineage->message.n_ranks = count;
    request->lineage = lineage;
    request->scope = parent->roster->id;
    return lineage;
}

static void meet_at(struct join_request *request, uint32_t host)
{
    request->lineage->message.at_member = true;
    request->lineage->host = host;
    request->coordinator = coordinator_of(request->lineage);
}

colld_status lineage_split(const struct join *parent, const uint32_t *members, size_t count,
                           struct join_request *request, struct text *why)
{
    if (count != request->size || request->rank >= count ||
        members[request->rank] != parent->request.rank) {
        text_set(why, "the members of the split do not include this rank");
        return COLLD_ERR_INVALID;
    }
    if (!lineage_new(parent, members, count, request, why))
        return COLLD_ERR_INVALID;
    if (!*request->coordinator)
        meet_at(request, parent->roster->layout.host_of[members[0]]);
    return COLLD_OK;
}

static bool is_shrinking(const struct join *parent)
{
    list_each (node, &parent->service->joins) {
        const struct join *join = container_of(node, struct join, node);
        const struct lineage *lineage = join->request.lineage;
        if (lineage_shrinks(lineage) && lineage->parent_ticket == parent->ticket && join->call &&
            (join->owner || join->seat))
            return true;
    }
    return false;
}

colld_status lineage_shrink(const struct join *parent, const uint32_t *excluded, size_t count,
                            uint32_t min_size, struct join_request *request, struct text *why)
{
    if (parent->succeeded || is_shrinking(parent)) {
        text_set(why,
                 "group \"%s\": this rank is committed to a shrunk group already, and a group has "
                 "only one successor",
                 parent->roster->name);
        return COLLD_ERR_INVALID;
    }
    struct lineage *lineage = lineage_new(parent, excluded, count, request, why);
    if (!lineage)
        return COLLD_ERR_INVALID;
    lineage->message.shrinks = true;
    lineage->message.min_size = min_size;
    request->rank = lineage->parent_rank;
    request->size = lineage->parent->layout.size;
    meet_at(request, 0);
    return COLLD_OK;
}

static void stop_lookout(struct lineage *lineage)
{
    roll_watch_stop(lineage->lookout);
    free(lineage->silence);
    lineage->lookout = NULL;
    lineage->silence = NULL;
}

void lineage_free(struct lineage *lineage)
{
    if (!lineage)
        return;
    stop_lookout(lineage);
    roster_release(lineage->parent);
    free(lineage->message.ranks);
    free(lineage->survivors);
    free(lineage);
}

bool lineage_shrinks(const struct lineage *lineage)
{
    return lineage && lineage->message.shrinks;
}

bool lineage_meets_at_member(const struct lineage *lineage)
{
    return lineage && lineage->message.at_member;
}

uint32_t *lineage_survivors(const struct lineage *lineage, size_t *count)
{
    *count = lineage ? lineage->survivor_count : 0;
    return lineage ? lineage->survivors : NULL;
}

static void on_coordinator_heard(void *user, uint32_t host, const PeerRollReply *reply,
                                 const char *error)
{
    (void)host;
    struct join *join = user;
    if (reply)
        return;
    join->request.lineage->silence = xstrdup(error);
    rpc_cancel(join->call);
}

PeerLineage *lineage_claim(struct join *join)
{
    struct lineage *lineage = join->request.lineage;
    stop_lookout(lineage);
    if (lineage->message.at_member && lineage->host != lineage->parent->self)
        lineage->lookout = roll_watch_start(join->service, lineage->parent, lineage->host,
                                            on_coordinator_heard, join);
    return &lineage->message;
}

void lineage_seated(struct lineage *lineage, const uint32_t *survivors, size_t count)
{
    free(lineage->survivors);
    lineage->survivors = xmemdup(survivors, count * sizeof(*survivors));
    lineage->survivor_count = count;
}

static void commit(const struct join *join)
{
    struct service *service = join->service;
    struct map_node *node =
        map_find(&service->joins_by_ticket, join->request.lineage->parent_ticket);
    if (node)
        container_of(node, struct join, by_ticket)->succeeded = true;
}

bool lineage_move_on(struct join *join, const struct rpc_result *result, struct text *why)
{
    struct lineage *lineage = join->request.lineage;
    const struct roster *parent = lineage->parent;
    bool shrinks = lineage->message.shrinks;
    if (shrinks && join->owner && !join->seat && lineage->host < parent->self) {
        lineage->host++;
        free((char *)join->request.coordinator);
        join->request.coordinator = xstrdup(coordinator_of(lineage));
        return true;
    }
    if (shrinks && join->seat)
        commit(join);
    uint32_t rank =
        shrinks ? layout_rank(&parent->layout, lineage->host, 0) : lineage->message.ranks[0];
    text_set(why,
             "group \"%s\" could not form: lost rank %u (pid %u on %s) of \"%s\", whose daemon was "
             "coordinating: %s",
             join->request.name, rank, parent->pids[rank], parent->hosts[lineage->host].name,
             parent->name, lineage->silence ? lineage->silence : result->error);
    return false;
}

void lineage_conclude(struct join *join, colld_status status)
{
    struct lineage *lineage = join->request.lineage;
    stop_lookout(lineage);
    if (status || !lineage->message.shrinks)
        return;
    commit(join);
    join->request.size = (uint32_t)lineage->survivor_count;
    for (uint32_t rank = 0; rank < lineage->survivor_count; rank++)
        if (lineage->survivors[rank] == lineage->parent_rank)
            join->request.rank = rank;
    roll_changed(join->service);
}

struct roster *lineage_place_in(const struct join *join, uint64_t group, uint32_t *rank)
{
    const struct lineage *lineage = join->request.lineage;
    if (!join->owner)
        return NULL;
    if (lineage && join->call && lineage->parent->id == group) {
        *rank = lineage->parent_rank;
        return lineage->parent;
    }
    if (!join->roster || join->roster->id != group)
        return NULL;
    /* Other ranks may be shrinking a group whose join has yet to return here. */
    *rank = join->request.rank;
    for (uint32_t i = 0; lineage && i < lineage->survivor_count; i++)
        if (lineage->survivors[i] == lineage->parent_rank)
            *rank = i;
    return join->roster;
}
