/* Questions about a pointer. */
#include <string.h>

#include "tests/emulator/cuda/memory.h"

/* For a mapping, the range is the whole reservation, whatever of it is mapped. */
static struct span range_of(const struct region *region, CUdeviceptr address)
{
    if (region->kind == REGION_MAPPING)
        return addresses_reservation(region->span);
    return (struct span){region_base(region, address), region->span.bytes};
}

static uint64_t value_of(const struct region *region, CUpointer_attribute attribute,
                         CUdeviceptr address)
{
    uint64_t offset = address - region_base(region, address);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return (uintptr_t)region->context;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return region->kind < REGION_PINNED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return region->span.address + offset;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return region->block ? 0 : (uintptr_t)region->host + offset;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return region->id;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return region->kind == REGION_MANAGED;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return (uint64_t)ordinal_of(region->gpu);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return region->kind == REGION_LEGACY;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return range_of(region, address).address;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return range_of(region, address).bytes;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return address - offset;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return region->span.bytes;
    default:
        return true; /* mapped */
    }
}

/* Zero for an attribute that is not emulated. */
static size_t size_of(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return sizeof(int);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return sizeof(uint64_t);
    default:
        return 0;
    }
}

/* A pointer that is not CUDA's gets zeros. */
static CUresult get_attributes(unsigned count, const CUpointer_attribute *attributes, void **data,
                               CUdeviceptr address)
{
    const struct region *region = region_find(address);
    for (unsigned i = 0; i < count; i++) {
        uint64_t value = region ? value_of(region, attributes[i], address) : 0;
        if (!size_of(attributes[i]))
            return CUDA_ERROR_NOT_SUPPORTED;
        memcpy(data[i], &value, size_of(attributes[i]));
    }
    return CUDA_SUCCESS;
}

static CUresult get_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    const struct region *region = region_find(address);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region_base(region, address);
    if (bytes)
        *bytes = region->span.bytes;
    return CUDA_SUCCESS;
}

static CUresult get_device_pointer(CUdeviceptr *address, CUdeviceptr host, unsigned flags)
{
    const struct region *region = region_find(host);
    if (flags || !region || !region->device_mapped)
        return CUDA_ERROR_INVALID_VALUE;
    *address = value_of(region, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, host);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address)
{
    return CALL(NEEDS_INIT, get_attributes(count, attributes, data, address));
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    return CALL(NEEDS_INIT, region_find(address) ? get_attributes(1, &attribute, &data, address)
                                                 : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    return CALL(NEEDS_CONTEXT, get_range(base, bytes, address));
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    return CALL(NEEDS_CONTEXT, get_device_pointer(address, (uintptr_t)host, flags));
}
