/* The pool of ready events. They are words in host memory, and not CUDA events, because a stream
 * can wait on a word for work that the daemon has yet to enqueue, and any process can release it.
 *
 * Tickets only grow and waits compare cyclically, so a wait that is still enqueued passes even
 * after its slot has gone to a later call. */
#include <stdlib.h>

#include "client/cuda/state.h"

static colld_status add_page(struct cuda_client *cuda, const struct context *context,
                             struct text *why)
{
    const size_t bytes = PAGE_SLOTS * sizeof(struct gpu_slot);
    struct page *page = calloc(1, sizeof(*page));
    if (!page)
        return out_of_memory(why);
    colld_status status = region_new(cuda->client, COLLD_HOST, bytes, &page->region, why);
    if (status) {
        free(page);
        return status;
    }
    if (!cuda->driver->MemHostRegister(page->region->base, bytes,
                                       CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP))
        page->pinned_in = context->handle;
    pthread_mutex_lock(&cuda->lock);
    SLIST_INSERT_HEAD(&cuda->pages, page, node);
    for (size_t i = 1; i < PAGE_SLOTS; i++) { /* the first is for probe() */
        page->calls[i].page = page;
        page->calls[i].slot = (struct gpu_slot *)page->region->base + i;
        TAILQ_INSERT_TAIL(&cuda->spare, &page->calls[i], node);
    }
    pthread_mutex_unlock(&cuda->lock);
    return COLLD_OK;
}

void slots_collect(struct cuda_client *cuda)
{
    for (struct cuda_call *call = TAILQ_FIRST(&cuda->retired), *next; call; call = next) {
        next = TAILQ_NEXT(call, node);
        if (call->slot->ready != call->ticket || call->slot->copied != call->ticket)
            continue;
        for (size_t i = 0; i < 2; i++) {
            if (call->blocks[i])
                block_give(call->blocks[i], call);
            call->blocks[i] = NULL;
        }
        if (call->slot->done == call->ticket && !call->holder) {
            TAILQ_REMOVE(&cuda->retired, call, node);
            TAILQ_INSERT_HEAD(&cuda->spare, call, node);
        }
    }
}

static struct cuda_call *take_spare(struct cuda_client *cuda)
{
    pthread_mutex_lock(&cuda->lock);
    slots_collect(cuda);
    struct cuda_call *call = TAILQ_FIRST(&cuda->spare);
    if (call)
        TAILQ_REMOVE(&cuda->spare, call, node);
    pthread_mutex_unlock(&cuda->lock);
    return call;
}

static bool address_of(const struct cuda_client *cuda, void *word, CUdeviceptr *address,
                       struct text *why)
{
    return cuda_succeeded(cuda->driver->MemHostGetDevicePointer(address, word, 0),
                          "cuMemHostGetDevicePointer", why);
}

/* With real calls, since the attribute that should tell reads zero. The word stays zero. */
static void probe(const struct cuda_client *cuda, struct context *context, struct gpu_slot *slot)
{
    const struct cuda_driver *driver = cuda->driver;
    CUdeviceptr word;
    struct text why;
    bool able = address_of(cuda, &slot->ready, &word, &why) &&
                !driver->StreamWriteValue32(context->stream, word, 0, 0) &&
                !driver->StreamWaitValue32(context->stream, word, 0, CU_STREAM_WAIT_VALUE_GEQ);
    context->ability = able ? STORES_AND_WAITS : NEEDS_RELAYS;
}

colld_status slot_take(struct cuda_client *cuda, struct context *context, struct cuda_call **taken,
                       struct text *why)
{
    struct cuda_call *call = take_spare(cuda);
    if (!call) {
        colld_status status = COLLD_OK;
        pthread_mutex_lock(&cuda->growing);
        while (!status && !(call = take_spare(cuda)))
            status = add_page(cuda, context, why);
        pthread_mutex_unlock(&cuda->growing);
        if (!call)
            return status;
    }
    if (call->page->pinned_in && context->ability == UNPROBED)
        probe(cuda, context, (struct gpu_slot *)call->page->region->base);
    *call =
        (struct cuda_call){.page = call->page,
                           .slot = call->slot,
                           .ticket = call->ticket + 1,
                           .context = context,
                           .relayed = !call->page->pinned_in || context->ability == NEEDS_RELAYS};
    *taken = call;
    return COLLD_OK;
}

void slot_retire(struct cuda_client *cuda, struct cuda_call *call)
{
    if (call->copy_due || !call->result)
        call->slot->copied = call->ticket;
    call->copy_due = false;
    TAILQ_INSERT_TAIL(&cuda->retired, call, node);
}

static struct relay *relay_take(struct cuda_client *cuda, struct context *context, struct text *why)
{
    pthread_mutex_lock(&cuda->lock);
    struct relay *relay = TAILQ_FIRST(&context->spare_relays);
    if (relay)
        TAILQ_REMOVE(&context->spare_relays, relay, node);
    pthread_mutex_unlock(&cuda->lock);
    if (relay)
        return relay;
    relay = calloc(1, sizeof(*relay));
    if (!relay) {
        out_of_memory(why);
        return NULL;
    }
    relay->context = context;
    if (cuda_succeeded(cuda->driver->EventCreate(&relay->event, CU_EVENT_DISABLE_TIMING),
                       "cuEventCreate", why))
        return relay;
    free(relay);
    return NULL;
}

bool slot_signal(struct cuda_client *cuda, const struct cuda_call *call, struct context *context,
                 CUstream stream, _Atomic uint32_t *word, struct text *why)
{
    const struct cuda_driver *driver = cuda->driver;
    CUdeviceptr address;
    if (!call->relayed)
        return address_of(cuda, (void *)word, &address, why) &&
               cuda_succeeded(driver->StreamWriteValue32(stream, address, call->ticket, 0),
                              "cuStreamWriteValue32", why);
    struct relay *relay = relay_take(cuda, context, why);
    if (!relay)
        return false;
    relay->word = word;
    relay->ticket = call->ticket;
    bool recorded = cuda_succeeded(driver->EventRecord(relay->event, stream), "cuEventRecord", why);
    pthread_mutex_lock(&cuda->lock);
    TAILQ_INSERT_TAIL(recorded ? &cuda->relays : &context->spare_relays, relay, node);
    pthread_cond_signal(&cuda->watch);
    pthread_mutex_unlock(&cuda->lock);
    return recorded;
}

bool slot_wait(const struct cuda_client *cuda, CUstream stream, _Atomic uint32_t *word,
               uint32_t ticket, struct text *why)
{
    CUdeviceptr address;
    return address_of(cuda, (void *)word, &address, why) &&
           cuda_succeeded(
               cuda->driver->StreamWaitValue32(stream, address, ticket, CU_STREAM_WAIT_VALUE_GEQ),
               "cuStreamWaitValue32", why);
}

void slots_free(struct cuda_client *cuda)
{
    pthread_mutex_lock(&cuda->lock);
    TAILQ_INIT(&cuda->retired); /* another thread may yet be leaving a group */
    pthread_mutex_unlock(&cuda->lock);
    for (struct page *page; (page = SLIST_FIRST(&cuda->pages)); free(page)) {
        SLIST_REMOVE_HEAD(&cuda->pages, node);
        if (page->pinned_in && !cuda->driver->CtxPushCurrent(page->pinned_in)) {
            cuda->driver->MemHostUnregister(page->region->base);
            stream_leave(cuda);
        }
        region_release(page->region);
    }
}
