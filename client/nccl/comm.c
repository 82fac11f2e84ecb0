/* The list of communicators, and questions about one. */
#include "client/nccl/comm.h"

#include <stdlib.h>
#include <string.h>

#include "proto/nccl_front.h"

extern const char front_mark __asm__(NCCL_FRONT_MARK);
const char front_mark = 1;

pthread_mutex_t comms_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t comms_changed = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, comm) comms = TAILQ_HEAD_INITIALIZER(comms);

struct comm *comm_new(struct connection *connection, struct gpu gpu, struct settings settings)
{
    struct comm *comm = malloc(sizeof(*comm));
    if (!comm) {
        connection_release(connection);
        return NULL;
    }
    *comm = (struct comm){.connection = connection,
                          .gpu = gpu,
                          .settings = settings,
                          .joins_later = !settings.blocking};
    TAILQ_INIT(&comm->flights);
    return comm;
}

ncclComm_t comm_publish(struct comm *comm)
{
    static uintptr_t last_handle;
    pthread_mutex_lock(&comms_lock);
    ncclComm_t handle = comm->handle = (ncclComm_t)(last_handle += 16);
    TAILQ_INSERT_TAIL(&comms, comm, node);
    pthread_mutex_unlock(&comms_lock);
    return handle;
}

void comm_free(struct comm *comm)
{
    colld_leave(comm->group);
    colld_release(comm->join);
    colld_release(comm->side_call);
    registrations_drop(comm);
    connection_release(comm->connection);
    free(comm->scalars);
    free(comm);
}

struct comm *comm_find(ncclComm_t handle)
{
    struct comm *comm = TAILQ_FIRST(&comms);
    while (comm && comm->handle != handle)
        comm = TAILQ_NEXT(comm, node);
    return comm;
}

struct comm *comm_enter(const char *function, ncclComm_t handle)
{
    pthread_mutex_lock(&comms_lock);
    struct comm *comm = comm_find(handle);
    if (comm)
        comm->users++;
    pthread_mutex_unlock(&comms_lock);
    if (!comm)
        report(ncclInvalidArgument, "%s: the communicator %s", function,
               handle ? "has been destroyed or aborted, or is from another NCCL" : "is NULL");
    return comm;
}

void comm_exit(struct comm *comm)
{
    pthread_mutex_lock(&comms_lock);
    comm->users--;
    pthread_cond_broadcast(&comms_changed);
    pthread_mutex_unlock(&comms_lock);
}

void comm_close(struct comm *comm)
{
    pthread_mutex_lock(&comms_lock);
    bool first = comm_find(comm->handle);
    if (first)
        TAILQ_REMOVE(&comms, comm, node);
    comm->users--;
    pthread_cond_broadcast(&comms_changed);
    while (first && comm->users)
        pthread_cond_wait(&comms_changed, &comms_lock);
    pthread_mutex_unlock(&comms_lock);
    if (first)
        comm_free(comm);
}

static bool is_pending(colld_request *request)
{
    return request && colld_wait(request, 0) == COLLD_PENDING;
}

bool comm_is_forming(const struct comm *comm)
{
    const struct comm *each;
    TAILQ_FOREACH (each, &comms, node)
        if ((each == comm || each->parent == comm->handle) && is_pending(each->join))
            return true;
    return is_pending(comm->side_call);
}

bool comm_settle(const struct comm *comm)
{
    bool busy = false;
    const struct flight *flight;
    TAILQ_FOREACH (flight, &comm->flights, node)
        busy |= !flight->request || is_pending(flight->request);
    return busy;
}

void comms_settle(void)
{
    const struct comm *comm;
    pthread_mutex_lock(&comms_lock);
    TAILQ_FOREACH (comm, &comms, node)
        comm_settle(comm);
    pthread_mutex_unlock(&comms_lock);
}

/* A stream passes a call a moment before the daemon counts it as finished. To exit in that moment
 * would fail the call for ranks that are still in it. The limit is for a forked child, whose lock
 * may be held for good. */
__attribute__((destructor)) static void settle_at_exit(void)
{
    struct timespec limit = {.tv_sec = time(NULL) + 2};
    if (pthread_mutex_timedlock(&comms_lock, &limit))
        return;
    pthread_mutex_unlock(&comms_lock);
    comms_settle();
}

/* ---- Questions ---- */

static ncclResult_t describe(const char *function, ncclComm_t handle, const void *answer,
                             struct comm_properties *facts)
{
    if (!answer)
        return report_null(function);
    struct comm *comm = comm_enter(function, handle);
    if (!comm)
        return ncclInvalidArgument;
    *facts = (struct comm_properties){.rank = colld_rank(comm->group),
                                      .size = colld_size(comm->group),
                                      .cuda_device = comm->gpu.device,
                                      .nvml_device = -1};
    comm_exit(comm);
    if (facts->size < 0)
        return report(ncclInvalidArgument, "%s: the communicator has not formed", function);
    return ncclSuccess;
}

EXPORT(ncclResult_t, ncclCommCount, ncclComm_t handle, int *count)
{
    struct comm_properties facts = {0};
    ncclResult_t result = describe(__func__, handle, count, &facts);
    if (!result && count)
        *count = facts.size;
    return result;
}

EXPORT(ncclResult_t, ncclCommUserRank, ncclComm_t handle, int *rank)
{
    struct comm_properties facts = {0};
    ncclResult_t result = describe(__func__, handle, rank, &facts);
    if (!result && rank)
        *rank = facts.rank;
    return result;
}

EXPORT(ncclResult_t, ncclCommCuDevice, ncclComm_t handle, int *device)
{
    struct comm_properties facts = {0};
    ncclResult_t result = describe(__func__, handle, device, &facts);
    if (!result && device)
        *device = facts.cuda_device;
    return result;
}

EXPORT(ncclResult_t, ncclCommQueryProperties, ncclComm_t handle, struct comm_properties *properties)
{
    struct comm_properties facts = {0};
    ncclResult_t result = describe(__func__, handle, properties, &facts);
    if (result || !properties)
        return result;
    facts.header = properties->header;
    if (facts.header.magic != VERSIONED_MAGIC || !HAS_FIELD(properties, nvml_device))
        return report(ncclInvalidArgument, "%s: use NCCL_COMM_PROPERTIES_INITIALIZER", __func__);
    memset(properties, 0, facts.header.size);
    *properties = facts;
    return ncclSuccess;
}

EXPORT(struct team, ncclTeamWorld, ncclComm_t handle)
{
    struct comm_properties facts = {0};
    return describe(__func__, handle, &facts, &facts) ? (struct team){0}
                                                      : (struct team){facts.size, facts.rank, 1};
}

EXPORT(int, ncclTeamRankToWorld, ncclComm_t handle, struct team team, int rank)
{
    return ncclTeamWorld(handle).rank + (rank - team.rank) * team.stride;
}

EXPORT(ncclResult_t, ncclGetVersion, int *version)
{
    if (!version)
        return report_null(__func__);
    *version = FRONT_VERSION;
    return ncclSuccess;
}
