/* GPU memory from the daemon, and what the driver knows about the caller's own. */
#include <stdlib.h>

#include "client/cuda/state.h"
#include "client/process.h"
#include "proto/cuda/mapping.h"

static _Atomic int parked_calls;

void parked_calls_add(int change)
{
    atomic_fetch_add_explicit(&parked_calls, change, memory_order_relaxed);
}

static bool is_known(const struct cuda_driver *driver, CUdeviceptr address)
{
    unsigned type = 0;
    return !driver->PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) && type;
}

colld_status allocation_of(const struct cuda_driver *driver, const char *name, const void *pointer,
                           size_t bytes, struct allocation *allocation, struct text *why)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    unsigned type = 0;
    unsigned managed = 0;
    unsigned has_ipc = 0;
    size_t size = 0;
    *allocation = (struct allocation){0};
    void *values[] = {&type,
                      &managed,
                      &allocation->device,
                      &allocation->context,
                      &allocation->id,
                      &allocation->start,
                      &size,
                      &has_ipc,
                      &allocation->address};
    CUdeviceptr address = device_address(pointer);
    if (!cuda_succeeded(
            driver->PointerGetAttributes(sizeof(names) / sizeof(names[0]), names, values, address),
            "cuPointerGetAttributes", why))
        return COLLD_ERR_DEVICE;
    allocation->managed = managed;
    allocation->has_ipc = has_ipc;
    allocation->pinned = type == CU_MEMORYTYPE_HOST && !managed;
    if (type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_HOST && !managed) {
        text_set(why, "%s (%p) is host memory, and not CUDA memory", name, pointer);
        return COLLD_ERR_INVALID;
    }
    /* The range of virtual memory is its reservation, which need not all be mapped. That of pinned
     * memory may be in a GPU's addresses. */
    if ((!allocation->pinned && bytes > size - (address - allocation->start)) ||
        (!has_ipc && !is_known(driver, address + bytes - 1))) {
        text_set(why, "%s (%zu bytes at %p) runs past the end of its CUDA allocation", name, bytes,
                 pointer);
        return COLLD_ERR_INVALID;
    }
    return COLLD_OK;
}

colld_status region_ask_gpu(struct region *region, const struct cuda_driver *driver, size_t bytes,
                            CUipcMemHandle *handle, int *fd, struct text *why)
{
    CUuuid uuid;
    if (!cuda_succeeded(driver->DeviceGetUuid(&uuid, region->device), "cuDeviceGetUuid", why))
        return COLLD_ERR_DEVICE;
    Colld__Client__MapGpu message = COLLD__CLIENT__MAP_GPU__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message.uuid = (ProtobufCBinaryData){sizeof(uuid), (uint8_t *)&uuid};
    message.bytes = bytes;
    message.ipc_handle = (ProtobufCBinaryData){handle ? sizeof(*handle) : 0, (uint8_t *)handle};
    request.body_case = COLLD__CLIENT__REQUEST__BODY_MAP_GPU;
    request.map_gpu = &message;
    return region_ask(region, &request, fd, why);
}

static colld_status choose_size(const struct cuda_driver *driver, struct region *region,
                                struct text *why)
{
    int count;
    if (!cuda_succeeded(driver->DeviceGetCount(&count), "cuDeviceGetCount", why))
        return COLLD_ERR_DEVICE;
    if (region->device >= count) {
        text_set(why, "there is no CUDA device %d; this process sees %d", region->device, count);
        return COLLD_ERR_INVALID;
    }
    CUmemAllocationProp properties = cuda_shareable(region->device);
    size_t unit;
    if (!cuda_succeeded(driver->MemGetAllocationGranularity(&unit, &properties,
                                                            CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                        "cuMemGetAllocationGranularity", why))
        return COLLD_ERR_DEVICE;
    if (region->bytes > SIZE_MAX / 2) {
        text_set(why, "no GPU has room for %zu bytes", region->bytes);
        return COLLD_ERR_LIMIT;
    }
    region->mapped_bytes = (region->bytes + unit - 1) / unit * unit;
    return COLLD_OK;
}

static bool map(const struct cuda_driver *driver, struct region *region, int fd, struct text *why)
{
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    if (!cuda_succeeded(
            driver->MemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
            "cuMemImportFromShareableHandle", why))
        return false;
    if (cuda_map(driver, handle, region->device, region->mapped_bytes, &base, why))
        region->base = (char *)(uintptr_t)base;
    driver->MemRelease(handle);
    return region->base;
}

colld_status cuda_region_map(struct region *region, struct text *why)
{
    const struct cuda_driver *driver = cuda_driver(why);
    int fd;
    colld_status status = driver ? choose_size(driver, region, why) : COLLD_ERR_UNSUPPORTED;
    if (!status)
        status = region_ask_gpu(region, driver, region->mapped_bytes, NULL, &fd, why);
    if (status)
        return status;
    status = map(driver, region, fd, why) ? COLLD_OK : COLLD_ERR_DEVICE;
    close(fd);
    return status;
}

struct mapping {
    CUdeviceptr base;
    size_t bytes;
    colld_client *client;
};

static void unmap(struct mapping mapping)
{
    struct text why;
    cuda_unmap(cuda_driver(&why), mapping.base, mapping.bytes);
}

static void *unmap_later(void *argument)
{
    struct mapping mapping = *(struct mapping *)argument;
    free(argument);
    unmap(mapping);
    atomic_fetch_sub(&mapping.client->cuda->unmapping, 1);
    bell_ring(mapping.client->bell);
    client_release(mapping.client);
    return NULL;
}

static bool all_unmapped(const void *cuda)
{
    return !((const struct cuda_client *)cuda)->unmapping;
}

void unmaps_await(struct cuda_client *cuda)
{
    client_wait(&(struct waiter){cuda->client, NULL, false, all_unmapped, cuda}, -1);
}

/* Unmapping can wait for a parked stream, so while there may be one, another thread does it. */
void cuda_region_unmap(const struct region *region)
{
    struct mapping mapping = {device_address(region->base), region->mapped_bytes, region->client};
    struct cuda_client *cuda;
    struct text why;
    bool later = parked_calls && !cuda_client_of(region->client, &cuda, &why);
    struct mapping *copy = later ? malloc(sizeof(*copy)) : NULL;
    if (!copy) {
        unmap(mapping);
        return;
    }
    *copy = mapping;
    client_hold(region->client);
    atomic_fetch_add(&cuda->unmapping, 1);
    pthread_t thread;
    if (process_start_thread(&thread, "colld-unmap", unmap_later, copy))
        unmap_later(copy);
    else
        pthread_detach(thread);
}
