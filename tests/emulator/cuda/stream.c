/* Streams and their capture. A stream stays in its context's list for good, as work may outlive it.
 */
#include <stdlib.h>

#include "tests/emulator/cuda/queue.h"

#define CAPTURES_MAX 64

static CUstream captures[CAPTURES_MAX];
static int capture_count;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUstream attach(CUstream stream, CUcontext context)
{
    struct emulator_process *self = driver.self;
    static unsigned long long last_id;
    stream->id = ++last_id;
    stream->context = context;
    stream->next = context->streams;
    context->streams = stream;
    self->stream_count += self->stream_count < EMULATOR_STREAMS_MAX;
    stream->counts = &self->streams[self->stream_count - 1];
    stream->counts->gpu = context->gpu;
    return stream;
}

static CUstream default_stream(CUcontext context, bool per_thread)
{
    for (CUstream stream = context->streams; stream; stream = stream->next)
        if (per_thread ? stream->per_thread && pthread_equal(stream->owner, pthread_self())
                       : stream->legacy)
            return stream;
    CUstream stream = attach(zeroed(sizeof(struct CUstream_st)), context);
    stream->legacy = !per_thread;
    stream->per_thread = stream->blocking = per_thread;
    stream->owner = pthread_self();
    return stream;
}

static CUresult resolve(CUstream *stream)
{
    if (*stream && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        context_check(((CUstream)object_check(EMULATOR_STREAM, *stream))->context);
        return CUDA_SUCCESS;
    }
    CUcontext context = context_current();
    if (!context || context->dead)
        return CUDA_ERROR_INVALID_CONTEXT;
    *stream = default_stream(context, *stream == CU_STREAM_PER_THREAD);
    return CUDA_SUCCESS;
}

/* The capture that a use of the legacy stream would have to wait for. */
static CUstream implied_capture(CUstream stream)
{
    for (int i = 0; stream->legacy && i < capture_count; i++)
        if (captures[i]->blocking && captures[i]->context == stream->context)
            return captures[i];
    return NULL;
}

CUresult stream_for_work(CUstream *stream)
{
    CUresult result = resolve(stream);
    if (result)
        return result;
    if ((*stream)->context != context_current())
        return CUDA_ERROR_INVALID_HANDLE;
    CUstream implied = implied_capture(*stream);
    if (implied) {
        implied->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    return (*stream)->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED
               ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
               : CUDA_SUCCESS;
}

CUresult capture_check_unsafe_call(void)
{
    for (int i = 0; i < capture_count && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED; i++) {
        CUstream stream = captures[i];
        if (pthread_equal(stream->capturer, pthread_self())
                ? stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
                : stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                      thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) {
            stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult create(CUstream *stream, unsigned flags)
{
    if (flags & ~CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    *stream = attach(object_new(EMULATOR_STREAM, sizeof(**stream)), context_current());
    (*stream)->blocking = !flags;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUstream stream)
{
    object_retire(EMULATOR_STREAM, stream);
    context_check(stream->context);
    return CUDA_SUCCESS;
}

static CUresult observe(CUstream stream, bool wait)
{
    CUresult result = resolve(&stream);
    if (result)
        return result;
    if (stream->capture) {
        stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    if (wait)
        return queue_finish(stream);
    return queue_holds(stream) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult begin_capture(CUstream stream, CUstreamCaptureMode mode)
{
    if (stream->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture || capture_count == CAPTURES_MAX)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    captures[capture_count++] = stream;
    return CUDA_SUCCESS;
}

static CUresult end_capture(CUstream stream, CUgraph *graph)
{
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    for (int i = 0; i < capture_count; i++)
        if (captures[i] == stream)
            captures[i] = captures[--capture_count];
    bool valid = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = valid ? object_new(EMULATOR_GRAPH, 1) : NULL;
    return valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

static CUresult get_capture(CUstream stream, CUstreamCaptureStatus *status)
{
    if (implied_capture(stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return CALL(NEEDS_CONTEXT, create(stream, flags));
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    (void)priority;
    return CALL(NEEDS_CONTEXT, create(stream, flags));
}

CUresult cuStreamDestroy(CUstream stream)
{
    return CALL(NEEDS_HEALTH, destroy(stream));
}

CUresult cuStreamQuery(CUstream stream)
{
    return CALL(NEEDS_HEALTH, observe(stream, false));
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return CALL(NEEDS_HEALTH, observe(stream, true));
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    return CALL(NEEDS_HEALTH, resolve(&stream) ?: (*context = stream->context, CUDA_SUCCESS));
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    return CALL(NEEDS_HEALTH, resolve(&stream) ?: (*id = stream->id, CUDA_SUCCESS));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    return CALL(NEEDS_CONTEXT, resolve(&stream) ?: begin_capture(stream, mode));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return CALL(NEEDS_CONTEXT, resolve(&stream) ?: end_capture(stream, graph));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return CALL(NEEDS_HEALTH, resolve(&stream) ?: get_capture(stream, status));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return CALL(NEEDS_HEALTH, (object_retire(EMULATOR_GRAPH, graph), free(graph), CUDA_SUCCESS));
}
