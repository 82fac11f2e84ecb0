#include "tests/emulator/cuda/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPACE_BYTES (UINT64_C(128) << 30)
#define LABEL_MAGIC UINT64_C(0x6b636f6c62757067)
#define NOTHING (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct label {
    uint64_t magic, bytes;
    int64_t gpu;
};

struct taken {
    struct span span;
    bool reservation;
    struct taken *next;
};

static const enum emulator_kind counted_as[] = {
    [REGION_LEGACY] = EMULATOR_ALLOCATION,  [REGION_POOL] = EMULATOR_ALLOCATION,
    [REGION_MANAGED] = EMULATOR_ALLOCATION, [REGION_IMPORT] = EMULATOR_IMPORT,
    [REGION_MAPPING] = EMULATOR_MAPPING,    [REGION_PINNED] = EMULATOR_PINNED,
    [REGION_REGISTERED] = EMULATOR_PINNED};
static uint64_t space, lowest, last_id;
static struct taken *taken; /* by address */
static struct region *regions;

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static uint64_t whole_pages(uint64_t bytes)
{
    return round_up(bytes, (uint64_t)getpagesize());
}

static _Atomic uint64_t *account_of(const struct block *block)
{
    return &(block->imported ? driver.self->imported : driver.self->allocated)[block->gpu];
}

static struct block *block_of(int fd, struct label label, bool imported)
{
    struct stat status;
    if (fstat(fd, &status))
        abort();
    struct block *block = zeroed(sizeof(*block));
    *block = (struct block){fd, (int)label.gpu, 1, label.bytes, status.st_ino, imported, true};
    *account_of(block) += block->bytes;
    return block;
}

