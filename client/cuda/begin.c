/* From a COLLD_CUDA call's pointers to memory that the daemon has mapped. */
#include "client/cuda/scale_args.h"
#include "client/cuda/state.h"

struct buffer {
    const char *name;
    const char *data;
    size_t bytes;
    int device;            /* -1 if it is empty, or managed or pinned and so at home anywhere */
    struct region *region; /* NULL if it has to be staged */
    uint64_t offset;
};

static colld_status locate_allocated(const struct cuda_client *cuda, struct buffer *buffer,
                                     struct text *why)
{
    struct region *region = buffer->region;
    buffer->device = region->device;
    buffer->offset = (uint64_t)(buffer->data - region->base);
    if (region->device == COLLD_HOST) {
        text_set(why, "%s (%p) is host memory, and not CUDA memory", buffer->name, buffer->data);
        return COLLD_ERR_INVALID;
    }
    if (buffer->bytes > region->bytes - buffer->offset) {
        text_set(why, "%s runs past the end of its memory from colld_alloc", buffer->name);
        return COLLD_ERR_INVALID;
    }
    if (region->client != cuda->client) {
        region_release(region);
        buffer->region = NULL;
    }
    return COLLD_OK;
}

static colld_status locate(struct cuda_client *cuda, struct buffer *buffer, struct text *why)
{
    if (!buffer->bytes)
        return COLLD_OK;
    buffer->region = region_find(buffer->data);
    if (buffer->region)
        return locate_allocated(cuda, buffer, why);
    struct allocation allocation;
    colld_status status =
        allocation_of(cuda->driver, buffer->name, buffer->data, buffer->bytes, &allocation, why);
    if (status)
        return status;
    buffer->device = allocation.managed || allocation.pinned ? -1 : allocation.device;
    buffer->offset = device_address(buffer->data) - allocation.start;
    buffer->region = registration_find(cuda, buffer->data, buffer->bytes, &allocation);
    return COLLD_OK;
}

static bool is_staged(const struct buffer *buffer)
{
    return buffer->bytes && !buffer->region;
}

/* Kernels need aligned elements, and a call in place needs both buffers in one piece of memory. An
 * input is scaled on its way into a block. */
static void settle_staging(struct buffer buffers[2], const struct cuda_arguments *arguments,
                           unsigned element_bytes)
{
    if (arguments->options->scale) {
        region_release(buffers[0].region);
        buffers[0].region = NULL;
    }
    bool apart = arguments->in_place && buffers[0].bytes && buffers[1].bytes &&
                 buffers[0].region != buffers[1].region;
    for (size_t i = 0; i < 2; i++) {
        if (buffers[i].region && (apart || buffers[i].offset % element_bytes)) {
            region_release(buffers[i].region);
            buffers[i].region = NULL;
        }
    }
}

/* Gives the staged buffers blocks, and points them there. */
static colld_status stage(struct cuda_client *cuda, struct cuda_call *call,
                          const struct cuda_arguments *arguments, struct buffer buffers[2],
                          struct text *why)
{
    const uint64_t shifts[] = {arguments->extents.in_shift, arguments->extents.out_shift};
    bool together = arguments->in_place && is_staged(&buffers[0]) && is_staged(&buffers[1]);
    size_t larger = buffers[0].bytes > buffers[1].bytes ? buffers[0].bytes : buffers[1].bytes;
    for (size_t i = 0; i < 2; i++) {
        if (!is_staged(&buffers[i]))
            continue;
        struct block **block = &call->blocks[together ? 0 : i];
        colld_status status = *block ? COLLD_OK
                                     : block_take(cuda, call, arguments->options->stream,
                                                  together ? larger : buffers[i].bytes, block, why);
        if (!*block)
            return status;
        buffers[i].region = (*block)->region;
        buffers[i].offset = (*block)->offset + (together ? shifts[i] : 0);
        atomic_fetch_add(&buffers[i].region->references, 1);
    }
    return COLLD_OK;
}

static CUdeviceptr stand_in(const struct buffer *buffer)
{
    return device_address(buffer->region->base) + buffer->offset;
}

static bool copy_in(const struct cuda_client *cuda, const struct cuda_call *call,
                    const struct buffer *in, struct scale_args *scale, CUstream stream,
                    struct text *why)
{
    scale->out = stand_in(in);
    if (scale->count)
        return scale_launch(cuda, call->context, stream, scale, why);
    return cuda_succeeded(
        cuda->driver->MemcpyAsync(stand_in(in), device_address(in->data), in->bytes, stream),
        "cuMemcpyAsync", why);
}

