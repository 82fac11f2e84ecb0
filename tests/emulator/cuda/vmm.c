/* Virtual memory management: physical memory, addresses, mappings and access, each on its own. */
#include <fcntl.h>
#include <stdlib.h>

#include "tests/emulator/cuda/memory.h"

struct handle {
    struct block *block;
};

static struct block *block_behind(CUmemGenericAllocationHandle handle)
{
    return ((struct handle *)object_check(EMULATOR_HANDLE, (void *)handle))->block;
}

static CUresult handle_new(CUmemGenericAllocationHandle *result, struct block *block)
{
    struct handle *handle = object_new(EMULATOR_HANDLE, sizeof(*handle));
    handle->block = block;
    *result = (uintptr_t)handle;
    return CUDA_SUCCESS;
}

static CUresult check_location(CUmemLocation location)
{
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    return ordinal_is_valid(location.id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static CUresult create(CUmemGenericAllocationHandle *handle, size_t bytes,
                       const CUmemAllocationProp *properties, unsigned long long flags)
{
    struct block *block;
    if (flags || !bytes || bytes % GRANULE || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    bool exportable = properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return block_new(&block, driver.gpu_of[properties->location.id], bytes, exportable)
               ?: handle_new(handle, block);
}

static CUresult release(CUmemGenericAllocationHandle handle)
{
    block_release(block_behind(handle));
    object_retire(EMULATOR_HANDLE, (void *)handle);
    free((void *)handle);
    return CUDA_SUCCESS;
}

static CUresult export(int *fd, const struct block *block, CUmemAllocationHandleType type)
{
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !block->exportable)
        return CUDA_ERROR_INVALID_VALUE;
    *fd = fcntl(block->fd, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

static CUresult import(CUmemGenericAllocationHandle *handle, uintptr_t fd,
                       CUmemAllocationHandleType type)
{
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fd > INT32_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    struct block *block = block_import(fcntl((int)fd, F_DUPFD_CLOEXEC, 0));
    if (!block)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (ordinal_of(block->gpu) >= 0)
        return handle_new(handle, block);
    block_release(block);
    return CUDA_ERROR_INVALID_DEVICE;
}

static CUresult reserve(CUdeviceptr *address, size_t bytes, size_t alignment)
{
    if (!bytes || bytes % GRANULE || alignment & (alignment - 1))
        return CUDA_ERROR_INVALID_VALUE;
    *address = addresses_take(bytes, alignment > GRANULE ? alignment : GRANULE, true);
    if (!*address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    count_new(EMULATOR_RESERVATION);
    return CUDA_SUCCESS;
}

static bool any_mapped(struct span span)
{
    for (const struct region *region = region_first(); region; region = region->next)
        if (region->span.address < span.address + span.bytes &&
            span.address < region->span.address + region->span.bytes)
            return true;
    return false;
}

/* Whether whole mappings make up the span. */
static bool all_mapped(struct span span)
{
    CUdeviceptr at = span.address;
    for (const struct region *region; at < span.address + span.bytes; at += region->span.bytes) {
        region = region_find(at);
        if (!region || region->kind != REGION_MAPPING || region->span.address != at)
            return false;
    }
    return span.bytes && at == span.address + span.bytes;
}

static CUresult unreserve(struct span span)
{
    if (!span.bytes || addresses_reservation(span).bytes != span.bytes || any_mapped(span))
        return CUDA_ERROR_INVALID_VALUE;
    addresses_return(span.address);
    count_gone(EMULATOR_RESERVATION);
    return CUDA_SUCCESS;
}

static CUresult map(struct span span, size_t offset, struct block *block)
{
    if (offset || span.bytes != block->bytes)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (span.address % GRANULE || !addresses_reservation(span).bytes || any_mapped(span))
        return CUDA_ERROR_INVALID_VALUE;
    region_of_block(REGION_MAPPING, span.address, block);
    return CUDA_SUCCESS;
}

static CUresult unmap(struct span span)
{
    if (!all_mapped(span))
        return CUDA_ERROR_INVALID_VALUE;
    if (queue_uses(span))
        undefined("a stream still uses %#llx", span.address);
    CUresult result = CUDA_SUCCESS;
    for (CUdeviceptr at = span.address; at < span.address + span.bytes;) {
        struct region *region = region_find(at);
        at += region->span.bytes;
        result = region_quiesce(region);
        region_free(region);
    }
    return result;
}

static CUresult grant(struct region *region, CUmemAccessDesc access)
{
    int gpu = driver.gpu_of[access.location.id];
    if (!gpus_claim_link(gpu, region->gpu))
        return CUDA_ERROR_INVALID_DEVICE;
    unsigned bit = 1U << gpu;
    region->readers = (region->readers & ~bit) | (access.flags ? bit : 0);
    region->writers =
        (region->writers & ~bit) | (access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? bit : 0);
    return CUDA_SUCCESS;
}

static CUresult set_access(struct span span, const CUmemAccessDesc *access, size_t count)
{
    CUresult result = count && all_mapped(span) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (CUdeviceptr at = span.address; !result && at < span.address + span.bytes;) {
        struct region *region = region_find(at);
        at += region->span.bytes;
        for (size_t i = 0; !result && i < count; i++)
            result = check_location(access[i].location) ?: grant(region, access[i]);
    }
    return result;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    return CALL(NEEDS_HEALTH,
                check_location(properties->location) ?: (*granularity = GRANULE, CUDA_SUCCESS));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    return CALL(NEEDS_HEALTH,
                check_location(properties->location) ?: create(handle, bytes, properties, flags));
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return CALL(NEEDS_HEALTH, release(handle));
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    return CALL(NEEDS_HEALTH,
                flags ? CUDA_ERROR_INVALID_VALUE : export(fd, block_behind(handle), type));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                        CUmemAllocationHandleType type)
{
    return CALL(NEEDS_HEALTH, import(handle, (uintptr_t)fd, type));
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    return CALL(NEEDS_HEALTH,
                flags ? CUDA_ERROR_INVALID_VALUE : reserve(address, bytes, alignment));
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    return CALL(NEEDS_HEALTH, unreserve((struct span){address, bytes}));
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct span span = {address, bytes};
    return CALL(NEEDS_HEALTH,
                flags ? CUDA_ERROR_INVALID_VALUE : map(span, offset, block_behind(handle)));
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    return CALL(NEEDS_HEALTH, unmap((struct span){address, bytes}));
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                        size_t count)
{
    return CALL(NEEDS_HEALTH, set_access((struct span){address, bytes}, access, count));
}
