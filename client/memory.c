#include "client/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "client/cuda.h"
#include "client/error.h"
#include "client/process.h"
#include "proto/support/mapping.h"

/* A larger region may be meant to stay sparse, so it is committed as calls come to use it. */
#define EAGER_MAX_BYTES ((size_t)1 << 30)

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
    if (region->base && region->device == COLLD_HOST)
        munmap(region->base, region->bytes);
    else if (region->base)
        cuda_region_unmap(region);
    if (region->id && !region->client->dead) {
        Colld__Client__Free message = COLLD__CLIENT__FREE__INIT;
        Request request = COLLD__CLIENT__REQUEST__INIT;
        message.region = region->id;
        request.body_case = COLLD__CLIENT__REQUEST__BODY_FREE;
        request.free = &message;
        client_send(region->client, &request, NULL);
    }
    client_release(region->client);
    free((void *)region->committed);
    free(region);
}

struct region *region_blank(colld_client *client, int device)
{
    struct region *region = malloc(sizeof(*region));
    if (region)
        *region = (struct region){.references = 1, .client = client_hold(client), .device = device};
    return region;
}

struct inquiry {
    struct question question;
    struct region *region;
    int *fd;
    struct text *why;
    _Atomic colld_status status;
};

static void on_answer(struct question *question, const Reply *reply, int fds[REPLY_FDS_MAX])
{
    struct inquiry *inquiry = (struct inquiry *)question;
    colld_status status = reply->status;
    if (reply->body_case == COLLD__CLIENT__REPLY__BODY_ALLOCATED)
        inquiry->region->id = reply->allocated->region;
    if (status) {
        text_set(inquiry->why, "%s", reply->error);
    } else if (inquiry->fd && fds[0] < 0) {
        text_set(inquiry->why, "out of file descriptors");
        status = COLLD_ERR_LIMIT;
    } else if (inquiry->fd) {
        *inquiry->fd = fds[0];
        fds[0] = -1;
    }
    inquiry->status = status;
}

static bool is_answered(const void *subject)
{
    return ((const struct inquiry *)subject)->status != COLLD_PENDING;
}

colld_status region_ask(struct region *region, Request *request, int *fd, struct text *why)
{
    colld_client *client = region->client;
    struct inquiry inquiry = {
        {.id = client_next_id(client), .answered = on_answer}, region, fd, why, COLLD_PENDING};
    client_send(client, request, &inquiry.question);
    client_wait(&(struct waiter){client, NULL, false, is_answered, &inquiry}, -1);
    return inquiry.status;
}

static colld_status map_host(struct region *region, struct text *why)
{
    Colld__Client__Alloc message = COLLD__CLIENT__ALLOC__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message.bytes = region->bytes;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_ALLOC;
    request.alloc = &message;
    int fd = -1;
    colld_status status = region_ask(region, &request, &fd, why);
    if (status)
        return status;
    void *base = mapping_open(fd, region->bytes);
    int error = errno;
    close(fd);
    if (base == MAP_FAILED) {
        text_set(why, "cannot map %zu bytes: %s", region->bytes, strerror(error));
        return COLLD_ERR_LIMIT;
    }
    region->base = base;
    if (region->bytes > EAGER_MAX_BYTES)
        region->committed = calloc(region->bytes / HUGE_PAGE_BYTES + 1, sizeof(*region->committed));
    if (!region->committed)
        mapping_commit(base, region->bytes);
    return COLLD_OK;
}

void region_commit(const struct region *region, size_t offset, size_t bytes)
{
    if (!region->committed)
        return;
    for (size_t at = offset - offset % HUGE_PAGE_BYTES; at < offset + bytes;
         at += HUGE_PAGE_BYTES) {
        size_t left = region->bytes - at;
        if (!atomic_load_explicit(&region->committed[at / HUGE_PAGE_BYTES], memory_order_relaxed)) {
            mapping_commit(region->base + at, left < HUGE_PAGE_BYTES ? left : HUGE_PAGE_BYTES);
            region->committed[at / HUGE_PAGE_BYTES] = true;
        }
    }
}

colld_status region_new(colld_client *client, int device, size_t bytes, struct region **region,
                        struct text *why)
{
    struct region *made = region_blank(client, device);
    if (!made) {
        text_set(why, "out of memory");
        return COLLD_ERR_LIMIT;
    }
    made->bytes = bytes;
    colld_status status = device == COLLD_HOST ? map_host(made, why) : cuda_region_map(made, why);
    if (status)
        region_release(made);
    else
        *region = made;
    return status;
}

colld_status colld_alloc(colld_client *client, int device, size_t bytes, void **ptr)
{
    if (!ptr)
        return error_set(COLLD_ERR_INVALID, "colld_alloc: `ptr` is NULL");
    *ptr = NULL;
    colld_status status = client_check(client);
    if (status)
        return status;
    if (device < COLLD_HOST)
        return error_set(COLLD_ERR_INVALID,
                         "colld_alloc: device %d is neither COLLD_HOST nor a CUDA ordinal", device);
    struct region *region;
    struct text why;
    status = region_new(client, device, bytes ? bytes : 1, &region, &why);
    if (status)
        return error_set(status, "colld_alloc: %s", why.chars);
    if (!insert(region)) {
        region_release(region);
        return error_set(COLLD_ERR_LIMIT, "colld_alloc: out of memory");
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
