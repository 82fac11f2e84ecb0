#include "daemon/forming/parent.h"

#include <stdlib.h>

#include "daemon/forming/newcomer.h"
#include "daemon/forming/presence_watch.h"
#include "proto/support/phrases.h"

#define MEMBERS_LISTED 64

struct parent {
    struct forming *forming;
    struct roster *roster;
    uint64_t ticket;
    uint32_t rank;
    PeerParent message;

    uint32_t host; /* the coordinator, if it is at a member */
    struct presence_watch *coordinator_watch;
    char *silence; /* why the watch gave up on it */

    uint32_t *survivors;
    size_t survivor_count;

    PeerGrowth growth;
    char lobby[ADDRESS_MAX];
    bool overtaken;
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
    *parent = (struct parent){.forming = from->forming,
                              .growth = COLLD__PEER__GROWTH__INIT,
                              .roster = roster_hold(from->roster),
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

/* The join's parent part, if it is on its way from `from` to another group. */
static struct parent *parent_under_way(const struct list *node, const struct join *from)
{
    const struct join *join = container_of(node, struct join, node);
    struct parent *parent = join->request.parent;
    return parent && parent->ticket == from->ticket && join->call ? parent : NULL;
}

/* A growth that has yet to count this rank can still be called off. */
static bool is_committed(const struct join *from)
{
    list_each (node, &from->forming->joins) {
        const struct join *join = container_of(node, struct join, node);
        const struct parent *parent = parent_under_way(node, from);
        if (parent_shrinks(parent) ? join->owner || join->attachment
                                   : parent_grows(parent) && join->attachment)
            return true;
    }
    return from->succeeded;
}

static void call_growths_off(struct join *from)
{
    from->shrinking = true;
    list_each (node, &from->forming->joins) {
        struct parent *parent = parent_under_way(node, from);
        if (parent_grows(parent))
            parent->overtaken = true;
    }
    forming_ranks_changed(from->forming);
}

colld_status parent_shrink(struct join *from, const uint32_t *excluded, size_t count,
                           uint32_t min_size, struct join_request *request, struct text *why)
{
    if (is_committed(from)) {
        text_set(why,
                 "group \"%s\": this rank is committed to a shrunk or grown group already, and a "
                 "group has only one successor",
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
    call_growths_off(from);
    return COLLD_OK;
}

colld_status parent_grow(struct join *from, uint32_t number, uint32_t most,
                         struct join_request *request, struct text *why)
{
    uint32_t size = from->roster->layout.size;
    if (from->shrinking) {
        text_set(why, "group \"%s\" cannot grow: this rank is shrinking it", from->roster->name);
        return COLLD_ERR_LOST;
    }
    if (!number || !most || most > GROUP_MAX_SIZE - size) {
        text_set(why, "a group of size %u cannot grow by %u", size, most);
        return COLLD_ERR_INVALID;
    }
    struct parent *parent = parent_new(from, NULL, 0, request, why);
    parent->message.growth = &parent->growth;
    parent->growth.number = number;
    parent->growth.lobby = parent->lobby;
    colld_status status = parent->rank ? COLLD_OK
                                       : join_find_coordinator(from->forming, request->coordinator,
                                                               parent->lobby, why);
    if (status) {
        parent_free(parent);
        request->parent = NULL;
        return status;
    }
    /* All ranks have just made a call on this group, so none has left it for an earlier growth. */
    from->succeeded = false;
    request->rank = parent->rank;
    request->size = size + most;
    meet_at(request, 0);
    return COLLD_OK;
}

/* NULL if the rank has left the parent. */
static struct join *parent_join(const struct parent *parent)
{
    struct map_node *node = map_find(&parent->forming->joins_by_ticket, parent->ticket);
    return node ? container_of(node, struct join, by_ticket) : NULL;
}

/* So that the coordinator does not wait for a claim that was refused, or lost on its way. */
static void end_growth(const struct parent *parent)
{
    struct join *from = parent_grows(parent) ? parent_join(parent) : NULL;
    if (!from || from->growths_ended >= parent->growth.number)
        return;
    from->growths_ended = parent->growth.number;
    forming_ranks_changed(parent->forming);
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
    end_growth(parent);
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

bool parent_grows(const struct parent *parent)
{
    return parent && parent->message.growth;
}

bool parent_is_overtaken(const struct parent *parent)
{
    return parent && parent->overtaken;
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
        parent->coordinator_watch = presence_watch_start(
            join->forming, parent->roster, parent->host, 0, on_coordinator_heard, join);
    return &parent->message;
}

void parent_set_survivors(struct parent *parent, const uint32_t *survivors, size_t count)
{
    free(parent->survivors);
    parent->survivors = xmemdup(survivors, count * sizeof(*survivors));
    parent->survivor_count = count;
}

static void commit(const struct join *join)
{
    struct join *from = parent_join(join->request.parent);
    if (from)
        from->succeeded = true;
}

static void set_passed_hosts(const struct join *join, uint32_t hosts)
{
    struct join *from = parent_join(join->request.parent);
    if (from)
        from->passed_hosts = hosts;
}

uint32_t parent_size_before_growth(const struct join *join)
{
    if (join->newcomer)
        return join->newcomer->parent_size;
    return parent_grows(join->request.parent) ? join->request.parent->roster->layout.size : 0;
}

bool parent_may_grow(const struct join *join, uint64_t group, uint32_t number)
{
    const struct parent *parent = join->request.parent;
    if (parent && parent->roster->id == group)
        return parent->growth.number == number && !parent->overtaken;
    return !join->shrinking && join->growths_ended < number;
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
    bool succeeds = shrinks || parent_grows(parent);
    if (succeeds && join->attachment)
        commit(join);
    uint32_t rank =
        succeeds ? layout_rank(&roster->layout, parent->host, 0) : parent->message.ranks[0];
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
    end_growth(parent);
    /* A rank that gets the larger group may use both. One that has withdrawn does not know of it.
     */
    if (!status && (parent->message.shrinks || (parent_grows(parent) && !join->owner)))
        commit(join);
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
    *rank = join->formed ? join->request.rank : join->place;
    return join->roster;
}
