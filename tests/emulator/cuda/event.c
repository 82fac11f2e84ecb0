/* Events. Each record makes a new mark, and a wait binds to the mark that is the event's then. */
#include <stdlib.h>

#include "proto/support/clock.h"
#include "tests/emulator/cuda/queue.h"

struct mark {
    int references;
    bool reached;
    uint64_t time;
};

struct CUevent_st {
    CUcontext context;
    bool timed;
    struct mark *mark; /* NULL until recorded, which counts as reached */
};

struct mark_work {
    struct work work;
    struct mark *mark;
};

static void mark_release(struct mark *mark)
{
    if (mark && --mark->references == 0)
        free(mark);
}

static void drop_mark(struct work *work)
{
    mark_release(((struct mark_work *)work)->mark);
}

static enum progress reach_mark(struct work *work)
{
    struct mark *mark = ((struct mark_work *)work)->mark;
    mark->reached = true;
    mark->time = clock_now();
    return WORK_DONE;
}

static enum progress await_mark(struct work *work)
{
    return ((struct mark_work *)work)->mark->reached ? WORK_DONE : WORK_PARKED;
}

static void enqueue(CUstream stream, struct mark *mark, enum progress (*run)(struct work *))
{
    struct mark_work *work = zeroed(sizeof(*work));
    *work = (struct mark_work){{.run = run, .drop = drop_mark}, mark};
    mark->references++;
    queue_add(stream, &work->work);
}

static CUevent checked(CUevent event)
{
    context_check(((CUevent)object_check(EMULATOR_EVENT, event))->context);
    return event;
}

static CUresult create(CUevent *event, unsigned flags)
{
    if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_VALUE;
    *event = object_new(EMULATOR_EVENT, sizeof(**event));
    (*event)->context = context_current();
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

static CUresult destroy(CUevent event)
{
    object_retire(EMULATOR_EVENT, event);
    mark_release(event->mark);
    free(event);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture)
        return CUDA_SUCCESS;
    mark_release(event->mark);
    event->mark = zeroed(sizeof(*event->mark));
    event->mark->references = 1;
    enqueue(stream, event->mark, reach_mark);
    return CUDA_SUCCESS;
}

static CUresult wait_in_stream(CUstream stream, CUevent event, unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (event->mark)
        enqueue(stream, event->mark, await_mark);
    return CUDA_SUCCESS;
}

static CUresult query(CUevent event)
{
    return !event->mark || event->mark->reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult synchronize(CUevent event)
{
    struct mark *mark = event->mark;
    if (!mark)
        return CUDA_SUCCESS;
    mark->references++;
    CUresult result = queue_await(&mark->reached);
    mark_release(mark);
    return result;
}

static CUresult measure(float *milliseconds, CUevent start, CUevent end)
{
    if (!start->timed || !end->timed || !start->mark || !end->mark)
        return CUDA_ERROR_INVALID_HANDLE;
    if (query(start) || query(end))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(int64_t)(end->mark->time - start->mark->time) / 1e6F;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    return CALL(NEEDS_CONTEXT, create(event, flags));
}

CUresult cuEventDestroy(CUevent event)
{
    return CALL(NEEDS_HEALTH, destroy(checked(event)));
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return CALL(NEEDS_CONTEXT, stream_for_work(&stream) ?: record(checked(event), stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return CALL(NEEDS_CONTEXT,
                stream_for_work(&stream) ?: wait_in_stream(stream, checked(event), flags));
}

CUresult cuEventQuery(CUevent event)
{
    return CALL(NEEDS_HEALTH, query(checked(event)));
}

CUresult cuEventSynchronize(CUevent event)
{
    return CALL(NEEDS_HEALTH, synchronize(checked(event)));
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return CALL(NEEDS_HEALTH, measure(milliseconds, checked(start), checked(end)));
}
