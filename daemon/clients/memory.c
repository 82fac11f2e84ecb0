#include "daemon/clients/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/base/list.h"
#include "daemon/base/util.h"
#include "proto/support/mapping.h"

void *shared_map(const char *name, uint64_t bytes, int *fd)
{
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return NULL;
    /* If the client could shrink it, the daemon would die of SIGBUS. */
    if (ftruncate(*fd, (off_t)bytes) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        void *base = mapping_open(*fd, bytes);
        if (base != MAP_FAILED)
            return base;
    }
    int error = errno;
    close(*fd);
    *fd = -1;
    errno = error;
    return NULL;
}

struct client_memory *client_memory_new(_Atomic uint64_t *total, int *bell_fd)
{
    struct bell *bell = shared_map("colld-bell", sizeof(*bell), bell_fd);
    if (!bell)
        return NULL;
    struct client_memory *memory = xcalloc(1, sizeof(*memory));
    memory->references = 1;
    memory->bell = bell;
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
    munmap(memory->bell, sizeof(*memory->bell));
    free(memory);
}

/* Ids count up, which spreads them over the buckets as well as any hash would. */
static struct region *find_locked(struct client_memory *memory, uint32_t id)
{
    struct map_node *node = map_find(&memory->regions, id);
    return node ? container_of(node, struct region, by_id) : NULL;
}

static void drop_host_region(struct region *region)
{
    munmap(region->base, region->bytes);
    *region->total -= region->bytes;
    quota_return(&region->charge);
    free(region);
}

uint32_t region_add(struct client_memory *memory, uint64_t bytes, struct charge charge, int *fd)
{
    char *base = shared_map("colld-memory", bytes, fd);
    if (!base) {
        quota_return(&charge);
        return 0;
    }
    struct region *region = xmalloc(sizeof(*region));
    *region = (struct region){.references = 1,
                              .base = base,
                              .bytes = bytes,
                              .total = memory->total,
                              .charge = charge,
                              .drop = drop_host_region};
    *region->total += bytes;
    return region_insert(memory, region);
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
