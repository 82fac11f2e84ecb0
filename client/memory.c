#include "client/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "client/error.h"
#include "client/process.h"

/* Sorted by address, under process_lock(). */
static struct {
    struct region **items;
    size_t capacity;
    _Atomic size_t count;
} regions;

/* The first region that ends after `pointer`. */
static size_t position_of(const void *pointer)
{
    size_t low = 0;
    for (size_t high = regions.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct region *region = regions.items[middle];
        if ((uintptr_t)region->base + region->bytes <= (uintptr_t)pointer)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool insert(struct region *region)
{
    process_lock();
    if (regions.count == regions.capacity) {
        struct region **items =
            reallocarray(regions.items, 2 * regions.capacity + 16, sizeof(struct region *));
        if (items) {
            regions.items = items;
            regions.capacity = 2 * regions.capacity + 16;
        }
    }
    bool has_room = regions.count < regions.capacity;
    if (has_room) {
        size_t at = position_of(region->base);
        memmove(regions.items + at + 1, regions.items + at,
                (regions.count++ - at) * sizeof(struct region *));
        regions.items[at] = region;
    }
    process_unlock();
    return has_room;
}

struct region *region_find(const void *pointer)
{
    if (!regions.count)
        return NULL;
    process_lock();
    size_t at = position_of(pointer);
    struct region *region = at < regions.count ? regions.items[at] : NULL;
    if (region && (uintptr_t)region->base <= (uintptr_t)pointer)
        atomic_fetch_add_explicit(&region->references, 1, memory_order_relaxed);
    else
        region = NULL;
    process_unlock();
    return region;
}

void region_release(struct region *region)
{
    if (!region || atomic_fetch_sub(&region->references, 1) > 1)
        return;
    if (region->base)
        munmap(region->base, region->bytes);
    if (region->id && !region->client->dead) {
        Colld__Client__Free message = COLLD__CLIENT__FREE__INIT;
        Request request = COLLD__CLIENT__REQUEST__INIT;
        message.region = region->id;
        request.body_case = COLLD__CLIENT__REQUEST__BODY_FREE;
        request.free = &message;
        client_send(region->client, &request, NULL);
    }
    client_release(region->client);
    free(region);
}

struct allocation {
    struct question question;
    struct region *region;
    struct text error;
    _Atomic colld_status status;
};

static void on_allocated(struct question *question, const Reply *reply, int fds[REPLY_FDS_MAX])
{
    struct allocation *allocation = (struct allocation *)question;
    struct region *region = allocation->region;
    if (reply->status || reply->body_case != COLLD__CLIENT__REPLY__BODY_ALLOCATED) {
        text_set(&allocation->error, "%s", reply->error);
        allocation->status = reply->status ? reply->status : COLLD_ERR_INTERNAL;
        return;
    }
    region->id = reply->allocated->region;
    void *base = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
    region->base = base == MAP_FAILED ? NULL : base;
    text_set(&allocation->error, "cannot map %zu bytes: %s", region->bytes,
             fds[0] < 0 ? "out of file descriptors" : strerror(errno));
    allocation->status = region->base && insert(region) ? COLLD_OK : COLLD_ERR_LIMIT;
}

static bool is_answered(const void *subject)
{
    return ((const struct allocation *)subject)->status != COLLD_PENDING;
}

colld_status colld_alloc(colld_client *client, int device, size_t bytes, void **ptr)
{
    if (!ptr)
        return error_set(COLLD_ERR_INVALID, "colld_alloc: `ptr` is NULL");
    *ptr = NULL;
    colld_status status = client_check(client);
    if (status)
        return status;
    if (device != COLLD_HOST)
        return error_set(device < 0 ? COLLD_ERR_INVALID : COLLD_ERR_UNSUPPORTED,
                         "colld_alloc: device %d is not available; pass COLLD_HOST", device);
    struct region *region = malloc(sizeof(*region));
    if (!region)
        return error_set(COLLD_ERR_LIMIT, "out of memory");
    *region =
        (struct region){.references = 1, .client = client_hold(client), .bytes = bytes ? bytes : 1};

    struct allocation allocation = {
        .question = {.id = client_next_id(client), .answered = on_allocated},
        .region = region,
        .status = COLLD_PENDING};
    Colld__Client__Alloc message = COLLD__CLIENT__ALLOC__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message.bytes = region->bytes;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_ALLOC;
    request.alloc = &message;
    client_send(client, &request, &allocation.question);
    client_wait(&(struct waiter){client, NULL, false, is_answered, &allocation}, -1);
    if (allocation.status) {
        region_release(region);
        return error_set(allocation.status, "colld_alloc: %s", allocation.error.chars);
    }
    *ptr = region->base;
    return COLLD_OK;
}

colld_status colld_free(void *ptr)
{
    if (!ptr)
        return COLLD_OK;
    process_lock();
    size_t at = position_of(ptr);
    struct region *region =
        at < regions.count && regions.items[at]->base == ptr ? regions.items[at] : NULL;
    bool inherited = region && region->client->generation != process_generation();
    if (region && !inherited)
        memmove(regions.items + at, regions.items + at + 1,
                (--regions.count - at) * sizeof(struct region *));
    process_unlock();
    if (!region)
        return error_set(COLLD_ERR_INVALID,
                         "colld_free: %p is not from colld_alloc, or was freed already", ptr);
    if (!inherited)
        region_release(region);
    return COLLD_OK;
}
