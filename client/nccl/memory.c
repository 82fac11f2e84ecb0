/* Memory that the daemon works on in place: allocated by it, or registered with it. */
#include <stdlib.h>

#include "client/nccl/comm.h"

struct allocation {
    TAILQ_ENTRY(allocation) node;
    void *pointer;
    struct connection *connection;
    struct gpu gpu;
};

/* libcolld registers a range once for each connection, and NCCL once for each communicator. */
struct range {
    TAILQ_ENTRY(range) node;
    struct connection *connection;
    void *start;
    unsigned registrations; /* zero while calls keep it from being unregistered */
};

struct registration {
    TAILQ_ENTRY(registration) node;
    const struct comm *comm;
    struct range *range;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, allocation) allocations = TAILQ_HEAD_INITIALIZER(allocations);
static TAILQ_HEAD(, range) ranges = TAILQ_HEAD_INITIALIZER(ranges);
static TAILQ_HEAD(, registration) registrations = TAILQ_HEAD_INITIALIZER(registrations);
static _Atomic unsigned unwanted_ranges;

static ncclResult_t allocate(struct allocation *allocation, size_t bytes)
{
    struct connection *connection = allocation->connection;
    ncclResult_t result = gpu_find(connection, CURRENT_DEVICE, &allocation->gpu);
    if (result)
        return result;
    colld_status status =
        colld_alloc(connection->client, allocation->gpu.device, bytes, &allocation->pointer);
    if (status == COLLD_ERR_UNAVAILABLE)
        connection->lost = true;
    return report_status(status);
}

EXPORT(ncclResult_t, ncclMemAlloc, void **pointer, size_t bytes)
{
    if (!pointer)
        return report_null(__func__);
    *pointer = NULL;
    if (!bytes)
        return ncclSuccess;
    struct allocation *allocation = calloc(1, sizeof(*allocation));
    if (!allocation)
        return report_no_memory();
    ncclResult_t result = connection_open(&allocation->connection);
    if (!result && (result = allocate(allocation, bytes)))
        connection_release(allocation->connection);
    if (result) {
        free(allocation);
        return result;
    }
    *pointer = allocation->pointer;
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_HEAD(&allocations, allocation, node);
    pthread_mutex_unlock(&lock);
    return ncclSuccess;
}

/* Allocators use it in place of cudaFree(), so like that it waits for the GPU. */
EXPORT(ncclResult_t, ncclMemFree, void *pointer)
{
    if (!pointer)
        return ncclSuccess;
    pthread_mutex_lock(&lock);
    struct allocation *allocation = TAILQ_FIRST(&allocations);
    while (allocation && allocation->pointer != pointer)
        allocation = TAILQ_NEXT(allocation, node);
    if (allocation)
        TAILQ_REMOVE(&allocations, allocation, node);
    pthread_mutex_unlock(&lock);
    if (!allocation)
        return report(ncclInvalidArgument, "%s: %p is not from ncclMemAlloc", __func__, pointer);
    bool entered = gpu_enter(&allocation->gpu);
    if (entered)
        allocation->gpu.driver->CtxSynchronize();
    gpu_leave(&allocation->gpu, entered);
    colld_free(pointer);
    connection_release(allocation->connection);
    free(allocation);
    return ncclSuccess;
}

/* ---- Registration ---- */

/* Under the lock. A longer range at the same start is staged beyond the first one's end. */
static ncclResult_t range_hold(struct connection *connection, void *start, size_t bytes,
                               struct range **held)
{
    struct range *range = TAILQ_FIRST(&ranges);
    while (range && (range->connection != connection || range->start != start))
        range = TAILQ_NEXT(range, node);
    if (range) {
        unwanted_ranges -= !range->registrations++;
        *held = range;
        return ncclSuccess;
    }
    range = malloc(sizeof(*range));
    if (!range)
        return report_no_memory();
    ncclResult_t result = report_status(colld_register_cuda(connection->client, start, bytes));
    if (result) {
        free(range);
        return result;
    }
    *range = (struct range){
        .connection = connection_hold(connection), .start = start, .registrations = 1};
    TAILQ_INSERT_HEAD(&ranges, range, node);
    *held = range;
    return ncclSuccess;
}

