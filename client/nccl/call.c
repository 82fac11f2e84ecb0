/* A batch's calls are all submitted before a stream waits for any, since they may depend on each
 * other. */
#include "client/nccl/call.h"

#include <stdlib.h>

static void call_release(struct call *call)
{
    if (atomic_fetch_sub(&call->references, 1) > 1)
        return;
    colld_release(call->flight.request);
    free(call);
}

static void land(struct call *call)
{
    pthread_mutex_lock(&comms_lock);
    TAILQ_REMOVE(&call->comm->flights, &call->flight, node);
    pthread_cond_broadcast(&comms_changed);
    pthread_mutex_unlock(&comms_lock);
}

/* Leaving the group waits for this, so the communicator is still there. */
static void on_done(void *user, colld_status status)
{
    struct call *call = user;
    if (status) {
        comm_fail(call->comm, status, colld_last_error());
        comm_start_grace(call->comm);
    }
    land(call);
    call_release(call);
    registrations_sweep();
}

static bool is_root(const struct call *call)
{
    return call->peer == colld_rank(call->comm->group);
}

static colld_status dispatch(const struct call *call, const colld_call *options)
{
    colld_group *group = call->comm->group;
    const void *in = call->in;
    void *out = call->out;
    size_t count = call->count;
    switch (call->kind) {
    case CALL_ALL_REDUCE:
        return colld_all_reduce(group, in, out, count, call->type, call->op, options);
    case CALL_REDUCE:
        return colld_reduce(group, in, out, count, call->type, call->op, call->peer, options);
    case CALL_REDUCE_SCATTER:
        return colld_reduce_scatter(group, in, out, count, call->type, call->op, options);
    case CALL_ALL_GATHER:
        return colld_all_gather(group, in, out, count, call->type, options);
    case CALL_BROADCAST:
        return colld_broadcast(group, is_root(call) ? (void *)in : out, count, call->type,
                               call->peer, options);
    case CALL_GATHER:
        return colld_gather(group, in, out, count, call->type, call->peer, options);
    case CALL_SCATTER:
        return colld_scatter(group, in, out, count, call->type, call->peer, options);
    case CALL_ALL_TO_ALL:
        return colld_all_to_all(group, in, out, count, call->type, options);
    case CALL_SEND:
        return colld_send(group, in, count, call->type, call->peer, 0, options);
    default:
        return colld_recv(group, out, count, call->type, call->peer, 0, options);
    }
}

/* The other ranks may be waiting for this call, so they are told why it will not come. */
static ncclResult_t give_up(struct call *call, colld_status status, const char *sentence)
{
    struct text why = text_cleaned(sentence);
    colld_status broken = colld_group_status(call->comm->group);
    ncclResult_t result = broken > COLLD_PENDING ? comm_fail(call->comm, broken, colld_last_error())
                                                 : comm_fail(call->comm, status, why.chars);
    colld_abort(call->comm->group, why.chars);
    call->fails = true;
    return result;
}

static bool take_off(struct call *call)
{
    struct comm *comm = call->comm;
    pthread_mutex_lock(&comms_lock);
    bool open = !comm->stopped && !comm->finalized;
    if (open)
        TAILQ_INSERT_TAIL(&comm->flights, &call->flight, node);
    pthread_mutex_unlock(&comms_lock);
    return open;
}

/* Returns ncclInvalidArgument only for the batch's first call, when nothing has changed yet. */
static ncclResult_t submit(struct call *call, bool first)
{
    if (!take_off(call))
        return report(ncclInvalidUsage, "%s: the communicator has been finalized or revoked",
                      call->function);
    const struct scalar *scalar = &call->scalar;
    colld_request *request;
    colld_call options = {.flags =
                              COLLD_CUDA | COLLD_HOLD | (scalar->on_gpu ? COLLD_SCALE_ON_GPU : 0),
                          .stream = call->stream,
                          .request = &request,
                          .done = on_done,
                          .user = call};
    if (scalar->type)
        options.scale = scalar->on_gpu ? scalar->on_gpu : &scalar->bits;
    call->references++;
    colld_status status = dispatch(call, &options);
    if (!status) {
        pthread_mutex_lock(&comms_lock);
        call->flight.request = request;
        pthread_mutex_unlock(&comms_lock);
        return ncclSuccess;
    }
    call->references--;
    land(call);
    if (status == COLLD_ERR_INVALID && first)
        return report(ncclInvalidArgument, "%s: %s", call->function, colld_last_error());
    return give_up(call, status, colld_last_error());
}

/* What colld's own call leaves undone: the root's copy in a broadcast, and the caller's event. */
static bool enqueue_extras(const struct call *call, struct text *why)
{
    const struct cuda_driver *driver = call->comm->gpu.driver;
    bool copies =
        call->kind == CALL_BROADCAST && is_root(call) && call->out && call->out != call->in;
    return (!copies || cuda_succeeded(driver->MemcpyAsync((uintptr_t)call->out, (uintptr_t)call->in,
                                                          call->count, call->stream),
                                      "cuMemcpyAsync", why)) &&
           (!call->launch_event ||
            cuda_succeeded(driver->EventRecord(call->launch_event, call->stream), "cuEventRecord",
                           why));
}

static ncclResult_t start(struct call *call, bool first)
{
    struct text why;
    bool entered = gpu_enter(&call->comm->gpu);
    ncclResult_t result = submit(call, first);
    if (!result && !enqueue_extras(call, &why))
        result = give_up(call, COLLD_ERR_DEVICE, why.chars);
    gpu_leave(&call->comm->gpu, entered);
    return result;
}

static ncclResult_t park(struct call *call)
{
    ncclResult_t result = ncclSuccess;
    bool entered = gpu_enter(&call->comm->gpu);
    colld_request *request = call->flight.request;
    colld_status status = request ? colld_stream_wait(request, call->stream) : COLLD_OK;
    if (status)
        result = give_up(call, status, colld_last_error());
    if (call->fails) {
        colld_hold_stream(call->comm->group, call->stream); /* the result tells, if this cannot */
        comm_start_grace(call->comm);
    }
    gpu_leave(&call->comm->gpu, entered);
    return result;
}

static void call_drop(struct call *call)
{
    if (call->comm)
        comm_exit(call->comm);
    call_release(call);
}

void calls_drop(struct calls *calls)
{
    for (struct call *call; (call = STAILQ_FIRST(calls)); call_drop(call))
        STAILQ_REMOVE_HEAD(calls, node);
}

ncclResult_t calls_run(struct calls *calls)
{
    struct call *call;
    STAILQ_FOREACH(call, calls, node)
    {
        call->comm = comm_enter(call->function, call->handle);
        if (!call->comm) {
            calls_drop(calls);
            return ncclInvalidArgument;
        }
    }
    ncclResult_t result = ncclSuccess;
    STAILQ_FOREACH(call, calls, node)
    {
        result = result_merge(result, start(call, call == STAILQ_FIRST(calls)));
        if (result == ncclInvalidArgument)
            break;
    }
    STAILQ_FOREACH(call, calls, node)
    result = result_merge(result, park(call));
    calls_drop(calls);
    return result;
}
