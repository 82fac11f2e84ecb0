#include "proto/cuda/mapping.h"

#ifdef COLLD_CUDA_TOOLKIT

CUmemAllocationProp cuda_shareable(CUdevice device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

bool cuda_grant(const struct cuda_driver *cuda, CUdevice device, CUdeviceptr base, size_t bytes,
                struct text *why)
{
    CUmemAccessDesc access = {cuda_shareable(device).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuda_succeeded(cuda->MemSetAccess(base, bytes, &access, 1), "cuMemSetAccess", why);
}

bool cuda_map(const struct cuda_driver *cuda, CUmemGenericAllocationHandle handle, CUdevice device,
              size_t bytes, CUdeviceptr *base, struct text *why)
{
    if (!cuda_succeeded(cuda->MemAddressReserve(base, bytes, 0, 0, 0), "cuMemAddressReserve", why))
        return false;
    if (cuda_succeeded(cuda->MemMap(*base, bytes, 0, handle, 0), "cuMemMap", why)) {
        if (cuda_grant(cuda, device, *base, bytes, why))
            return true;
        cuda->MemUnmap(*base, bytes);
    }
    cuda->MemAddressFree(*base, bytes);
    return false;
}

void cuda_unmap(const struct cuda_driver *cuda, CUdeviceptr base, size_t bytes)
{
    cuda->MemUnmap(base, bytes);
    cuda->MemAddressFree(base, bytes);
}

#endif
