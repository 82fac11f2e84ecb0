/* Fills, and a stream's writes of and waits for a word. */
#include <stdatomic.h>
#include <string.h>

#include "tests/emulator/cuda/memory.h"

struct value_work {
    struct work work;
    struct span span;
    uint32_t value;
    unsigned flags; /* or a fill's element size */
};

static bool view_of(struct value_work *work, struct view *view, uint32_t *mask)
{
    if (memory_view(view, work->work.stream->context, work->span, ACCESS_WRITE))
        return false;
    *mask = view->mask * 0x01010101U;
    return true;
}

static enum progress run_fill(struct work *work)
{
    struct value_work *fill = (struct value_work *)work;
    struct view view;
    uint32_t mask;
    if (!view_of(fill, &view, &mask))
        return WORK_DONE;
    uint32_t word = fill->value ^ mask;
    if (fill->flags == 1)
        memset(view.bytes, (uint8_t)word, fill->span.bytes);
    for (uint64_t at = 0; fill->flags == sizeof(word) && at < fill->span.bytes; at += sizeof(word))
        memcpy(view.bytes + at, &word, sizeof(word));
    return WORK_DONE;
}

static enum progress run_write(struct work *work)
{
    struct value_work *write = (struct value_work *)work;
    struct view view;
    uint32_t mask;
    if (view_of(write, &view, &mask))
        atomic_store((_Atomic uint32_t *)view.bytes, write->value ^ mask);
    return WORK_DONE;
}

static bool satisfies(uint32_t word, uint32_t value, unsigned condition)
{
    if (condition == CU_STREAM_WAIT_VALUE_GEQ)
        return (int32_t)(word - value) >= 0;
    if (condition == CU_STREAM_WAIT_VALUE_EQ)
        return word == value;
    return condition == CU_STREAM_WAIT_VALUE_AND ? word & value : ~(word | value);
}

static enum progress run_wait(struct work *work)
{
    struct value_work *wait = (struct value_work *)work;
    struct view view;
    uint32_t mask;
    if (!view_of(wait, &view, &mask))
        return WORK_DONE;
    uint32_t word = atomic_load((_Atomic uint32_t *)view.bytes) ^ mask;
    return satisfies(word, wait->value, wait->flags) ? WORK_DONE : WORK_PARKED;
}

static CUresult enqueue(CUstream stream, struct value_work plan, unsigned alignment)
{
    struct view view;
    CUresult result = stream_for_work(&stream);
    if (result || !plan.span.bytes)
        return result;
    if (plan.span.address % alignment)
        return CUDA_ERROR_INVALID_VALUE;
    if ((result = memory_view(&view, stream->context, plan.span, ACCESS_WRITE)))
        return result;
    struct value_work *work = memcpy(zeroed(sizeof(plan)), &plan, sizeof(plan));
    work->work.spans = &work->span;
    work->work.span_count = 1;
    queue_add(stream, &work->work);
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, uint32_t value, size_t count, unsigned size, CUstream stream)
{
    return enqueue(stream, (struct value_work){{run_fill}, {to, count * size}, value, size}, size);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count)
{
    return CALL(NEEDS_CONTEXT, fill(to, value, count, 1, NULL));
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count)
{
    return CALL(NEEDS_CONTEXT, fill(to, value, count, 4, NULL));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    return CALL(NEEDS_CONTEXT, fill(to, value, count, 1, stream));
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    return CALL(NEEDS_CONTEXT, fill(to, value, count, 4, stream));
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags)
{
    struct value_work plan = {{run_write}, {address, 4}, value, flags};
    return CALL(NEEDS_CONTEXT, flags > CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER
                                   ? CUDA_ERROR_INVALID_VALUE
                                   : enqueue(stream, plan, 4));
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    struct value_work plan = {{run_wait}, {address, 4}, value, flags};
    return CALL(NEEDS_CONTEXT, flags > CU_STREAM_WAIT_VALUE_NOR ? CUDA_ERROR_NOT_SUPPORTED
                                                                : enqueue(stream, plan, 4));
}
