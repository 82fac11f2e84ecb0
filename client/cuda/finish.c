/* How a COLLD_CUDA call ends: streams that wait for it, and the copy of a staged result.
 *
 * The first stream to wait for the call copies the result out behind its wait. If the call succeeds
 * before any does, the watcher copies it. Either way the call ends once the copy has. */
#include <sched.h>

#include "client/cuda/state.h"
#include "client/error.h"
#include "client/process.h"
#include "proto/support/clock.h"
#include "proto/support/polling.h"

/* The watcher polls for this long before it starts to nap. */
#define SPIN_NS UINT64_C(200000)

static const char copy_failure[] =
    "CUDA failed in this process while the result was being copied to its buffer";

/* Under the lock. */
static void detach(struct cuda_client *cuda, struct cuda_call *call)
{
    call->request->cuda = NULL;
    call->request = NULL;
    slot_retire(cuda, call);
    parked_calls_add(-1);
}

bool cuda_call_settle(colld_request *request, colld_status status, bool daemon_gone)
{
    struct cuda_client *cuda = request->group->client->cuda;
    struct cuda_call *call = request->cuda;
    if (daemon_gone) {
        while (call->slot->done != call->ticket && daemon_lingers(cuda))
            continue;
        if (!call->holder)
            call->slot->done = call->ticket;
    }
    pthread_mutex_lock(&cuda->lock);
    hold_settle(call, status);
    bool ended = status || !call->result || call->slot->copied == call->ticket;
    if (ended) {
        detach(cuda, call);
    } else {
        TAILQ_INSERT_TAIL(&cuda->lingering, call, node);
        pthread_cond_signal(&cuda->watch);
    }
    pthread_mutex_unlock(&cuda->lock);
    return ended;
}

bool cuda_call_is_over(const colld_request *request)
{
    struct cuda_client *cuda = request->group->client->cuda;
    pthread_mutex_lock(&cuda->lock);
    const struct cuda_call *call = request->cuda;
    bool over = !call || (call->result ? call->slot->copied : call->slot->done) == call->ticket;
    pthread_mutex_unlock(&cuda->lock);
    return over;
}

/* ---- Streams that wait ---- */

/* `call` is a snapshot, since the slot goes on to other calls once the ticket is stored. */
static bool copy_out(struct cuda_client *cuda, const struct cuda_call *call,
                     const colld_request *request, struct context *context, CUstream stream,
                     struct text *why)
{
    return cuda_succeeded(cuda->driver->MemcpyAsync(device_address(request->out), call->result,
                                                    request->out_bytes, stream),
                          "cuMemcpyAsync", why) &&
           slot_signal(cuda, call, context, stream, &call->slot->copied, why);
}

static void unclaim(struct cuda_client *cuda, const colld_request *request,
                    const struct cuda_call *call)
{
    pthread_mutex_lock(&cuda->lock);
    if (request->cuda)
        request->cuda->copy_due = true;
    else
        call->slot->copied = call->ticket;
    pthread_mutex_unlock(&cuda->lock);
}

/* Returns COLLD_PENDING if the stream cannot do the waiting, or the call is ending. */
static colld_status enqueue_wait(struct cuda_client *cuda, colld_request *request,
                                 struct context *context, CUstream stream, struct text *why)
{
    pthread_mutex_lock(&cuda->lock);
    struct cuda_call call = request->cuda ? *request->cuda : (struct cuda_call){0};
    /* Only the GPU that holds the staged result can read it. */
    bool able = !call.slot || (!call.relayed && context->ability != NEEDS_RELAYS &&
                               (!call.copy_due || context->device == call.context->device));
    if (able && call.slot)
        request->cuda->copy_due = false;
    pthread_mutex_unlock(&cuda->lock);
    if (!able || !call.slot)
        return COLLD_PENDING;
    _Atomic uint32_t *word = call.result && !call.copy_due ? &call.slot->copied : &call.slot->done;
    if (slot_wait(cuda, stream, word, call.ticket, why) &&
        (!call.copy_due || copy_out(cuda, &call, request, context, stream, why))) {
        if (call.blocks[0] || call.blocks[1])
            blocks_lend(cuda, request, stream);
        return COLLD_OK;
    }
    if (call.copy_due)
        unclaim(cuda, request, &call);
    return COLLD_ERR_DEVICE;
}

static int device_of(struct cuda_client *cuda, const colld_request *request)
{
    pthread_mutex_lock(&cuda->lock);
    int device = request->cuda ? request->cuda->context->device : -1;
    pthread_mutex_unlock(&cuda->lock);
    return device;
}

colld_status colld_stream_wait(colld_request *request, void *stream)
{
    if (!request)
        return error_set(COLLD_ERR_INVALID, "colld_stream_wait: the request is NULL");
    colld_status status = client_check(request->group->client);
    if (status)
        return status;
    if (!request->on_gpu)
        return error_set(COLLD_ERR_INVALID, "colld_stream_wait: the call was not COLLD_CUDA");
    struct cuda_client *cuda = request->group->client->cuda;
    struct context *context;
    struct text why;
    int device = device_of(cuda, request);
    status = device < 0 ? COLLD_PENDING : stream_enter(cuda, stream, device, &context, &why);
    if (!status) {
        pthread_mutex_lock(&cuda->copying);
        status = enqueue_wait(cuda, request, context, stream, &why);
        pthread_mutex_unlock(&cuda->copying);
        stream_leave(cuda);
    }
    if (status != COLLD_PENDING)
        return status ? error_set(status, "colld_stream_wait: %s", why.chars) : COLLD_OK;
    if (!request_await(request, -1) || !request->holds ||
        !colld_hold_stream(request->group, stream))
        return COLLD_OK;
    return request_await(request, -1); /* nothing else keeps the caller from the output */
}

