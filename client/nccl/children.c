/* Communicators that are made from another: by a split, a shrink or a growth. */
#include <stdlib.h>

#include "client/nccl/init.h"

static ncclResult_t child_new(const struct comm *parent, struct settings settings,
                              struct comm **child)
{
    *child = comm_new(connection_hold(parent->connection), parent->gpu, settings);
    if (!*child)
        return report_no_memory();
    (*child)->parent = parent->handle;
    (*child)->joins_later = !parent->settings.blocking;
    return ncclSuccess;
}

static ncclResult_t child_configure(const struct comm *parent, const struct comm_config *config,
                                    struct comm **child)
{
    struct settings settings;
    ncclResult_t result = settings_read(config, &parent->settings, &settings);
    return result ? result : child_new(parent, settings, child);
}

static ncclResult_t await_abstention(struct comm *comm, ncclComm_t *unused)
{
    (void)unused;
    ncclResult_t result =
        comm->settings.blocking ? init_await(comm, comm->side_call) : ncclInProgress;
    comm_exit(comm);
    return result;
}

static void keep_side_call(struct comm *comm, colld_request *request)
{
    pthread_mutex_lock(&comms_lock);
    colld_release(comm->side_call);
    comm->side_call = request;
    pthread_mutex_unlock(&comms_lock);
}

/* A rank without a color gets no communicator, so the parent keeps its part in the split. */
static ncclResult_t abstain(struct comm *parent, struct comm *child)
{
    keep_side_call(parent, child->join);
    child->join = NULL;
    comm_free(child);
    return batch_add_task("ncclCommSplit", await_abstention, parent->handle, NULL);
}

static ncclResult_t split(struct comm *parent, int color, int key, ncclComm_t *out,
                          const struct comm_config *config)
{
    struct comm *child = NULL;
    if (color < SPLIT_NO_COLOR)
        return report(ncclInvalidArgument, "ncclCommSplit: the color is %d", color);
    ncclResult_t result = child_configure(parent, config, &child);
    if (!child)
        return result;
    colld_join_options options = init_options(child);
    colld_status status = colld_split(parent->group, color, key, &options, &child->group);
    return status || child->group ? init_deliver("ncclCommSplit", child, status, out)
                                  : abstain(parent, child);
}

EXPORT(ncclResult_t, ncclCommSplit, ncclComm_t handle, int color, int key, ncclComm_t *out,
       const struct comm_config *config)
{
    if (!out)
        return report_null(__func__);
    *out = NULL;
    struct comm *parent = comm_enter(__func__, handle);
    if (!parent)
        return ncclInvalidArgument;
    batch_begin(); /* so that an abort of the parent need not wait for the join */
    ncclResult_t result = split(parent, color, key, out, config);
    comm_exit(parent);
    return batch_end(result);
}

/* Returns how many ranks stay, or -1 if the list is wrong. */
static int list_survivors(const colld_group *group, const int *excluded, int count, int *ranks)
{
    int size = colld_size(group);
    for (int i = 0; i < count; i++) {
        if (excluded[i] < 0 || excluded[i] >= size || excluded[i] == colld_rank(group))
            return -1;
        ranks[excluded[i]] = true;
    }
    int staying = 0;
    for (int rank = 0; rank < size; rank++)
        if (!ranks[rank])
            ranks[staying++] = rank;
    return staying;
}

static ncclResult_t shrink(struct comm *parent, const int *survivors, int count, ncclComm_t *out,
                           const struct comm_config *config, int flags)
{
    struct comm *child = NULL;
    ncclResult_t result = child_configure(parent, config, &child);
    if (!child)
        return result;
    if (flags & SHRINK_ABORT || colld_group_status(parent->group) > COLLD_PENDING)
        comm_stop(parent, "it called ncclCommShrink");
    colld_join_options options = init_options(child);
    colld_status status = colld_subgroup(parent->group, survivors, count, &options, &child->group);
    return init_deliver("ncclCommShrink", child, status, out);
}

