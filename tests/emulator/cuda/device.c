/* The GPUs, and what they say about themselves. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "tests/emulator/cuda/driver.h"

bool ordinal_is_valid(CUdevice ordinal)
{
    return ordinal >= 0 && ordinal < driver.visible;
}

int ordinal_of(int gpu)
{
    for (int ordinal = 0; ordinal < driver.visible; ordinal++)
        if (driver.gpu_of[ordinal] == gpu)
            return ordinal;
    return -1;
}

bool gpus_are_linked(int a, int b)
{
    return !((a == 2 && b == 3) || (a == 3 && b == 2));
}

bool gpus_claim_link(int a, int b)
{
    return driver.lying_peers || gpus_are_linked(a, b);
}

static CUresult answer(int *to, int value)
{
    *to = value;
    return CUDA_SUCCESS;
}

#define DEVICE_CALL(ordinal, action)                                                               \
    CALL(NEEDS_INIT, ordinal_is_valid(ordinal) ? (action) : CUDA_ERROR_INVALID_DEVICE)

CUresult cuDriverGetVersion(int *version)
{
    return answer(version, (int)setting("EMULATOR_DRIVER_VERSION", CUDA_VERSION));
}

CUresult cuDeviceGetCount(int *count)
{
    return CALL(NEEDS_INIT, answer(count, driver.visible));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    return DEVICE_CALL(ordinal, answer(device, ordinal));
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    return DEVICE_CALL(device, (snprintf(name, length, "Emulated GPU"), CUDA_SUCCESS));
}

static CUresult get_uuid(CUuuid *uuid, CUdevice device)
{
    memset(uuid->bytes, 0xee, sizeof(uuid->bytes));
    uuid->bytes[sizeof(uuid->bytes) - 1] = (char)driver.gpu_of[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    return DEVICE_CALL(device, get_uuid(uuid, device));
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    return DEVICE_CALL(device, (*bytes = GPU_BYTES, CUDA_SUCCESS));
}

static CUresult get_memory_info(size_t *available, size_t *total)
{
    int gpu = context_current()->gpu;
    uint64_t used = driver.self->allocated[gpu];
    for (int i = 0; driver.shared && i < emulator_process_count(driver.shared); i++) {
        struct emulator_process *other = &driver.shared->processes[i];
        if (other != driver.self && other->pid && kill(other->pid, 0) == 0)
            used += other->allocated[gpu];
    }
    *total = GPU_BYTES;
    *available = used < GPU_BYTES ? GPU_BYTES - used : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    return CALL(NEEDS_CONTEXT, get_memory_info(available, total));
}

/* The rest read zero. So does the old attribute for stream memory operations on real drivers. */
static int attribute_of(CUdevice_attribute attribute, int gpu)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        return driver.exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        return driver.mps;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return gpu + 1;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        return 2;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    return DEVICE_CALL(device, answer(value, attribute_of(attribute, driver.gpu_of[device])));
}

static CUresult can_access_peer(int *can, CUdevice device, CUdevice peer)
{
    if (!ordinal_is_valid(peer))
        return CUDA_ERROR_INVALID_DEVICE;
    return answer(can,
                  device != peer && gpus_claim_link(driver.gpu_of[device], driver.gpu_of[peer]));
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    return DEVICE_CALL(device, can_access_peer(can, device, peer));
}