CUresult block_new(struct block **block, int gpu, uint64_t bytes, bool exportable)
{
    check_no_launch_is_due();
    if (bytes > GPU_BYTES - driver.self->allocated[gpu])
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct label label = {LABEL_MAGIC, bytes, gpu};
    int fd = memfd_create("emulated-gpu", MFD_CLOEXEC);
    if (fd < 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (pwrite(fd, &label, sizeof(label), (off_t)whole_pages(bytes)) != sizeof(label)) {
        close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *block = block_of(fd, label, false);
    (*block)->exportable = exportable;
    return CUDA_SUCCESS;
}

struct block *block_import(int fd)
{
    struct label label;
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        pread(fd, &label, sizeof(label), status.st_size - (off_t)sizeof(label)) == sizeof(label) &&
        label.magic == LABEL_MAGIC)
        return block_of(fd, label, true);
    if (fd >= 0)
        close(fd);
    return NULL;
}

void block_release(struct block *block)
{
    if (--block->references)
        return;
    *account_of(block) -= block->bytes;
    close(block->fd);
    free(block);
}

/* Forked processes would get the same range, so each starts at a place of its own in it. */
static void open_space(void)
{
    void *start = mmap(NULL, 2 * SPACE_BYTES, PROT_NONE, NOTHING, -1, 0);
    if (start == MAP_FAILED)
        abort();
    space = (uintptr_t)start;
    lowest = round_up(space, GRANULE) + (uint64_t)getpid() % 8191 * 2 * GRANULE;
}

CUdeviceptr addresses_take(uint64_t bytes, uint64_t alignment, bool reservation)
{
    if (!space)
        open_space();
    if (bytes > SPACE_BYTES || alignment > SPACE_BYTES)
        return 0;
    alignment = whole_pages(alignment ? alignment : 1);
    uint64_t at = round_up(lowest, alignment);
    struct taken **link = &taken;
    for (; *link && at + bytes > (*link)->span.address; link = &(*link)->next)
        at = round_up((*link)->span.address + (*link)->span.bytes, alignment);
    if (at + bytes > space + SPACE_BYTES)
        return 0;
    struct taken *entry = zeroed(sizeof(*entry));
    *entry = (struct taken){{at, bytes}, reservation, *link};
    *link = entry;
    return at;
}

void addresses_return(CUdeviceptr address)
{
    for (struct taken **link = &taken, *entry; (entry = *link); link = &entry->next) {
        if (entry->span.address == address) {
            *link = entry->next;
            free(entry);
            return;
        }
    }
}

struct span addresses_reservation(struct span span)
{
    for (const struct taken *entry = taken; entry; entry = entry->next) {
        uint64_t offset = span.address - entry->span.address;
        if (entry->reservation && offset < entry->span.bytes &&
            span.bytes <= entry->span.bytes - offset)
            return entry->span;
    }
    return (struct span){0};
}

struct region *region_new(enum region_kind kind, struct span span, char *host)
{
    struct region *region = zeroed(sizeof(*region));
    *region = (struct region){.kind = kind, .span = span, .id = ++last_id, .next = regions};
    region->host = host;
    if (kind != REGION_POOL && kind != REGION_MAPPING) {
        region->context = context_current();
        region->gpu = region->context->gpu;
    }
    count_new(counted_as[kind]);
    return regions = region;
}

struct region *region_of_block(enum region_kind kind, CUdeviceptr address, struct block *block)
{
    char *host = mmap((void *)(address + SPACE_BYTES), block->bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_FIXED, block->fd, 0);
    if (host == MAP_FAILED)
        abort();
    struct region *region = region_new(kind, (struct span){address, block->bytes}, host);
    region->block = block;
    region->gpu = block->gpu;
    block->references++;
    return region;
}

void region_free(struct region *region)
{
    struct region **link = &regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    if (region->block) {
        if (mmap(region->host, region->span.bytes, PROT_NONE, NOTHING | MAP_FIXED, -1, 0) ==
            MAP_FAILED)
            abort();
        block_release(region->block);
    } else if (region->kind != REGION_REGISTERED) {
        munmap(region->host, region->span.bytes);
    }
    if (region->kind != REGION_MAPPING)
        addresses_return(region->span.address);
    count_gone(counted_as[region->kind]);
    free(region);
}

struct region *region_first(void)
{
    return regions;
}

CUdeviceptr region_base(const struct region *region, CUdeviceptr address)
{
    bool by_host =
        region->kind == REGION_REGISTERED && address - (uintptr_t)region->host < region->span.bytes;
    return by_host ? (uintptr_t)region->host : region->span.address;
}

struct region *region_find(CUdeviceptr address)
{
    for (struct region *region = regions; region; region = region->next)
        if (address - region_base(region, address) < region->span.bytes)
            return region;
    return NULL;
}

CUresult region_quiesce(const struct region *region)
{
    if (region->block)
        check_no_launch_is_due();
    if (driver.hostile)
        queue_drain(region->block ? region->context : NULL);
    if (region->kind == REGION_REGISTERED)
        queue_finish_users((struct span){(uintptr_t)region->host, region->span.bytes});
    return queue_finish_users(region->span);
}

static bool may_touch(const struct region *region, CUcontext context, CUdeviceptr address,
                      unsigned access)
{
    bool own = region->context && region->context == context;
    switch (region->kind) {
    case REGION_LEGACY:
        return own || context->peers[region->gpu] == region->context || access & ACCESS_ANY_PEER;
    case REGION_POOL:
        return region->gpu == context->gpu || access & ACCESS_ANY_PEER;
    case REGION_IMPORT:
        return own;
    case REGION_MAPPING:
        return (access & ACCESS_WRITE ? region->writers : region->readers) >> context->gpu & 1;
    case REGION_REGISTERED:
        if (region_base(region, address) != region->span.address)
            return access & ACCESS_COPY;
        return own || region->portable;
    default:
        return true;
    }
}

/* Only mappings continue in their neighbours. */
static CUresult check_span(const struct region *region, CUcontext context, struct span span,
                           unsigned access)
{
    for (;;) {
        if (region->context && region->context->dead)
            undefined("%#llx went with its context", span.address);
        if (!may_touch(region, context, span.address, access))
            return poison(CUDA_ERROR_ILLEGAL_ADDRESS, "GPU %d has no access to %#llx, of GPU %d",
                          context->gpu, span.address, region->gpu);
        uint64_t left = region_base(region, span.address) + region->span.bytes - span.address;
        if (span.bytes <= left)
            return CUDA_SUCCESS;
        span = (struct span){span.address + left, span.bytes - left};
        region = region->kind == REGION_MAPPING ? region_find(span.address) : NULL;
        if (!region || region->kind != REGION_MAPPING)
            return poison(CUDA_ERROR_ILLEGAL_ADDRESS, "%llu bytes past the end, at %#llx",
                          (unsigned long long)span.bytes, span.address);
    }
}

CUresult memory_view(struct view *view, CUcontext context, struct span span, unsigned access)
{
    const struct region *region = region_find(span.address);
    *view = (struct view){.bytes = (char *)span.address, .gpu = -1, .pageable = true};
    if (!region) {
        if (access & ACCESS_COPY && span.address && (!space || span.address - space >= SPACE_BYTES))
            return CUDA_SUCCESS;
        return poison(CUDA_ERROR_ILLEGAL_ADDRESS, "nothing is allocated at %#llx", span.address);
    }
    view->bytes = region->host + (span.address - region_base(region, span.address));
    view->mask = region->block ? POISON_BYTE : 0;
    view->gpu = region->kind < REGION_PINNED ? region->gpu : -1;
    view->pageable =
        region->kind == REGION_REGISTERED && !region->portable && region->context != context;
    /* A peer copy goes through the host, unless peer access is on. */
    bool direct = !(access & ACCESS_ANY_PEER) || region->kind == REGION_MAPPING ||
                  context->peers[region->gpu];
    view->lost = region->block && direct && !gpus_are_linked(context->gpu, region->gpu);
    return check_span(region, context, span, access);
}