EXPORT(ncclResult_t, ncclCommShrink, ncclComm_t handle, const int *excluded, int excluded_count,
       ncclComm_t *out, const struct comm_config *config, int flags)
{
    if (!out || !excluded)
        return report_null(__func__);
    *out = NULL;
    struct comm *parent = comm_enter(__func__, handle);
    if (!parent)
        return ncclInvalidArgument;
    int size = colld_size(parent->group);
    int *ranks = calloc(size > 0 ? (size_t)size : 1, sizeof(int));
    int count = ranks ? list_survivors(parent->group, excluded, excluded_count, ranks) : 0;
    ncclResult_t result;
    batch_begin();
    if (!ranks)
        result = report_no_memory();
    else if (flags & ~SHRINK_ABORT)
        result = report(ncclInvalidArgument, "%s: flags 0x%x are unknown", __func__, flags);
    else if (excluded_count < 1 || count < 1)
        result = report(ncclInvalidArgument,
                        "%s: it must exclude some of the %d ranks, and not the one that calls",
                        __func__, size);
    else
        result = shrink(parent, ranks, count, out, config, flags);
    free(ranks);
    comm_exit(parent);
    return batch_end(result);
}

/* ---- Growing ---- */

EXPORT(ncclResult_t, ncclCommGetUniqueId, ncclComm_t handle, ncclUniqueId *id)
{
    struct comm *comm = comm_enter(__func__, handle);
    if (!comm)
        return ncclInvalidArgument;
    ncclResult_t result = id ? id_make(id) : report_null(__func__);
    if (id && !result)
        comm->next_id = *id;
    comm_exit(comm);
    return result;
}

static ncclResult_t join_larger(struct comm *parent, ncclComm_t *out)
{
    const struct growth *growth = &parent->growth;
    struct identity identity = {&growth->id, colld_rank(parent->group), growth->size,
                                CURRENT_DEVICE};
    struct meeting meeting;
    struct comm *child = NULL;
    ncclResult_t result = init_await(parent, parent->side_call);
    if (!result && !(result = id_read(&growth->id, &meeting)))
        result = child_new(parent, growth->settings, &child);
    if (child)
        result = init_join("ncclCommGrow", child, &meeting, identity, out);
    comm_exit(parent);
    return result;
}

/* Only the old rank that made the id is sure to have it. The others put zeros into an "or" of all.
 */
static ncclResult_t grow(struct comm *parent, int size, const ncclUniqueId *id, ncclComm_t *out,
                         const struct comm_config *config)
{
    struct growth *growth = &parent->growth;
    pthread_mutex_lock(&comms_lock);
    bool busy = comm_is_forming(parent);
    pthread_mutex_unlock(&comms_lock);
    if (busy)
        return report(ncclInvalidUsage, "ncclCommGrow: the communicator is still in progress");
    if (size <= colld_size(parent->group))
        return report(ncclInvalidArgument, "ncclCommGrow: %d ranks are no more than it has", size);
    *growth = (struct growth){.id = id ? *id : parent->next_id, .size = size};
    parent->next_id = (ncclUniqueId){{0}};
    colld_request *request;
    ncclResult_t result = settings_read(config, &parent->settings, &growth->settings);
    if (result || (result = report_status(colld_all_reduce(parent->group, &growth->id, &growth->id,
                                                           sizeof(growth->id), COLLD_U8, COLLD_BOR,
                                                           &(colld_call){.request = &request}))))
        return result;
    keep_side_call(parent, request);
    return batch_add_task("ncclCommGrow", join_larger, parent->handle, out);
}

EXPORT(ncclResult_t, ncclCommGrow, ncclComm_t handle, int size, const ncclUniqueId *id, int rank,
       ncclComm_t *out, const struct comm_config *config)
{
    if (!handle)
        return init_rank(__func__, out, (struct identity){id, rank, size, CURRENT_DEVICE}, config);
    if (!out)
        return report_null(__func__);
    *out = NULL;
    struct comm *parent = comm_enter(__func__, handle);
    if (!parent)
        return ncclInvalidArgument;
    batch_begin();
    ncclResult_t result = grow(parent, size, id, out, config);
    comm_exit(parent);
    return batch_end(result);
}
