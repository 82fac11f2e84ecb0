#include "daemon/forming/parent.h"

#include <stdlib.h>

#include "daemon/forming/presence_watch.h"
#include "proto/support/phrases.h"

#define MEMBERS_LISTED 64

struct parent {
    struct roster *roster;
    uint64_t ticket;
    uint32_t rank;
    PeerParent message;

    uint32_t host; /* the coordinator, if it is at a member */
    struct presence_watch *coordinator_watch;
    char *silence; /* why the watch gave up on it */

    uint32_t *survivors;
    size_t survivor_count;
};

static const char *coordinator_of(const struct parent *parent)
{
    const struct roster *roster = parent->roster;
    return parent->host == roster->self ? "" : roster->hosts[parent->host].address;
}

static struct parent *parent_new(const struct join *from, const uint32_t *ranks, size_t count,
                                 struct join_request *request, struct text *why)
{
    uint32_t size = from->roster->layout.size;
    for (size_t i = 0; i < count; i++) {
        if (ranks[i] >= size || count > size) {
            text_set(why, "those ranks are not in a group of size %u", size);
            return NULL;
        }
    }
    struct parent *parent = xmalloc(sizeof(*parent));
    *parent = (struct parent){.roster = roster_hold(from->roster),
                              .ticket = from->ticket,
                              .rank = from->request.rank,
                              .message = COLLD__PEER__PARENT__INIT};
    parent->message.ranks = count ? xmemdup(ranks, count * sizeof(*ranks)) : NULL;
    parent->message.n_ranks = count;
    request->parent = parent;
    request->scope = from->roster->id;
    return parent;
}

static void meet_at(struct join_request *request, uint32_t host)
{
    request->parent->message.at_member = true;
    request->parent->host = host;
    request->coordinator = coordinator_of(request->parent);
}

colld_status parent_split(const struct join *from, const uint32_t *members, size_t count,
                          struct join_request *request, struct text *why)
{
    if (count != request->size || request->rank >= count ||
        members[request->rank] != from->request.rank) {
        text_set(why, "the members of the split do not include this rank");
        return COLLD_ERR_INVALID;
    }
    /* If every claim listed every member, the coordinator's work would be quadratic. */
    if (request->rank && !*request->coordinator && from->roster->tuning.protocol >= 2)
        count = min_u64(count, MEMBERS_LISTED);
    if (!parent_new(from, members, count, request, why))
        return COLLD_ERR_INVALID;
    if (!*request->coordinator)
        meet_at(request, from->roster->layout.host_of[members[0]]);
    return COLLD_OK;
}

static bool is_shrinking(const struct join *from)
{
    list_each (node, &from->forming->joins) {
        const struct join *join = container_of(node, struct join, node);
        const struct parent *parent = join->request.parent;
        if (parent_shrinks(parent) && parent->ticket == from->ticket && join->call &&
            (join->owner || join->attachment))
            return true;
    }
    return false;
}

colld_status parent_shrink(const struct join *from, const uint32_t *excluded, size_t count,
                           uint32_t min_size, struct join_request *request, struct text *why)
{
    if (from->succeeded || is_shrinking(from)) {
        text_set(why,
                 "group \"%s\": this rank is committed to a shrunk group already, and a group has "
                 "only one successor",
                 from->roster->name);
        return COLLD_ERR_INVALID;
    }
    struct parent *parent = parent_new(from, excluded, count, request, why);
    if (!parent)
        return COLLD_ERR_INVALID;
    parent->message.shrinks = true;
    parent->message.min_size = min_size;
    request->rank = parent->rank;
    request->size = parent->roster->layout.size;
    meet_at(request, 0);
    return COLLD_OK;
}

static void stop_watch(struct parent *parent)
{
    presence_watch_stop(parent->coordinator_watch);
    free(parent->silence);
    parent->coordinator_watch = NULL;
    parent->silence = NULL;
}

void parent_free(struct parent *parent)
{
    if (!parent)
        return;
    stop_watch(parent);
    roster_release(parent->roster);
    free(parent->message.ranks);
    free(parent->survivors);
    free(parent);
}

bool parent_shrinks(const struct parent *parent)
{
    return parent && parent->message.shrinks;
}

