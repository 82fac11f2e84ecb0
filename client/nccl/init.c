/* New communicators. Every join starts at once, and a blocking one is awaited when its batch ends,
 * so one thread can act as several ranks. */
#include "client/nccl/init.h"

#include "proto/support/launcher.h"

/* An abort cannot interrupt the first half of a split, so a thread that waits looks for one. */
#define WATCH_MS 100

static bool is_stopped(const struct comm *comm)
{
    pthread_mutex_lock(&comms_lock);
    bool stopped = comm->stopped;
    pthread_mutex_unlock(&comms_lock);
    return stopped;
}

ncclResult_t init_await(struct comm *comm, colld_request *request)
{
    colld_status status;
    while ((status = colld_wait(request, WATCH_MS)) == COLLD_PENDING)
        if (is_stopped(comm))
            return report(ncclInvalidUsage, "the communicator was aborted before it had formed");
    return status ? comm_fail(comm, status, colld_last_error()) : ncclSuccess;
}

static ncclResult_t await_join(struct comm *comm, ncclComm_t *out)
{
    ncclResult_t result = comm->joins_later ? ncclInProgress : init_await(comm, comm->join);
    /* One that another thread has aborted is that thread's to free. */
    if (result && result != ncclInProgress && !is_stopped(comm)) {
        *out = NULL;
        comm_close(comm);
    } else {
        comm_exit(comm);
    }
    return result;
}

colld_join_options init_options(struct comm *comm)
{
    return (colld_join_options){.timeout_ms = comm->settings.timeout_ms,
                                .flags = COLLD_TIMEOUT_IN_TURN,
                                .request = &comm->join,
                                .description = comm->settings.name};
}

ncclResult_t init_deliver(const char *function, struct comm *comm, colld_status status,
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

ncclResult_t init_join(const char *function, struct comm *comm, const struct meeting *meeting,
                       struct identity identity, ncclComm_t *out)
{
    colld_join_options options = init_options(comm);
    options.coordinator = meeting->coordinator;
    /* NCCL does not know a rank's number in the job, but the launcher of a rank's process does. */
    int global_rank = identity.device == CURRENT_DEVICE ? launcher_rank() : -1;
    options.global_rank = global_rank < 0 ? NULL : &global_rank;
    colld_status status = colld_join(comm->connection->client, meeting->name, identity.rank,
                                     identity.size, &options, &comm->group);
    return init_deliver(function, comm, status, out);
}

ncclResult_t init_rank(const char *function, ncclComm_t *out, struct identity identity,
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
    return comm ? init_join(function, comm, &meeting, identity, out) : report_no_memory();
}

EXPORT(ncclResult_t, ncclCommInitRank, ncclComm_t *out, int size, ncclUniqueId id, int rank)
{
    return init_rank(__func__, out, (struct identity){&id, rank, size, CURRENT_DEVICE}, NULL);
}

EXPORT(ncclResult_t, ncclCommInitRankConfig, ncclComm_t *out, int size, ncclUniqueId id, int rank,
       const struct comm_config *config)
{
    return init_rank(__func__, out, (struct identity){&id, rank, size, CURRENT_DEVICE}, config);
}

/* One coordinator is enough for any size. */
EXPORT(ncclResult_t, ncclCommInitRankScalable, ncclComm_t *out, int size, int rank, int id_count,
       const ncclUniqueId *ids, const struct comm_config *config)
{
    if (id_count < 1)
        return report(ncclInvalidArgument, "%s: it needs an id, and got %d", __func__, id_count);
    return init_rank(__func__, out, (struct identity){ids, rank, size, CURRENT_DEVICE}, config);
}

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
        result =
            init_rank(__func__, &out[rank],
                      (struct identity){&id, rank, size, devices ? devices[rank] : rank}, NULL);
    while (result && rank--) {
        comm_abort(out[rank]);
        out[rank] = NULL;
    }
    return batch_end(result);
}