/* If enqueuing fails, a copy may still be on its way into the blocks, so they are never reused. */
static colld_status prepare(struct cuda_client *cuda, struct cuda_call *call,
                            const struct cuda_arguments *arguments, struct buffer buffers[2],
                            struct scale_args *scale, struct text *why)
{
    CUstream stream = arguments->options->stream;
    bool in_staged = is_staged(&buffers[0]);
    bool out_staged = is_staged(&buffers[1]);
    colld_status status = stage(cuda, call, arguments, buffers, why);
    pthread_mutex_lock(&cuda->lock);
    if (!status && (in_staged || out_staged || call->relayed))
        status = watcher_start(cuda, why);
    pthread_mutex_unlock(&cuda->lock);
    if (status)
        call->slot->ready = call->ticket;
    else if ((in_staged && !copy_in(cuda, call, &buffers[0], scale, stream, why)) ||
             !slot_signal(cuda, call, call->context, stream, &call->slot->ready, why))
        status = COLLD_ERR_DEVICE;
    if (!status) {
        call->copy_due = out_staged;
        call->result = out_staged ? stand_in(&buffers[1]) : 0;
        return COLLD_OK;
    }
    call->slot->done = call->ticket;
    pthread_mutex_lock(&cuda->lock);
    slot_retire(cuda, call);
    pthread_mutex_unlock(&cuda->lock);
    return status;
}

static colld_status begin_on_stream(struct cuda_client *cuda,
                                    const struct cuda_arguments *arguments,
                                    struct buffer buffers[2], unsigned type,
                                    struct cuda_call **call, struct text *why)
{
    int device = buffers[0].device >= 0 ? buffers[0].device : buffers[1].device;
    if (buffers[1].device >= 0 && buffers[1].device != device) {
        text_set(why, "the input is on CUDA device %d, and the output on device %d", device,
                 buffers[1].device);
        return COLLD_ERR_INVALID;
    }
    struct context *context;
    colld_status status = stream_enter(cuda, arguments->options->stream, device, &context, why);
    if (status)
        return status;
    if (device >= 0 && device != context->device &&
        (is_staged(&buffers[0]) || is_staged(&buffers[1]))) {
        text_set(why, "the buffers are on CUDA device %d, and the stream on device %d", device,
                 context->device);
        status = COLLD_ERR_INVALID;
    }
    struct scale_args scale = {.in = device_address(buffers[0].data), .type = type};
    if (!status && arguments->options->scale && buffers[0].bytes) {
        scale.count = buffers[0].bytes / type_size(type);
        status = scale_prepare(cuda, context, arguments->options, &scale, why);
    }
    if (!status)
        status = slot_take(cuda, context, call, why);
    if (!status)
        status = prepare(cuda, *call, arguments, buffers, &scale, why);
    stream_leave(cuda);
    return status;
}

static void describe(struct queue_entry *entry, const struct buffer buffers[2],
                     const struct cuda_call *call)
{
    entry->in_region = buffers[0].region ? buffers[0].region->id : REGION_STAGED;
    entry->in_offset = buffers[0].offset;
    entry->out_region = buffers[1].region ? buffers[1].region->id : REGION_STAGED;
    entry->out_offset = buffers[1].offset;
    entry->slot_region = call->page->region->id;
    entry->slot_index = (uint32_t)(call - call->page->calls);
    entry->ticket = call->ticket;
}

colld_status cuda_call_begin(colld_request *request, const struct cuda_arguments *arguments,
                             struct queue_entry *entry, struct text *why)
{
    struct buffer buffers[] = {{"the input", request->in, arguments->extents.in_bytes, -1},
                               {"the output", request->out, arguments->extents.out_bytes, -1}};
    struct cuda_client *cuda;
    struct cuda_call *call = NULL;
    request->holds = arguments->options->flags & COLLD_HOLD;
    if (request->holds && request->group->client->protocol < 2) {
        text_set(why, "the daemon is too old to hold a stream after a failure; upgrade it");
        return COLLD_ERR_UNSUPPORTED;
    }
    colld_status status = cuda_client_of(request->group->client, &cuda, why);
    for (size_t i = 0; i < 2 && !status; i++)
        status = locate(cuda, &buffers[i], why);
    if (!status) {
        settle_staging(buffers, arguments, type_size(entry->shape.type));
        status = begin_on_stream(cuda, arguments, buffers, entry->shape.type, &call, why);
    }
    request->places[0].region = buffers[0].region;
    request->places[1].region = buffers[1].region;
    if (status)
        return status;
    describe(entry, buffers, call);
    call->request = request;
    call->holder = request->holds ? request->group : NULL;
    atomic_store_explicit(&call->slot->held, request->holds, memory_order_relaxed);
    request->cuda = call;
    request->on_gpu = true;
    parked_calls_add(1);
    return COLLD_OK;
}
