/* A communicator that has failed, and the ways to end one.
 *
 * libcolld holds the streams of a failed call, as NCCL's kernels would by never ending. The failure
 * is printed at once, and is the asynchronous error until the program stops the communicator. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/nccl/batch.h"
#include "proto/support/thread.h"
#include "proto/support/units.h"

ncclResult_t comm_fail(struct comm *comm, colld_status status, const char *sentence)
{
    /* By now something has changed, which ncclInvalidArgument would deny. */
    ncclResult_t result = status == COLLD_ERR_INVALID ? ncclInvalidUsage : result_of(status);
    if (status == COLLD_ERR_UNAVAILABLE)
        comm->connection->lost = true;
    pthread_mutex_lock(&comms_lock);
    if (comm->failure) {
        result = report_again(comm->failure, comm->cause.chars);
    } else if (!comm->stopped) {
        comm->failure = report(result, "%s", sentence);
        text_set(&comm->cause, "%s", sentence);
        pthread_cond_broadcast(&comms_changed);
    }
    pthread_mutex_unlock(&comms_lock);
    return result;
}

static void *run_grace(void *handle)
{
    pthread_mutex_lock(&comms_lock);
    const struct comm *comm = comm_find(handle);
    uint64_t grace = comm ? comm->settings.grace : 0;
    pthread_mutex_unlock(&comms_lock);
    nanosleep(&(struct timespec){(time_t)(grace / 1000000000), (long)(grace % 1000000000)}, NULL);
    pthread_mutex_lock(&comms_lock);
    comm = comm_find(handle);
    if (comm && !comm->asked && !comm->stopped) {
        struct text time = {0};
        spell_duration(&time, grace);
        report(comm->failure,
               "ending process %d, which has called neither ncclCommGetAsyncError nor "
               "ncclCommAbort in the %s (COLLD_NCCL_GRACE) since this failure: %s",
               getpid(), time.chars, comm->cause.chars);
        _exit(EXIT_FAILURE); /* exit handlers would wait for the held stream */
    }
    pthread_mutex_unlock(&comms_lock);
    return NULL;
}

void comm_start_grace(struct comm *comm)
{
    pthread_mutex_lock(&comms_lock);
    if (comm->settings.grace && !comm->grace_runs && !comm->stopped)
        comm->grace_runs = !thread_start_detached("colld-grace", run_grace, comm->handle);
    pthread_mutex_unlock(&comms_lock);
}

EXPORT(ncclResult_t, ncclCommGetAsyncError, ncclComm_t handle, ncclResult_t *state)
{
    if (!state)
        return report_null(__func__);
    struct comm *comm = comm_enter(__func__, handle);
    if (!comm)
        return ncclInvalidArgument;
    pthread_mutex_lock(&comms_lock);
    /* A watchdog may ask while another thread blocks, and would take this for an error. */
    bool busy = !comm->settings.blocking &&
                (comm_is_forming(comm) || (comm->finalized && !TAILQ_EMPTY(&comm->flights)));
    pthread_mutex_unlock(&comms_lock);
    colld_status status = colld_group_status(comm->group);
    if (status > COLLD_PENDING)
        comm_fail(comm, status, colld_last_error());
    pthread_mutex_lock(&comms_lock);
    comm->asked = comm->failure && !comm->stopped;
    if (comm->asked)
        *state = report_again(comm->failure, comm->cause.chars);
    else
        *state = busy || status == COLLD_PENDING ? ncclInProgress : ncclSuccess;
    pthread_mutex_unlock(&comms_lock);
    comm_exit(comm);
    return ncclSuccess;
}

/* Many programs abort where they could destroy. So a rank with nothing in flight does not break the
 * group, in which others may still be finishing its last call. */
void comm_stop(struct comm *comm, const char *reason)
{
    pthread_mutex_lock(&comms_lock);
    comm->stopped = true;
    bool busy = comm_settle(comm) || comm_is_forming(comm);
    pthread_cond_broadcast(&comms_changed);
    pthread_mutex_unlock(&comms_lock);
    if (busy)
        colld_abort(comm->group, reason);
    colld_release_streams(comm->group);
}

/* ---- Ending ---- */

static ncclResult_t await_calls(struct comm *comm)
{
    pthread_mutex_lock(&comms_lock);
    while (!TAILQ_EMPTY(&comm->flights) && !comm->failure && !comm->stopped)
        pthread_cond_wait(&comms_changed, &comms_lock);
    ncclResult_t result = ncclSuccess;
    if (comm->failure && !comm->stopped)
        result = report_again(comm->failure, comm->cause.chars);
    pthread_mutex_unlock(&comms_lock);
    return result;
}

static ncclResult_t finalize(struct comm *comm, ncclComm_t *unused)
{
    (void)unused;
    pthread_mutex_lock(&comms_lock);
    bool refused = comm->stopped || comm->finalized;
    bool goes_on = !comm->settings.blocking && !comm->failure && !TAILQ_EMPTY(&comm->flights);
    comm->finalized = true;
    pthread_mutex_unlock(&comms_lock);
    ncclResult_t result = ncclInProgress;
    if (refused)
        result = report(ncclInvalidUsage,
                        "ncclCommFinalize: the communicator has been finalized or revoked");
    else if (!goes_on)
        result = await_calls(comm);
    comm_exit(comm);
    return result;
}

EXPORT(ncclResult_t, ncclCommFinalize, ncclComm_t handle)
{
    return handle ? batch_add_task(__func__, finalize, handle, NULL) : ncclSuccess;
}

static ncclResult_t destroy(struct comm *comm, ncclComm_t *unused)
{
    (void)unused;
    ncclResult_t result = await_calls(comm);
    pthread_mutex_lock(&comms_lock);
    if (comm->asked)
        result = ncclSuccess;
    pthread_mutex_unlock(&comms_lock);
    comm_stop(comm, "it called ncclCommDestroy");
    comm_close(comm);
    return result;
}

EXPORT(ncclResult_t, ncclCommDestroy, ncclComm_t handle)
{
    return handle ? batch_add_task(__func__, destroy, handle, NULL) : ncclSuccess;
}

static ncclResult_t stop(const char *function, ncclComm_t handle)
{
    struct text reason;
    struct comm *comm = comm_enter(function, handle);
    if (!comm)
        return ncclInvalidArgument;
    text_set(&reason, "it called %s", function);
    comm_stop(comm, reason.chars);
    comm_exit(comm);
    return ncclSuccess;
}

/* In a group all stop before any is freed, which may wait for a stream that another one holds. */
ncclResult_t comm_abort(ncclComm_t handle)
{
    if (!handle)
        return ncclSuccess;
    ncclResult_t result = stop("ncclCommAbort", handle);
    return result ? result : batch_add_task("ncclCommAbort", destroy, handle, NULL);
}

EXPORT(ncclResult_t, ncclCommAbort, ncclComm_t handle)
{
    return comm_abort(handle);
}

EXPORT(ncclResult_t, ncclCommRevoke, ncclComm_t handle, int flags)
{
    if (flags)
        return report(ncclInvalidArgument, "%s: flags 0x%x are unknown", __func__, flags);
    return stop(__func__, handle);
}
