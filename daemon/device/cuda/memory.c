/* GPU memory: the daemon's own, which it may share with a client, and clients' that it imports.
 * Every peer of its GPU can use it too. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/device/cuda/gpu.h"
#include "proto/cuda/mapping.h"

struct mapping {
    struct list node;
    struct gpu *gpu;
    CUdeviceptr base;
    uint64_t bytes;

    /* An import belongs to the context that opened it. So each peer opens it again, and may get
     * another address. */
    uint32_t imports;
    CUipcMemHandle handle;
    CUdeviceptr on_peer[GPUS_MAX];
};

static int compare_ranges(const void *left, const void *right)
{
    const struct mapping *a = left;
    const struct mapping *b = right;
    return (a->base >= b->base + b->bytes) - (b->base >= a->base + a->bytes);
}

CUdeviceptr memory_address(struct gpu *gpu, struct job_operand operand)
{
    struct gpu_set *set = gpu->set;
    CUdeviceptr address = device_address(operand.data);
    if (operand.place == PLACE_HOST || operand.place == 1 + gpu->index ||
        !set->gpus[operand.place - 1].imported_bytes)
        return address;
    pthread_mutex_lock(&set->imports_lock);
    struct mapping **found =
        tfind(&(struct mapping){.base = address, .bytes = 1}, &set->imports, compare_ranges);
    if (found)
        address += (*found)->on_peer[gpu->index] - (*found)->base;
    pthread_mutex_unlock(&set->imports_lock);
    return address;
}

static struct mapping *mapping_at(struct gpu_set *set, CUdeviceptr base)
{
    list_each (node, &set->mappings)
        if (container_of(node, struct mapping, node)->base == base)
            return container_of(node, struct mapping, node);
    return NULL;
}

