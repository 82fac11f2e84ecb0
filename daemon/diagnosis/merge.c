#include "daemon/diagnosis/merge.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/util.h"
#include "proto/support/text.h"

struct known_group {
    struct map_node by_id;
    GroupView *view;
};

void merge_init(struct merge *merge, struct arena *arena, uint64_t self)
{
    *merge = (struct merge){arena, message_new(arena, &colld__peer__snapshot__descriptor)};
    merge->merged->daemon = self;
}

static GroupView *first_sight(struct merge *merge, const GroupView *theirs, char *address)
{
    GroupView bare = *theirs;
    bare.n_ranks = bare.n_seen_on = 0;
    bare.n_culprits = bare.status ? bare.n_culprits : 0;
    struct known_group *known = arena_alloc(merge->arena, 1, sizeof(*known));
    GroupView *group = known->view = message_copy(merge->arena, &bare);
    text_clean(group->description);
    /* A group on one host has only that daemon's own guess at its address. */
    if (group->n_hosts == 1)
        group->hosts[0]->address = address;
    map_insert(&merge->groups, &known->by_id, group->id);
    return APPEND(merge->arena, merge->merged, groups) = group;
}

static void absorb(struct arena *arena, GroupView *group, const GroupView *theirs)
{
    group->age_ns = max_u64(group->age_ns, theirs->age_ns);
    group->gone = group->gone && theirs->gone;
    if (theirs->status && !group->status) {
        group->status = theirs->status;
        group->cause = arena_string(arena, theirs->cause);
        group->broken_ns = theirs->broken_ns;
        for (size_t i = 0; i < theirs->n_culprits; i++)
            APPEND(arena, group, culprits) = theirs->culprits[i];
    }
    for (size_t i = 0; i < theirs->n_ranks; i++)
        APPEND(arena, group, ranks) = message_copy(arena, theirs->ranks[i]);
}

void merge_add(struct merge *merge, const Snapshot *snapshot, const char *address)
{
    struct arena *arena = merge->arena;
    if (map_find(&merge->daemons, snapshot->daemon))
        return;
    map_insert(&merge->daemons, arena_alloc(arena, 1, sizeof(struct map_node)), snapshot->daemon);
    char *host = arena_string(arena, snapshot->host);
    char *there = arena_string(arena, address);
    for (size_t i = 0; i < snapshot->n_groups; i++) {
        const GroupView *theirs = snapshot->groups[i];
        struct map_node *node = map_find(&merge->groups, theirs->id);
        GroupView *group = node ? container_of(node, struct known_group, by_id)->view
                                : first_sight(merge, theirs, there);
        absorb(arena, group, theirs);
        APPEND(arena, group, seen_on) = host;
    }
    for (size_t i = 0; i < snapshot->n_joins; i++) {
        JoinView *join = message_copy(arena, snapshot->joins[i]);
        join->seen_on = host;
        if (!*join->coordinator)
            join->coordinator = there;
        APPEND(arena, merge->merged, joins) = join;
    }
    for (size_t i = 0; i < snapshot->n_formations; i++) {
        FormationView *formation = message_copy(arena, snapshot->formations[i]);
        formation->coordinator = there;
        APPEND(arena, merge->merged, formations) = formation;
    }
}

static int compare_ranks(uint32_t a, uint32_t b)
{
    return (a > b) - (a < b);
}

static int views_by_rank(const void *a, const void *b)
{
    return compare_ranks((*(RankView *const *)a)->rank, (*(RankView *const *)b)->rank);
}

static int joins_by_rank(const void *a, const void *b)
{
    return compare_ranks((*(JoinView *const *)a)->rank, (*(JoinView *const *)b)->rank);
}

Snapshot *merge_finish(struct merge *merge)
{
    Snapshot *merged = merge->merged;
    for (size_t i = 0; i < merged->n_groups; i++)
        if (merged->groups[i]->n_ranks)
            qsort(merged->groups[i]->ranks, merged->groups[i]->n_ranks, sizeof(RankView *),
                  views_by_rank);
    if (merged->n_joins)
        qsort(merged->joins, merged->n_joins, sizeof(JoinView *), joins_by_rank);
    map_fini(&merge->daemons);
    map_fini(&merge->groups);
    return merged;
}