/* ---- The watcher ---- */

/* Under the lock. A relay whose event has failed never fires, and its call times out. */
static bool poll_relays(struct cuda_client *cuda)
{
    bool busy = false;
    for (struct relay *relay = TAILQ_FIRST(&cuda->relays), *next; relay; relay = next) {
        next = TAILQ_NEXT(relay, node);
        cuda->driver->CtxSetCurrent(relay->context->handle);
        CUresult result = cuda->driver->EventQuery(relay->event);
        if (result == CUDA_ERROR_NOT_READY)
            continue;
        if (result == CUDA_SUCCESS)
            *relay->word = relay->ticket;
        TAILQ_REMOVE(&cuda->relays, relay, node);
        TAILQ_INSERT_HEAD(&relay->context->spare_relays, relay, node);
        busy = true;
    }
    return busy;
}

/* Returns COLLD_PENDING while the copy is under way. */
static colld_status advance(struct cuda_client *cuda, struct cuda_call *call)
{
    struct context *context = call->context;
    struct text why;
    if (call->slot->copied == call->ticket)
        return COLLD_OK;
    if (pthread_mutex_trylock(&cuda->copying))
        return COLLD_PENDING;
    pthread_mutex_lock(&cuda->lock);
    bool claimed = call->copy_due;
    call->copy_due = false;
    pthread_mutex_unlock(&cuda->lock);
    cuda->driver->CtxSetCurrent(context->handle);
    bool failed = claimed && !copy_out(cuda, call, call->request, context, context->stream, &why);
    pthread_mutex_unlock(&cuda->copying);
    CUresult health = cuda->driver->StreamQuery(context->stream);
    return failed || (health && health != CUDA_ERROR_NOT_READY) ? COLLD_ERR_DEVICE : COLLD_PENDING;
}

static void end(colld_request *request, colld_status status)
{
    colld_group *group = group_hold(request->group);
    if (status)
        colld_abort(group, copy_failure);
    request_end(request, status, copy_failure);
    bell_ring(group->client->bell);
    group_release(group);
}

/* Under the lock, which it lets go of at times. Only this thread takes calls off the list. */
static bool poll_lingering(struct cuda_client *cuda)
{
    bool busy = false;
    for (struct cuda_call *call = TAILQ_FIRST(&cuda->lingering), *next; call; call = next) {
        pthread_mutex_unlock(&cuda->lock);
        colld_status status = advance(cuda, call);
        pthread_mutex_lock(&cuda->lock);
        next = TAILQ_NEXT(call, node);
        if (status == COLLD_PENDING)
            continue;
        colld_request *request = call->request;
        TAILQ_REMOVE(&cuda->lingering, call, node);
        detach(cuda, call);
        pthread_mutex_unlock(&cuda->lock);
        end(request, status);
        pthread_mutex_lock(&cuda->lock);
        busy = true;
    }
    return busy;
}

static void nap(struct cuda_client *cuda, uint64_t nanoseconds)
{
    uint64_t until = clock_monotonic() + nanoseconds;
    struct timespec time = {(time_t)(until / 1000000000), (long)(until % 1000000000)};
    pthread_cond_clockwait(&cuda->watch, &cuda->lock, CLOCK_MONOTONIC, &time);
}

static void pause_polling(struct cuda_client *cuda, uint64_t waited)
{
    if (waited >= SPIN_NS) {
        nap(cuda, polling_nap(waited));
        return;
    }
    pthread_mutex_unlock(&cuda->lock);
    sched_yield();
    pthread_mutex_lock(&cuda->lock);
}

static void await_work(struct cuda_client *cuda)
{
    if (SLIST_EMPTY(&cuda->slabs))
        pthread_cond_wait(&cuda->watch, &cuda->lock);
    else
        nap(cuda, STAGING_IDLE_NS / 8);
}

static void *run_watcher(void *argument)
{
    struct cuda_client *cuda = argument;
    /* Or its queries would break a graph capture on any other thread. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda->driver->ThreadExchangeStreamCaptureMode(&mode);
    polling_sharpen_naps();
    uint64_t busy_at = clock_now();
    pthread_mutex_lock(&cuda->lock);
    while (!cuda->stopping) {
        bool busy = TAILQ_EMPTY(&cuda->relays) && TAILQ_EMPTY(&cuda->lingering);
        if (busy)
            await_work(cuda);
        busy |= poll_relays(cuda);
        busy |= poll_lingering(cuda);
        if (busy)
            busy_at = clock_now();
        else
            pause_polling(cuda, clock_now() - busy_at);
        staging_trim(cuda);
    }
    pthread_mutex_unlock(&cuda->lock);
    return NULL;
}

colld_status watcher_start(struct cuda_client *cuda, struct text *why)
{
    if (cuda->has_watcher)
        return COLLD_OK;
    int error = process_start_thread(&cuda->watcher, "colld-cuda", run_watcher, cuda);
    cuda->has_watcher = !error;
    if (error)
        text_set(why, "cannot start a thread: %s", strerror(error));
    return error ? COLLD_ERR_LIMIT : COLLD_OK;
}

void watcher_stop(struct cuda_client *cuda)
{
    pthread_mutex_lock(&cuda->lock);
    cuda->stopping = true;
    pthread_cond_signal(&cuda->watch);
    pthread_mutex_unlock(&cuda->lock);
    if (cuda->has_watcher)
        pthread_join(cuda->watcher, NULL);
}
