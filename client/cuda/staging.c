/* Pooled daemon memory, for buffers that the daemon cannot map. Sizes are rounded up to a few
 * classes, each with a shelf of free blocks. Small blocks are cut from a shared slab. */
#include <stdlib.h>

#include "client/cuda/state.h"

#define BLOCK_MIN_BYTES ((size_t)4 << 10)
#define SLAB_MIN_BYTES ((size_t)2 << 20)

struct shelf {
    SLIST_ENTRY(shelf) node;
    int device;
    size_t bytes;
    SLIST_HEAD(, block) blocks;
};

struct slab {
    SLIST_ENTRY(slab) node;
    struct region *region;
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
        SLIST_INSERT_HEAD(&cuda->shelves, shelf, node);
    }
    return shelf;
}

void block_give(struct block *block)
{
    SLIST_INSERT_HEAD(&block->shelf->blocks, block, node);
}

/* Keeps the first block for the caller. */
static colld_status add_slab(struct cuda_client *cuda, struct shelf *shelf, struct block **first,
                             struct text *why)
{
    size_t count = shelf->bytes < SLAB_MIN_BYTES ? SLAB_MIN_BYTES / shelf->bytes : 1;
    struct slab *slab = malloc(sizeof(*slab) + count * sizeof(struct block));
    if (!slab)
        return out_of_memory(why);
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
            (struct block){.shelf = shelf, .region = slab->region, .offset = i * shelf->bytes};
        if (i)
            block_give(&slab->blocks[i]);
    }
    pthread_mutex_unlock(&cuda->lock);
    *first = slab->blocks;
    return COLLD_OK;
}

colld_status block_take(struct cuda_client *cuda, int device, size_t bytes, struct block **block,
                        struct text *why)
{
    pthread_mutex_lock(&cuda->lock);
    struct shelf *shelf = shelf_for(cuda, device, class_of(bytes));
    *block = shelf ? SLIST_FIRST(&shelf->blocks) : NULL;
    if (*block)
        SLIST_REMOVE_HEAD(&shelf->blocks, node);
    pthread_mutex_unlock(&cuda->lock);
    if (!shelf)
        return out_of_memory(why);
    return *block ? COLLD_OK : add_slab(cuda, shelf, block, why);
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