bool parent_meets_at_member(const struct parent *parent)
{
    return parent && parent->message.at_member;
}

uint32_t *parent_survivors(const struct parent *parent, size_t *count)
{
    *count = parent ? parent->survivor_count : 0;
    return parent ? parent->survivors : NULL;
}

static void on_coordinator_heard(void *user, uint32_t host, const PeerPresenceReply *reply,
                                 const char *error)
{
    (void)host;
    struct join *join = user;
    if (reply)
        return;
    join->request.parent->silence = xstrdup(error);
    join->forming->io->cancel(join->call);
}

PeerParent *parent_claim(struct join *join)
{
    struct parent *parent = join->request.parent;
    stop_watch(parent);
    if (parent->message.at_member && parent->host != parent->roster->self)
        parent->coordinator_watch = presence_watch_start(join->forming, parent->roster,
                                                         parent->host, on_coordinator_heard, join);
    return &parent->message;
}

void parent_set_survivors(struct parent *parent, const uint32_t *survivors, size_t count)
{
    free(parent->survivors);
    parent->survivors = xmemdup(survivors, count * sizeof(*survivors));
    parent->survivor_count = count;
}

/* NULL if the rank has left the parent. */
static struct join *parent_join(const struct join *join)
{
    struct map_node *node = map_find(&join->forming->joins_by_ticket, join->request.parent->ticket);
    return node ? container_of(node, struct join, by_ticket) : NULL;
}

static void commit(const struct join *join)
{
    if (parent_join(join))
        parent_join(join)->succeeded = true;
}

static void set_passed_hosts(const struct join *join, uint32_t hosts)
{
    if (parent_join(join))
        parent_join(join)->passed_hosts = hosts;
}

uint32_t parent_passed_hosts(const struct join *join, uint64_t group)
{
    const struct parent *parent = join->request.parent;
    return parent_shrinks(parent) && parent->roster->id == group ? parent->host
                                                                 : join->passed_hosts;
}

bool parent_move_on(struct join *join, const struct rpc_result *result, struct text *why)
{
    struct parent *parent = join->request.parent;
    const struct roster *roster = parent->roster;
    bool shrinks = parent->message.shrinks;
    if (shrinks && join->owner && !join->attachment && parent->host < roster->self) {
        set_passed_hosts(join, ++parent->host);
        forming_ranks_changed(join->forming);
        free((char *)join->request.coordinator);
        join->request.coordinator = xstrdup(coordinator_of(parent));
        return true;
    }
    if (shrinks && join->attachment)
        commit(join);
    uint32_t rank =
        shrinks ? layout_rank(&roster->layout, parent->host, 0) : parent->message.ranks[0];
    text_set(why, "group \"%s\" could not form: lost ", join->request.name);
    phrase_global_rank(why, roster_global_rank(roster, rank), rank, roster->pids[rank],
                       roster->hosts[parent->host].name);
    text_add(why, " of \"%s\", whose daemon was coordinating: %s", roster->name,
             parent->silence ? parent->silence : result->error);
    return false;
}

void parent_conclude(struct join *join, colld_status status)
{
    struct parent *parent = join->request.parent;
    stop_watch(parent);
    if (parent->message.shrinks)
        set_passed_hosts(join, 0);
    if (status || !parent->message.shrinks)
        return;
    commit(join);
    join->request.size = (uint32_t)parent->survivor_count;
    for (uint32_t rank = 0; rank < parent->survivor_count; rank++)
        if (parent->survivors[rank] == parent->rank)
            join->request.rank = rank;
}

struct roster *parent_place_in(const struct join *join, uint64_t group, uint32_t *rank)
{
    const struct parent *parent = join->request.parent;
    if (!join->owner)
        return NULL;
    if (parent && join->call && parent->roster->id == group) {
        *rank = parent->rank;
        return parent->roster;
    }
    if (!join->roster || join->roster->id != group)
        return NULL;
    /* Other ranks may be shrinking a group whose join has yet to return here. */
    *rank = join->request.rank;
    for (uint32_t i = 0; parent && i < parent->survivor_count; i++)
        if (parent->survivors[i] == parent->rank)
            *rank = i;
    return join->roster;
}
