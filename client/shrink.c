/* A shrink is a join whose members the daemons decide; see daemon/forming/parent.h. */
#include <stdlib.h>

#include "client/error.h"
#include "client/group.h"

static colld_status check_arguments(const colld_group *group, const int *exclude, int exclude_count,
                                    int min_size)
{
    if (group->joined != COLLD_OK)
        return error_set(COLLD_ERR_INVALID, "colld_shrink: the group has not formed");
    if (min_size < 0)
        return error_set(COLLD_ERR_INVALID, "colld_shrink: min_size is %d", min_size);
    if (exclude_count < 0 || exclude_count > group->size || (exclude_count && !exclude))
        return error_set(COLLD_ERR_INVALID,
                         "colld_shrink: `exclude` must be an array of 0 to %d ranks", group->size);
    for (int i = 0; i < exclude_count; i++)
        if (exclude[i] < 0 || exclude[i] >= group->size)
            return error_set(COLLD_ERR_INVALID,
                             "colld_shrink: cannot exclude rank %d from a group of size %d",
                             exclude[i], group->size);
    return COLLD_OK;
}

static void begin_shrink(colld_group *parent, colld_group *successor, Colld__Client__Shrink *shrink)
{
    successor->parent_ranks = calloc((size_t)parent->size, sizeof(int));
    if (!successor->parent_ranks) {
        join_finish(successor, COLLD_ERR_LIMIT, "out of memory");
        return;
    }
    successor->rank_in_parent = parent->rank;
    join_as_successor(successor, parent);
    colld_abort(parent, "it is shrinking the group");
    Colld__Client__Join message = COLLD__CLIENT__JOIN__INIT;
    message.parent = parent->question.id;
    message.shrink = shrink;
    pthread_mutex_lock(&successor->lock);
    join_send(successor, &message);
    pthread_mutex_unlock(&successor->lock);
}

colld_status colld_shrink(colld_group *group, const int *exclude, int exclude_count, int min_size,
                          const colld_join_options *options, colld_group **survivors)
{
    colld_group *made = NULL;
    colld_status status = join_begin(&options, survivors);
    if (!status)
        status = group_enter_any(group);
    if (status)
        return status;
    status = check_arguments(group, exclude, exclude_count, min_size);
    if (!status)
        status = group_new(group->client, group, options, &made);
    if (made) {
        Colld__Client__Shrink shrink = COLLD__CLIENT__SHRINK__INIT;
        shrink.excluded = (uint32_t *)exclude;
        shrink.n_excluded = (size_t)exclude_count;
        shrink.min_size = (uint32_t)min_size;
        begin_shrink(group, made, &shrink);
    }
    group_exit(group);
    return made ? join_deliver(made, options, survivors) : status;
}
