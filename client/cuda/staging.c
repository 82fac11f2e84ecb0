/* Pooled daemon memory, for buffers that the daemon cannot map. Sizes are rounded up to a few
 * classes, each with a shelf of blocks. Small blocks are cut from a shared slab.
 *
 * A host runs far ahead of its GPU, so a block cannot wait for the GPU to pass its call before it
 * is used again. Once a stream waits for that call, the block is lent to the stream's next calls.
 * To use it any earlier, they would have to wait for it, and a send that waits for a receive in the
 * same batch would never start.
 *
 * A call may fail before its own stream has reached it. Another stream that waits for the call then
 * overtakes the copies that are still to come, so it cannot have the block before `ready`. */
#include <stdlib.h>

#include "client/cuda/state.h"
#include "proto/support/clock.h"

#define BLOCK_MIN_BYTES ((size_t)4 << 10)
#define SLAB_MIN_BYTES ((size_t)2 << 20)

TAILQ_HEAD(blocks, block);

struct shelf {
    SLIST_ENTRY(shelf) node;
    int device;
    size_t bytes;
    struct blocks free, lent;
};

struct slab {
    SLIST_ENTRY(slab) node;
    struct shelf *shelf;
    struct region *region;
    size_t count, taken;
    uint64_t idle_since;
    struct block blocks[];
};

/* Powers of two, and for large blocks the quarters between them. */
static size_t class_of(size_t bytes)
{
    size_t power = BLOCK_MIN_BYTES;
    while (power < bytes)
        power *= 2;
    size_t step = power < 8 * SLAB_MIN_BYTES ? power : power / 8;
    return (bytes + step - 1) / step * step;
}

static struct shelf *shelf_for(struct cuda_client *cuda, int device, size_t bytes)
{
    struct shelf *shelf = SLIST_FIRST(&cuda->shelves);
    while (shelf && (shelf->device != device || shelf->bytes != bytes))
        shelf = SLIST_NEXT(shelf, node);
    if (!shelf && (shelf = malloc(sizeof(*shelf)))) {
        *shelf = (struct shelf){.device = device, .bytes = bytes};
        TAILQ_INIT(&shelf->free);
        TAILQ_INIT(&shelf->lent);
        SLIST_INSERT_HEAD(&cuda->shelves, shelf, node);
    }
    return shelf;
}

/* The last to be listed is the first to be taken, so that the others grow idle. */
static void relist(struct block *block, struct blocks *list)
{
    if (block->listed_in)
        TAILQ_REMOVE(block->listed_in, block, node);
    if (list)
        TAILQ_INSERT_HEAD(list, block, node);
    block->listed_in = list;
}

static struct block *claim(struct block *block, const struct cuda_call *call)
{
    relist(block, NULL);
    block->slab->taken += !block->calls++;
    block->last_call = call;
    return block;
}

void block_give(struct block *block, const struct cuda_call *call)
{
    if (block->last_call == call)
        block->last_call = NULL;
    if (--block->calls)
        return;
    relist(block, &block->slab->shelf->free);
    if (!--block->slab->taken)
        block->slab->idle_since = clock_now();
}

void blocks_lend(struct cuda_client *cuda, const colld_request *request, CUstream stream)
{
    unsigned long long id;
    if (cuda->driver->StreamGetId(stream, &id))
        return;
    pthread_mutex_lock(&cuda->lock);
    for (size_t i = 0; request->cuda && i < 2; i++) {
        const struct cuda_call *call = request->cuda;
        struct block *block = call->blocks[i];
        if (block && block->last_call == call &&
            (call->stream == id || call->slot->ready == call->ticket)) {
            block->lent_to = id;
            relist(block, &block->slab->shelf->lent);
        }
    }
    pthread_mutex_unlock(&cuda->lock);
}

void staging_trim(struct cuda_client *cuda)
{
    slots_collect(cuda);
    for (;;) {
        struct slab *slab = SLIST_FIRST(&cuda->slabs);
        while (slab && (slab->taken || clock_now() - slab->idle_since < STAGING_IDLE_NS))
            slab = SLIST_NEXT(slab, node);
        if (!slab)
            return;
        SLIST_REMOVE(&cuda->slabs, slab, slab, node);
        for (size_t i = 0; i < slab->count; i++)
            relist(&slab->blocks[i], NULL);
        pthread_mutex_unlock(&cuda->lock);
        region_release(slab->region);
        free(slab);
        pthread_mutex_lock(&cuda->lock);
    }
}

/* Gives the first block to the call. */
static colld_status add_slab(struct cuda_client *cuda, struct shelf *shelf,
                             const struct cuda_call *call, struct block **first, struct text *why)
{
    size_t count = shelf->bytes < SLAB_MIN_BYTES ? SLAB_MIN_BYTES / shelf->bytes : 1;
    struct slab *slab = malloc(sizeof(*slab) + count * sizeof(struct block));
    if (!slab)
        return out_of_memory(why);
    *slab = (struct slab){.shelf = shelf, .count = count};
    struct text cause;
    colld_status status =
        region_new(cuda->client, shelf->device, count * shelf->bytes, &slab->region, &cause);
    if (status) {
        text_set(why, "cannot stage the buffer: %s", cause.chars);
        free(slab);
        return status;
    }
    pthread_mutex_lock(&cuda->lock);
    SLIST_INSERT_HEAD(&cuda->slabs, slab, node);
    for (size_t i = 0; i < count; i++) {
        slab->blocks[i] =
            (struct block){.slab = slab, .region = slab->region, .offset = i * shelf->bytes};
        relist(&slab->blocks[i], &shelf->free);
    }
    *first = claim(slab->blocks, call);
    pthread_cond_signal(&cuda->watch);
    pthread_mutex_unlock(&cuda->lock);
    return COLLD_OK;
}

static struct block *find_block(const struct shelf *shelf, unsigned long long stream)
{
    struct block *block = TAILQ_FIRST(&shelf->lent);
    while (block && block->lent_to != stream)
        block = TAILQ_NEXT(block, node);
    return block ? block : TAILQ_FIRST(&shelf->free);
}

colld_status block_take(struct cuda_client *cuda, struct cuda_call *call, CUstream stream,
                        size_t bytes, struct block **block, struct text *why)
{
    if (!cuda_succeeded(cuda->driver->StreamGetId(stream, &call->stream), "cuStreamGetId", why))
        return COLLD_ERR_DEVICE;
    pthread_mutex_lock(&cuda->lock);
    struct shelf *shelf = shelf_for(cuda, call->context->device, class_of(bytes));
    *block = shelf ? find_block(shelf, call->stream) : NULL;
    if (*block)
        claim(*block, call);
    pthread_mutex_unlock(&cuda->lock);
    if (!shelf)
        return out_of_memory(why);
    return *block ? COLLD_OK : add_slab(cuda, shelf, call, block, why);
}

void staging_free(struct cuda_client *cuda)
{
    for (struct slab *slab; (slab = SLIST_FIRST(&cuda->slabs)); free(slab)) {
        SLIST_REMOVE_HEAD(&cuda->slabs, node);
        region_release(slab->region);
    }
    for (struct shelf *shelf; (shelf = SLIST_FIRST(&cuda->shelves)); free(shelf))
        SLIST_REMOVE_HEAD(&cuda->shelves, node);
}
