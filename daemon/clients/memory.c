#include "daemon/clients/memory.h"

#include <stdlib.h>

#include "daemon/context/shared_memory.h"

/* More than libcolld's page of slots. */
#define PINNED_MAX_BYTES (1U << 20)

/* Returns NULL and the reason, or sets `kept` and a copy of that for the client. */
static void *map_and_lend(struct context *context, const char *name, uint64_t bytes, int *kept,
                          int *lent, struct text *why)
{
    void *base = shared_map(context, name, bytes, kept, why);
    if (!base)
        return NULL;
    *lent = shared_lend(context, *kept, why);
    if (*lent >= 0)
        return base;
    shared_unmap(context, base, bytes, *kept);
    return NULL;
}

struct client_memory *client_memory_new(struct context *context, _Atomic uint64_t *total,
                                        int *bell_fd, struct text *why)
{
    int kept;
    struct bell *bell = map_and_lend(context, "colld-bell", sizeof(*bell), &kept, bell_fd, why);
    return bell ? client_memory_around(context, total, bell, kept) : NULL;
}

struct client_memory *client_memory_around(struct context *context, _Atomic uint64_t *total,
                                           struct bell *bell, int bell_fd)
{
    struct client_memory *memory = xcalloc(1, sizeof(*memory));
    memory->references = 1;
    memory->bell = bell;
    memory->bell_fd = bell_fd;
    memory->context = context;
    memory->total = total;
    memory->last_id = REGION_FIRST_ID - 1;
    pthread_mutex_init(&memory->lock, NULL);
    return memory;
}

struct client_memory *client_memory_hold(struct client_memory *memory)
{
    atomic_fetch_add(&memory->references, 1);
    return memory;
}

static void drop_region(struct map_node *node)
{
    region_release(container_of(node, struct region, by_id));
}

void client_memory_release(struct client_memory *memory)
{
    if (!memory || atomic_fetch_sub(&memory->references, 1) > 1)
        return;
    map_clear(&memory->regions, drop_region);
    map_fini(&memory->regions);
    pthread_mutex_destroy(&memory->lock);
    shared_unmap(memory->context, memory->bell, sizeof(*memory->bell), memory->bell_fd);
    free(memory);
}

/* Ids count up, which spreads them over the buckets as well as any hash would. */
static struct region *find_locked(struct client_memory *memory, uint32_t id)
{
    struct map_node *node = map_find(&memory->regions, id);
    return node ? container_of(node, struct region, by_id) : NULL;
}

static void free_host_region(struct region *region)
{
    shared_unmap(region->context, region->base, region->bytes, region->fd);
    *region->total -= region->bytes;
    quota_return(&region->charge);
    free(region);
}

static void unpin(struct task *task)
{
    struct region *region = container_of(task, struct region, task);
    region->pinned_by->unpin(region->pinned_by, region->pinned_on, region->base);
    free_host_region(region);
}

static void drop_host_region(struct region *region)
{
    if (region->pinned)
        region->pinned_by->defer(region->pinned_by, &region->task, unpin);
    else
        free_host_region(region);
}

static void pin(struct task *task)
{
    struct region *region = container_of(task, struct region, task);
    struct gpus *gpus = region->pinned_by;
    region->pinned = gpus->pin(gpus, region->pinned_on, region->base, region->bytes);
    region_release(region);
}

bool region_pin(struct region *region, struct gpus *gpus, uint8_t place)
{
    if (!region->pinned_by && region->bytes <= PINNED_MAX_BYTES &&
        !atomic_exchange(&region->pinned_by, gpus)) {
        atomic_fetch_add(&region->references, 1);
        region->pinned_on = place;
        gpus->defer(gpus, &region->task, pin);
    }
    return region->pinned;
}

uint32_t region_add(struct client_memory *memory, uint64_t bytes, struct charge charge, int *fd,
                    struct text *why)
{
    int kept;
    char *base = map_and_lend(memory->context, "colld-memory", bytes, &kept, fd, why);
    if (!base) {
        quota_return(&charge);
        return 0;
    }
    return region_insert(memory, region_around(memory, base, bytes, kept, charge));
}

struct region *region_around(struct client_memory *memory, char *base, uint64_t bytes, int fd,
                             struct charge charge)
{
    struct region *region = xmalloc(sizeof(*region));
    *region = (struct region){.references = 1,
                              .base = base,
                              .bytes = bytes,
                              .fd = fd,
                              .context = memory->context,
                              .total = memory->total,
                              .charge = charge,
                              .drop = drop_host_region};
    *region->total += bytes;
    return region;
}

uint32_t region_insert(struct client_memory *memory, struct region *region)
{
    pthread_mutex_lock(&memory->lock);
    do
        memory->last_id++;
    while (memory->last_id < REGION_FIRST_ID || find_locked(memory, memory->last_id));
    map_insert(&memory->regions, &region->by_id, memory->last_id);
    pthread_mutex_unlock(&memory->lock);
    return (uint32_t)region->by_id.hash;
}

bool region_remove(struct client_memory *memory, uint32_t id)
{
    pthread_mutex_lock(&memory->lock);
    struct region *region = find_locked(memory, id);
    if (region)
        map_remove(&memory->regions, &region->by_id);
    pthread_mutex_unlock(&memory->lock);
    region_release(region);
    return region != NULL;
}

struct region *region_find(struct client_memory *memory, uint32_t id)
{
    pthread_mutex_lock(&memory->lock);
    struct region *region = find_locked(memory, id);
    if (region)
        atomic_fetch_add_explicit(&region->references, 1, memory_order_relaxed);
    pthread_mutex_unlock(&memory->lock);
    return region;
}

void region_release(struct region *region)
{
    if (region && atomic_fetch_sub(&region->references, 1) == 1)
        region->drop(region);
}