/* Under the lock. */
static void registration_free(struct registration *registration)
{
    unwanted_ranges += !--registration->range->registrations;
    TAILQ_REMOVE(&registrations, registration, node);
    free(registration);
}

void registrations_sweep(void)
{
    if (!unwanted_ranges)
        return;
    pthread_mutex_lock(&lock);
    for (struct range *range = TAILQ_FIRST(&ranges), *next; range; range = next) {
        next = TAILQ_NEXT(range, node);
        if (range->registrations || colld_unregister_cuda(range->connection->client, range->start))
            continue;
        TAILQ_REMOVE(&ranges, range, node);
        unwanted_ranges--;
        connection_release(range->connection); /* never the last: a communicator has it too */
        free(range);
    }
    pthread_mutex_unlock(&lock);
}

void registrations_drop(const struct comm *comm)
{
    pthread_mutex_lock(&lock);
    for (struct registration *each = TAILQ_FIRST(&registrations), *next; each; each = next) {
        next = TAILQ_NEXT(each, node);
        if (each->comm == comm)
            registration_free(each);
    }
    pthread_mutex_unlock(&lock);
    comms_settle();
    registrations_sweep();
}

EXPORT(ncclResult_t, ncclCommRegister, ncclComm_t handle, void *start, size_t bytes, void **out)
{
    if (!out)
        return report_null(__func__);
    *out = NULL;
    struct comm *comm = comm_enter(__func__, handle);
    if (!comm)
        return ncclInvalidArgument;
    struct registration *registration = calloc(1, sizeof(*registration));
    ncclResult_t result = registration ? ncclSuccess : report_no_memory();
    pthread_mutex_lock(&lock);
    if (registration && start && bytes)
        result = range_hold(comm->connection, start, bytes, &registration->range);
    if (registration && registration->range) {
        registration->comm = comm;
        TAILQ_INSERT_HEAD(&registrations, registration, node);
        *out = registration;
    } else {
        free(registration);
    }
    pthread_mutex_unlock(&lock);
    comm_exit(comm);
    return result;
}

EXPORT(ncclResult_t, ncclCommDeregister, ncclComm_t handle, void *registered)
{
    struct comm *comm = comm_enter(__func__, handle);
    if (!comm)
        return ncclInvalidArgument;
    pthread_mutex_lock(&lock);
    struct registration *registration = TAILQ_FIRST(&registrations);
    while (registration && (registration != registered || registration->comm != comm))
        registration = TAILQ_NEXT(registration, node);
    bool found = registration;
    if (found)
        registration_free(registration);
    pthread_mutex_unlock(&lock);
    comms_settle(); /* the caller may free the memory next, if its streams have passed the calls */
    registrations_sweep();
    comm_exit(comm);
    if (found || !registered)
        return ncclSuccess;
    return report(ncclInvalidUsage, "%s: %p is not a registration of this communicator", __func__,
                  registered);
}

/* NCCL too gives no window where it has no symmetric memory, and callers go on without. */
EXPORT(ncclResult_t, ncclCommWindowRegister, ncclComm_t handle, void *start, size_t bytes,
       void **window, int flags)
{
    (void)start, (void)bytes, (void)flags;
    if (!window)
        return report_null(__func__);
    *window = NULL;
    struct comm *comm = comm_enter(__func__, handle);
    if (comm)
        comm_exit(comm);
    return comm ? ncclSuccess : ncclInvalidArgument;
}

EXPORT(ncclResult_t, ncclCommWindowDeregister, ncclComm_t handle, void *window)
{
    (void)handle;
    return window ? report(ncclInvalidArgument, "%s: %p is not a window", __func__, window)
                  : ncclSuccess;
}