static bool open_handle(struct gpu *gpu, CUipcMemHandle handle, CUdeviceptr *base, struct text *why)
{
    return gpu_enter(gpu, why) && gpu_check(gpu,
                                            gpu->set->cuda->IpcOpenMemHandle(
                                                base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                                            "cuIpcOpenMemHandle", why);
}

static bool grant(struct mapping *mapping, struct gpu *peer, struct text *why)
{
    if (!mapping->imports)
        return cuda_grant(peer->set->cuda, peer->device, mapping->base, mapping->bytes, why);
    CUdeviceptr base;
    if (!open_handle(peer, mapping->handle, &base, why))
        return false;
    mapping->on_peer[peer->index] = base;
    return true;
}

bool memory_share(struct gpu *owner, struct gpu *peer, struct text *why)
{
    list_each (node, &owner->set->mappings) {
        struct mapping *mapping = container_of(node, struct mapping, node);
        if (mapping->gpu == owner && !grant(mapping, peer, why))
            return false;
    }
    return true;
}

void memory_unshare(struct gpu *peer)
{
    list_each (node, &peer->set->mappings) {
        CUdeviceptr *base = &container_of(node, struct mapping, node)->on_peer[peer->index];
        if (*base)
            peer->set->cuda->IpcCloseMemHandle(*base);
        *base = 0;
    }
}

static void mapping_free(struct mapping *mapping)
{
    struct gpu_set *set = mapping->gpu->set;
    list_remove(&mapping->node);
    if (mapping->imports) {
        pthread_mutex_lock(&set->imports_lock);
        tdelete(mapping, &set->imports, compare_ranges);
        pthread_mutex_unlock(&set->imports_lock);
    }
    for (uint32_t i = 0; i < set->count; i++)
        if (mapping->on_peer[i] && gpu_enter_to_free(&set->gpus[i]))
            set->cuda->IpcCloseMemHandle(mapping->on_peer[i]);
    if (gpu_enter_to_free(mapping->gpu)) {
        if (mapping->imports)
            set->cuda->IpcCloseMemHandle(mapping->base);
        else
            cuda_unmap(set->cuda, mapping->base, mapping->bytes);
    }
    free(mapping);
}

/* Takes the memory over, even if it fails. */
static bool mapping_add(struct mapping made, struct text *why)
{
    struct gpu_set *set = made.gpu->set;
    struct mapping *mapping = xmemdup(&made, sizeof(made));
    list_push(&set->mappings, &mapping->node);
    for (struct gpu *peer = set->gpus; peer < set->gpus + set->count; peer++) {
        if (peer->open && gpus_are_peers(made.gpu, peer) && !grant(mapping, peer, why)) {
            mapping_free(mapping);
            return false;
        }
    }
    pthread_mutex_lock(&set->imports_lock);
    if (mapping->imports && !tsearch(mapping, &set->imports, compare_ranges))
        abort();
    pthread_mutex_unlock(&set->imports_lock);
    made.gpu->allocations_made++;
    return true;
}

/* It is zeroed, since another user may have had these pages. */
static bool export(struct gpu *gpu, CUmemGenericAllocationHandle handle, CUdeviceptr base,
                   uint64_t bytes, int *fd, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    return gpu_check(gpu, cuda->MemsetD8Async(base, 0, bytes, gpu->setup_stream), "cuMemsetD8Async",
                     why) &&
           gpu_check(gpu, cuda->StreamSynchronize(gpu->setup_stream), "cuStreamSynchronize", why) &&
           gpu_check(gpu,
                     cuda->MemExportToShareableHandle(fd, handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                     "cuMemExportToShareableHandle", why);
}

/* Exports it too, unless `fd` is NULL. */
static colld_status create(struct gpu *gpu, uint64_t bytes, CUdeviceptr *base, int *fd,
                           struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUmemAllocationProp properties = cuda_shareable(gpu->device);
    CUmemGenericAllocationHandle handle;
    CUresult result = cuda->MemCreate(&handle, bytes, &properties, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        text_set(why, "it has no room for %" PRIu64 " bytes", bytes);
        return COLLD_ERR_LIMIT;
    }
    if (!gpu_check(gpu, result, "cuMemCreate", why))
        return COLLD_ERR_DEVICE;
    bool mapped = cuda_map(cuda, handle, gpu->device, bytes, base, why) &&
                  mapping_add((struct mapping){.gpu = gpu, .base = *base, .bytes = bytes}, why);
    bool made = mapped && (!fd || export(gpu, handle, *base, bytes, fd, why));
    cuda->MemRelease(handle);
    if (mapped && !made)
        mapping_free(mapping_at(gpu->set, *base));
    return made ? COLLD_OK : COLLD_ERR_DEVICE;
}

colld_status gpu_allocate(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                          struct gpu_memory *memory, int *fd, struct text *why)
{
    struct gpu *gpu = gpu_find(gpu_set_of(gpus), uuid, why);
    CUdeviceptr base;
    colld_status status = gpu ? create(gpu, bytes, &base, fd, why) : COLLD_ERR_DEVICE;
    if (status)
        return status;
    *memory = (struct gpu_memory){(uint8_t)(1 + gpu->index), false, (char *)(uintptr_t)base, bytes};
    gpu->allocated_bytes += bytes;
    return COLLD_OK;
}

colld_status gpu_adopt(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                       struct gpu_memory *memory, int fd, struct text *why)
{
    struct gpu *gpu = gpu_find(gpu_set_of(gpus), uuid, why);
    if (!gpu)
        return COLLD_ERR_DEVICE;
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    if (!gpu_check(gpu,
                   cuda->MemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                   "cuMemImportFromShareableHandle", why))
        return COLLD_ERR_DEVICE;
    bool mapped = cuda_map(cuda, handle, gpu->device, bytes, &base, why) &&
                  mapping_add((struct mapping){.gpu = gpu, .base = base, .bytes = bytes}, why);
    cuda->MemRelease(handle);
    if (!mapped)
        return COLLD_ERR_DEVICE;
    *memory = (struct gpu_memory){(uint8_t)(1 + gpu->index), false, (char *)(uintptr_t)base, bytes};
    gpu->allocated_bytes += bytes;
    return COLLD_OK;
}

static void *pinned_new(struct gpu *gpu, size_t bytes, struct text *why)
{
    void *base;
    if (!gpu_check(gpu,
                   gpu->set->cuda->MemHostAlloc(
                       &base, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
                   "cuMemHostAlloc", why))
        return NULL;
    gpu->allocations_made++;
    return base;
}

void *gpu_scratch_new(struct gpu *gpu, size_t bytes, bool pinned, struct text *why)
{
    if (!gpu_enter(gpu, why))
        return NULL;
    if (pinned)
        return pinned_new(gpu, bytes, why);
    CUmemAllocationProp properties = cuda_shareable(gpu->device);
    CUdeviceptr base;
    size_t unit;
    if (!gpu_check(gpu,
                   gpu->set->cuda->MemGetAllocationGranularity(&unit, &properties,
                                                               CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                   "cuMemGetAllocationGranularity", why))
        return NULL;
    colld_status status = create(gpu, round_up(bytes, unit), &base, NULL, why);
    if (status == COLLD_ERR_LIMIT)
        text_set(why, "%s has no room for %zu bytes of scratch memory",
                 gpu_uuid_format(gpu->uuid).chars, bytes);
    if (status)
        return NULL;
    gpu->scratch_bytes += round_up(bytes, unit);
    return (void *)(uintptr_t)base;
}

void gpu_scratch_free(struct gpu *gpu, void *base)
{
    struct mapping *mapping = mapping_at(gpu->set, device_address(base));
    if (mapping) {
        gpu->scratch_bytes -= mapping->bytes;
        mapping_free(mapping);
    } else if (gpu_enter_to_free(gpu)) {
        gpu->set->cuda->MemFreeHost(base);
    }
}

/* The extent and the GPU come from the driver, so that no client can misstate them. */
static bool measure(struct gpu *gpu, CUdeviceptr address, uint64_t *bytes, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUdeviceptr base;
    size_t size;
    int ordinal;
    if (!gpu_check(gpu, cuda->MemGetAddressRange(&base, &size, address), "cuMemGetAddressRange",
                   why) ||
        !gpu_check(
            gpu, cuda->PointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address),
            "cuPointerGetAttribute", why))
        return false;
    *bytes = size - (address - base);
    text_set(why, "the memory is on another GPU");
    return ordinal == (int)gpu->index;
}

/* The driver gives memory that is open already its old address. */
static bool import(struct mapping *made, struct text *why)
{
    struct gpu *gpu = made->gpu;
    if (!open_handle(gpu, made->handle, &made->base, why))
        return false;
    struct mapping *open = mapping_at(gpu->set, made->base);
    bool measured = measure(gpu, made->base, &made->bytes, why);
    if (measured && !open)
        return mapping_add(*made, why);
    gpu->set->cuda->IpcCloseMemHandle(made->base);
    if (measured)
        open->imports++;
    return measured;
}

colld_status gpu_import(struct gpus *gpus, struct gpu_uuid uuid, const void *handle,
                        struct gpu_memory *memory, struct text *why)
{
    struct mapping made = {.gpu = gpu_find(gpu_set_of(gpus), uuid, why), .imports = 1};
    if (!made.gpu)
        return COLLD_ERR_DEVICE;
    _Static_assert(sizeof(made.handle) == GPU_IPC_HANDLE_BYTES, "the handle travels as it is");
    memcpy(&made.handle, handle, sizeof(made.handle));
    if (!import(&made, why))
        return gpus->failed ? COLLD_ERR_DEVICE : COLLD_ERR_UNSUPPORTED;
    *memory = (struct gpu_memory){(uint8_t)(1 + made.gpu->index), true,
                                  (char *)(uintptr_t)made.base, made.bytes};
    made.gpu->imported_bytes += made.bytes;
    return COLLD_OK;
}

void gpu_release(struct gpus *gpus, const struct gpu_memory *memory)
{
    struct mapping *mapping = mapping_at(gpu_set_of(gpus), device_address(memory->base));
    struct gpu *gpu = mapping->gpu;
    if (mapping->imports > 1)
        mapping->imports--;
    else
        mapping_free(mapping);
    *(memory->imported ? &gpu->imported_bytes : &gpu->allocated_bytes) -= memory->bytes;
}

bool gpu_pin(struct gpus *gpus, uint8_t place, void *base, size_t bytes)
{
    struct gpu *gpu = &gpu_set_of(gpus)->gpus[place - 1];
    unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    struct text why;
    return gpu_enter(gpu, &why) &&
           gpu_check(gpu, gpu->set->cuda->MemHostRegister(base, bytes, flags), "cuMemHostRegister",
                     &why);
}

void gpu_unpin(struct gpus *gpus, uint8_t place, void *base)
{
    struct gpu *gpu = &gpu_set_of(gpus)->gpus[place - 1];
    if (gpu_enter_to_free(gpu))
        gpu->set->cuda->MemHostUnregister(base);
}
