/* A subgroup is the second half of a split: its members know each other already. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/error.h"
#include "client/group.h"

/* Gives this rank's place in the list. */
static colld_status check_members(const colld_group *group, const int *ranks, int count, int *own)
{
    if (group->joined != COLLD_OK)
        return error_set(COLLD_ERR_INVALID, "colld_subgroup: the group has not formed");
    bool *listed = calloc((size_t)group->size, sizeof(bool));
    if (!listed)
        return error_set(COLLD_ERR_LIMIT, "out of memory");
    int at = 0;
    *own = -1;
    for (; ranks && at < count && ranks[at] >= 0 && ranks[at] < group->size && !listed[ranks[at]];
         at++) {
        listed[ranks[at]] = true;
        *own = ranks[at] == group->rank ? at : *own;
    }
    free(listed);
    if (at == count && *own >= 0)
        return COLLD_OK;
    return error_set(COLLD_ERR_INVALID,
                     "colld_subgroup: `ranks` must list distinct ranks from 0 to %d, with this "
                     "one, %d, among them",
                     group->size - 1, group->rank);
}

/* Subgroups that form at the same time must differ in their names. */
static uint64_t digest(const int *ranks, int count)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (int i = 0; i < count; i++)
        hash = (hash ^ (uint64_t)ranks[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static void begin(const colld_group *parent, colld_group *part, const int *ranks,
                  const char *coordinator)
{
    part->parent_ranks = calloc((size_t)part->size, sizeof(int));
    if (!part->parent_ranks) {
        join_finish(part, COLLD_ERR_LIMIT, "out of memory");
        return;
    }
    memcpy(part->parent_ranks, ranks, (size_t)part->size * sizeof(int));
    snprintf(part->name, sizeof(part->name), "%.200s/%016" PRIx64, parent->name,
             digest(ranks, part->size));
    pthread_mutex_lock(&part->lock);
    join_send_part(part, parent, coordinator ? coordinator : "");
    pthread_mutex_unlock(&part->lock);
}

colld_status colld_subgroup(colld_group *group, const int *ranks, int count,
                            const colld_join_options *options, colld_group **part)
{
    colld_group *made = NULL;
    int own = -1;
    colld_status status = join_begin(&options, part);
    if (!status)
        status = group_enter_any(group);
    if (status)
        return status;
    status = check_members(group, ranks, count, &own);
    if (!status)
        status = group_new(group->client, group, options, &made);
    if (made) {
        made->rank = own;
        if (!options->global_rank)
            made->own_global_rank = colld_global_rank(group, group->rank);
        made->size = count;
        begin(group, made, ranks, options->coordinator);
    }
    group_exit(group);
    return made ? join_deliver(made, options, part) : status;
}
