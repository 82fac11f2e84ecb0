#include "daemon/diagnosis/listing.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"

struct forming_group {
    struct map_node by_name;
    Colld__V1__Group *group;
};

static Colld__V1__Group *summarise(struct arena *arena, const GroupView *view)
{
    Colld__V1__Group *group = message_new(arena, &colld__v1__group__descriptor);
    group->id = id_string(arena, view->id);
    group->name = view->name;
    group->description = view->description;
    group->uid = view->uid;
    group->state = view->gone     ? COLLD__V1__GROUP_STATE__GROUP_STATE_GONE
                   : view->status ? COLLD__V1__GROUP_STATE__GROUP_STATE_BROKEN
                                  : COLLD__V1__GROUP_STATE__GROUP_STATE_WORKING;
    group->cause = view->cause;
    group->size = view->size;
    group->hosts = view->host_count;
    group->age_ms = view->age_ns / MILLISECOND;
    group->seen_on = view->seen_on;
    group->n_seen_on = view->n_seen_on;
    for (size_t i = 0; i < view->n_ranks; i++) {
        const RankView *rank = view->ranks[i];
        APPEND(arena, group, local_ranks) = rank->rank;
        group->calls += rank->finished;
        group->bytes += rank->bytes;
        group->wait_ns += rank->wait_ns;
        group->run_ns += rank->run_ns;
        group->in_flight += rank->pending;
        group->oldest_ms = max_u64(group->oldest_ms, rank->oldest_ns / MILLISECOND);
    }
    group->n_global_ranks = global_ranks_of(arena, view, group->local_ranks, group->n_local_ranks,
                                            &group->global_ranks);
    return group;
}

static Colld__V1__Group *forming(struct arena *arena, Colld__V1__GroupsReply *reply,
                                 struct map *listed, char *name, uint32_t uid, uint32_t size)
{
    uint64_t hash = hash_mix(hash_bytes(name, strlen(name)), uid);
    map_each_match (node, listed, hash) {
        Colld__V1__Group *group = container_of(node, struct forming_group, by_name)->group;
        if (group->uid == uid && strcmp(group->name, name) == 0)
            return group;
    }
    struct forming_group *entry = arena_alloc(arena, 1, sizeof(*entry));
    Colld__V1__Group *group = entry->group = message_new(arena, &colld__v1__group__descriptor);
    map_insert(listed, &entry->by_name, hash);
    group->name = name;
    group->uid = uid;
    group->size = size;
    group->state = COLLD__V1__GROUP_STATE__GROUP_STATE_FORMING;
    return APPEND(arena, reply, groups) = group;
}

/* A merged snapshot has one string for each host. */
static void note_host(struct arena *arena, Colld__V1__Group *group, char *host)
{
    size_t left = group->n_seen_on;
    while (left && group->seen_on[left - 1] != host)
        left--;
    if (*host && !left)
        APPEND(arena, group, seen_on) = host;
}

static int oldest_first(const void *a, const void *b)
{
    const Colld__V1__Group *left = *(Colld__V1__Group *const *)a;
    const Colld__V1__Group *right = *(Colld__V1__Group *const *)b;
    return (left->age_ms < right->age_ms) - (left->age_ms > right->age_ms);
}

Colld__V1__GroupsReply *list_groups(struct arena *arena, const Snapshot *snapshot, bool with_gone)
{
    Colld__V1__GroupsReply *reply = message_new(arena, &colld__v1__groups_reply__descriptor);
    for (size_t i = 0; i < snapshot->n_groups; i++)
        if (with_gone || !snapshot->groups[i]->gone)
            APPEND(arena, reply, groups) = summarise(arena, snapshot->groups[i]);
    if (reply->n_groups)
        qsort(reply->groups, reply->n_groups, sizeof(*reply->groups), oldest_first);
    struct map listed = {0};
    for (size_t i = 0; i < snapshot->n_joins; i++) {
        const JoinView *join = snapshot->joins[i];
        Colld__V1__Group *group = forming(arena, reply, &listed, join->name, join->uid, join->size);
        if (join->size)
            APPEND(arena, group, local_ranks) = join->rank;
        if (!*group->description)
            group->description = arena_string(arena, join->description);
        group->age_ms = max_u64(group->age_ms, join->age_ns / MILLISECOND);
        note_host(arena, group, join->seen_on);
    }
    for (size_t i = 0; i < snapshot->n_formations; i++) {
        const FormationView *formation = snapshot->formations[i];
        Colld__V1__Group *group =
            forming(arena, reply, &listed, formation->name, formation->uid, formation->size);
        if (*formation->description)
            group->description = arena_string(arena, formation->description);
        group->age_ms = max_u64(group->age_ms, formation->age_ns / MILLISECOND);
    }
    map_fini(&listed);
    return reply;
}
