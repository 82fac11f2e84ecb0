/* GPU memory that the daemon shares with a client: its own, or the client's. */
#include <inttypes.h>
#include <string.h>

#include "daemon/device/cuda/gpu.h"
#include "proto/cuda/mapping.h"

static bool zero(struct gpu *gpu, CUdeviceptr base, uint64_t bytes, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    return gpu_check(gpu, cuda->MemsetD8Async(base, 0, bytes, gpu->setup_stream), "cuMemsetD8Async",
                     why) &&
           gpu_check(gpu, cuda->StreamSynchronize(gpu->setup_stream), "cuStreamSynchronize", why);
}

/* It is zeroed, since another user may have had these pages. */
static bool share(struct gpu *gpu, CUmemGenericAllocationHandle handle, uint64_t bytes,
                  CUdeviceptr *base, int *fd, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    if (!cuda_map(cuda, handle, gpu->device, bytes, base, why))
        return false;
    if (zero(gpu, *base, bytes, why) &&
        gpu_check(gpu,
                  cuda->MemExportToShareableHandle(fd, handle,
                                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                  "cuMemExportToShareableHandle", why))
        return true;
    cuda_unmap(cuda, *base, bytes);
    return false;
}

colld_status gpu_allocate(struct gpus *gpus, struct gpu_uuid uuid, uint64_t bytes,
                          struct gpu_memory *memory, int *fd, struct text *why)
{
    struct gpu *gpu = gpu_find(gpu_set_of(gpus), uuid, why);
    if (!gpu)
        return COLLD_ERR_DEVICE;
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
    CUdeviceptr base;
    bool shared = share(gpu, handle, bytes, &base, fd, why);
    cuda->MemRelease(handle);
    if (!shared)
        return COLLD_ERR_DEVICE;
    *memory = (struct gpu_memory){(uint8_t)(1 + gpu->index), false, (char *)(uintptr_t)base, bytes};
    gpu->allocated_bytes += bytes;
    gpu->allocations_made++;
    return COLLD_OK;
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

colld_status gpu_import(struct gpus *gpus, struct gpu_uuid uuid, const void *handle,
                        struct gpu_memory *memory, struct text *why)
{
    struct gpu *gpu = gpu_find(gpu_set_of(gpus), uuid, why);
    if (!gpu)
        return COLLD_ERR_DEVICE;
    const struct cuda_driver *cuda = gpu->set->cuda;
    CUipcMemHandle ipc;
    CUdeviceptr base;
    uint64_t bytes;
    _Static_assert(sizeof(ipc) == GPU_IPC_HANDLE_BYTES, "the handle travels as it is");
    memcpy(&ipc, handle, sizeof(ipc));
    if (!gpu_check(gpu, cuda->IpcOpenMemHandle(&base, ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                   "cuIpcOpenMemHandle", why))
        return gpu->set->seam.failed ? COLLD_ERR_DEVICE : COLLD_ERR_UNSUPPORTED;
    if (!measure(gpu, base, &bytes, why)) {
        cuda->IpcCloseMemHandle(base);
        return COLLD_ERR_UNSUPPORTED;
    }
    *memory = (struct gpu_memory){(uint8_t)(1 + gpu->index), true, (char *)(uintptr_t)base, bytes};
    gpu->imported_bytes += bytes;
    gpu->allocations_made++;
    return COLLD_OK;
}

void gpu_release(struct gpus *gpus, const struct gpu_memory *memory)
{
    struct gpu *gpu = &gpu_set_of(gpus)->gpus[memory->place - 1];
    const struct cuda_driver *cuda = gpu->set->cuda;
    if (gpu_enter_to_free(gpu)) {
        if (memory->imported)
            cuda->IpcCloseMemHandle(device_address(memory->base));
        else
            cuda_unmap(cuda, device_address(memory->base), memory->bytes);
    }
    *(memory->imported ? &gpu->imported_bytes : &gpu->allocated_bytes) -= memory->bytes;
}
