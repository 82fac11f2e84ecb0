/* Copies. They read their source when they run, in pieces, so that others can see one half done. */
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/cuda/memory.h"

#define PIECE_BYTES (UINT64_C(256) << 10)

/* Which ends the caller has said are on a device, and whether the call may wait. */
enum { TO_DEVICE = 1, FROM_DEVICE = 2, BY_PEER = 4, SYNCHRONOUS = 8 };

struct copy {
    struct work work;
    struct span spans[2]; /* to, from */
    unsigned access;
    uint64_t done;
    void *staged;
};

typedef uint8_t vector __attribute__((vector_size(16)));

static void transfer(char *to, const char *from, uint64_t bytes, uint8_t mask)
{
    uint64_t at = 0;
    if (!mask) {
        memcpy(to, from, bytes);
        return;
    }
    for (vector value; at + sizeof(value) <= bytes; at += sizeof(value)) {
        memcpy(&value, from + at, sizeof(value));
        value ^= mask;
        memcpy(to + at, &value, sizeof(value));
    }
    for (; at < bytes; at++)
        to[at] = (char)(from[at] ^ mask);
}

static CUresult view_ends(const struct copy *copy, CUcontext context, struct view ends[2])
{
    return memory_view(&ends[0], context, copy->spans[0], copy->access | ACCESS_WRITE)
               ?: memory_view(&ends[1], context, copy->spans[1], copy->access);
}

/* From the end to the start, which is as allowed as any other order. */
static enum progress run_copy(struct work *work)
{
    struct copy *copy = (struct copy *)work;
    struct view ends[2];
    if (view_ends(copy, work->stream->context, ends) || ends[0].lost || ends[1].lost)
        return WORK_DONE;
    uint64_t left = copy->spans[0].bytes - copy->done;
    uint64_t piece = left < PIECE_BYTES ? left : PIECE_BYTES;
    if (ends[0].bytes != ends[1].bytes)
        transfer(ends[0].bytes + left - piece, ends[1].bytes + left - piece, piece,
                 ends[0].mask ^ ends[1].mask);
    copy->done += piece;
    return piece < left ? WORK_MORE : WORK_DONE;
}

static void drop_copy(struct work *work)
{
    free(((struct copy *)work)->staged);
}

static void count_copy(struct emulator_stream *counts, const struct view ends[2], uint64_t bytes)
{
    int to = ends[0].gpu, from = ends[1].gpu;
    counts->copies += to >= 0 && from >= 0;
    counts->peer_copies += to >= 0 && from >= 0 && to != from;
    counts->uploads += to >= 0 && from < 0;
    counts->downloads += to < 0 && from >= 0;
    counts->bytes += bytes;
}

/* With pageable memory even an asynchronous call waits for its stream. From such memory it returns
 * once the source has been read, which is before the data has arrived. */
static CUresult start_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream,
                           unsigned how)
{
    struct copy plan = {.work = {.run = run_copy, .drop = drop_copy, .span_count = 2},
                        .spans = {{to, bytes}, {from, bytes}},
                        .access = ACCESS_COPY | (how & BY_PEER ? ACCESS_ANY_PEER : 0)};
    struct view ends[2];
    CUresult result = stream_for_work(&stream);
    if (result || !bytes || (result = view_ends(&plan, stream->context, ends)))
        return result;
    if ((how & TO_DEVICE && ends[0].pageable) || (how & FROM_DEVICE && ends[1].pageable))
        return CUDA_ERROR_INVALID_VALUE;
    if (to != from && to < from + bytes && from < to + bytes)
        undefined("the source and the destination overlap");
    count_copy(stream->counts, ends, bytes);
    if (ends[1].pageable) {
        if ((result = queue_finish(stream)))
            return result;
        plan.staged = memcpy(zeroed(bytes), ends[1].bytes, bytes);
        plan.spans[1].address = (uintptr_t)plan.staged;
    }
    struct copy *copy = memcpy(zeroed(sizeof(plan)), &plan, sizeof(plan));
    copy->work.spans = copy->spans;
    queue_add(stream, &copy->work);
    bool pinned_end = ends[0].gpu < 0 || (ends[1].gpu < 0 && !ends[1].pageable);
    bool managed_target = ends[0].gpu >= 0 && !ends[0].mask;
    bool wait = ends[0].pageable || (how & SYNCHRONOUS && (pinned_end || managed_target));
    return wait ? queue_finish(stream) : CUDA_SUCCESS;
}

#define COPY(to, from, bytes, stream, how)                                                         \
    CALL(NEEDS_CONTEXT, start_copy((uintptr_t)(to), (uintptr_t)(from), bytes, stream, how))

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return COPY(to, from, bytes, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    return COPY(to, from, bytes, NULL, SYNCHRONOUS | TO_DEVICE);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    return COPY(to, from, bytes, NULL, SYNCHRONOUS | FROM_DEVICE);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return COPY(to, from, bytes, NULL, SYNCHRONOUS | TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return COPY(to, from, bytes, stream, 0);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    return COPY(to, from, bytes, stream, TO_DEVICE);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return COPY(to, from, bytes, stream, FROM_DEVICE);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return COPY(to, from, bytes, stream, TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream)
{
    return CALL(NEEDS_CONTEXT,
                (context_check(to_context), context_check(from_context),
                 start_copy(to, from, bytes, stream, TO_DEVICE | FROM_DEVICE | BY_PEER)));
}
