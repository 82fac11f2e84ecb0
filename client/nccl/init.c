/* New communicators. Every join starts at once, and a blocking one is awaited when its batch ends,
 * so one thread can act as several ranks. */
#include <stdlib.h>

#include "client/nccl/batch.h"
#include "client/nccl/id.h"

/* An abort cannot interrupt the first half of a split, so a thread that waits looks for one. */
#define WATCH_MS 100

static bool is_stopped(const struct comm *comm)
{
    pthread_mutex_lock(&comms_lock);
    bool stopped = comm->stopped;
    pthread_mutex_unlock(&comms_lock);
    return stopped;
}

static ncclResult_t await_request(struct comm *comm, colld_request *request)
{
    colld_status status;
    while ((status = colld_wait(request, WATCH_MS)) == COLLD_PENDING)
        if (is_stopped(comm))
            return report(ncclInvalidUsage, "the communicator was aborted before it had formed");
    return status ? comm_fail(comm, status, colld_last_error()) : ncclSuccess;
}

static ncclResult_t await_join(struct comm *comm, ncclComm_t *out)
{
    ncclResult_t result =
        comm->settings.blocking ? await_request(comm, comm->join) : ncclInProgress;
    /* One that another thread has aborted is that thread's to free. */
    if (result && result != ncclInProgress && !is_stopped(comm)) {
        *out = NULL;
        comm_close(comm);
    } else {
        comm_exit(comm);
    }
    return result;
}

static ncclResult_t await_abstention(struct comm *comm, ncclComm_t *unused)
{
    (void)unused;
    ncclResult_t result =
        comm->settings.blocking ? await_request(comm, comm->abstention) : ncclInProgress;
    comm_exit(comm);
    return result;
}

static colld_join_options options_of(struct comm *comm, const struct comm_config *config)
{
    (void)config;
    return (colld_join_options){.timeout_ms = comm->settings.timeout_ms,
                                .flags = COLLD_TIMEOUT_IN_TURN,
                                .request = &comm->join};
}

/* `status` is that of starting its join. */
static ncclResult_t deliver(const char *function, struct comm *comm, colld_status status,
                            ncclComm_t *out)
{
    if (status) {
        ncclResult_t result = report_status(status);
        comm_free(comm);
        return result;
    }
    ncclComm_t handle = comm_publish(comm);
    __atomic_store_n(out, handle, __ATOMIC_RELEASE); /* another thread may abort it from now on */
    return batch_add_task(function, await_join, handle, out);
}

struct identity {
    const ncclUniqueId *id;
    int rank, size, device;
};

static ncclResult_t init(const char *function, ncclComm_t *out, struct identity identity,
                         const struct comm_config *config)
{
    if (!out || !identity.id)
        return report_null(function);
    *out = NULL;
    struct meeting meeting;
    struct settings settings;
    struct connection *connection;
    struct gpu gpu;
    ncclResult_t result;
    if ((result = id_read(identity.id, &meeting)) ||
        (result = settings_read(config, NULL, &settings)) ||
        (result = connection_open(&connection)))
        return result;
    if ((result = gpu_find(connection, identity.device, &gpu))) {
        connection_release(connection);
        return result;
    }
    struct comm *comm = comm_new(connection, gpu, settings);
    if (!comm)
        return report_no_memory();
    colld_join_options options = options_of(comm, config);
    options.coordinator = meeting.coordinator;
    colld_status status = colld_join(connection->client, meeting.name, identity.rank, identity.size,
                                     &options, &comm->group);
    return deliver(function, comm, status, out);
}

EXPORT(ncclResult_t, ncclCommInitRank, ncclComm_t *out, int size, ncclUniqueId id, int rank)
{
    return init(__func__, out, (struct identity){&id, rank, size, CURRENT_DEVICE}, NULL);
}

EXPORT(ncclResult_t, ncclCommInitRankConfig, ncclComm_t *out, int size, ncclUniqueId id, int rank,
       const struct comm_config *config)
{
    return init(__func__, out, (struct identity){&id, rank, size, CURRENT_DEVICE}, config);
}

/* One coordinator is enough for any size. */
EXPORT(ncclResult_t, ncclCommInitRankScalable, ncclComm_t *out, int size, int rank, int id_count,
       const ncclUniqueId *ids, const struct comm_config *config)
{
    if (id_count < 1)
        return report(ncclInvalidArgument, "%s: it needs an id, and got %d", __func__, id_count);
    return init(__func__, out, (struct identity){ids, rank, size, CURRENT_DEVICE}, config);
}

ncclResult_t ncclCommAbort(ncclComm_t handle);

EXPORT(ncclResult_t, ncclCommInitAll, ncclComm_t *out, int size, const int *devices)
{
    ncclUniqueId id;
    if (!out)
        return report_null(__func__);
    if (size < 1)
        return report(ncclInvalidArgument, "%s: it needs a device, and got %d", __func__, size);
    for (int rank = 0; devices && rank < size; rank++)
        if (devices[rank] < 0)
            return report(ncclInvalidArgument, "there is no CUDA device %d", devices[rank]);
    ncclResult_t result = id_make(&id);
    int rank = 0;
    batch_begin();
    for (; !result && rank < size; rank++)
        result = init(__func__, &out[rank],
                      (struct identity){&id, rank, size, devices ? devices[rank] : rank}, NULL);
    while (result && rank--) {
        ncclCommAbort(out[rank]);
        out[rank] = NULL;
    }
    return batch_end(result);
}

/* ---- From a parent ---- */

static ncclResult_t child_new(const struct comm *parent, const struct comm_config *config,
                              struct comm **child)
{
    struct settings settings;
    ncclResult_t result = settings_read(config, &parent->settings, &settings);
    if (result)
        return result;
    *child = comm_new(connection_hold(parent->connection), parent->gpu, settings);
    if (!*child)
        return report_no_memory();
    (*child)->parent = parent->handle;
    return ncclSuccess;
}

/* A rank without a color gets no communicator, so the parent keeps its part in the split. */
static ncclResult_t abstain(struct comm *parent, struct comm *child)
{
    pthread_mutex_lock(&comms_lock);
    colld_release(parent->abstention);
    parent->abstention = child->join;
    pthread_mutex_unlock(&comms_lock);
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
    ncclResult_t result = child_new(parent, config, &child);
    if (!child)
        return result;
    colld_join_options options = options_of(child, config);
    colld_status status = colld_split(parent->group, color, key, &options, &child->group);
    return status || child->group ? deliver("ncclCommSplit", child, status, out)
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
    ncclResult_t result = child_new(parent, config, &child);
    if (!child)
        return result;
    if (flags & SHRINK_ABORT || colld_group_status(parent->group) > COLLD_PENDING)
        comm_stop(parent, "it called ncclCommShrink");
    colld_join_options options = options_of(child, config);
    colld_status status = colld_subgroup(parent->group, survivors, count, &options, &child->group);
    return deliver("ncclCommShrink", child, status, out);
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
