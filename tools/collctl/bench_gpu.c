#include "tools/collctl/bench_gpu.h"

#include <stdint.h>
#include <stdlib.h>

#ifdef COLLD_CUDA_TOOLKIT

static uint64_t pci_place(const struct cuda_driver *cuda, int ordinal)
{
    int domain = 0, bus = 0;
    cuda->DeviceGetAttribute(&domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, ordinal);
    cuda->DeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal);
    return (uint64_t)domain << 32 | (uint64_t)bus << 16 | (uint64_t)ordinal;
}

/* Unlike ordinals, this order is the same in every process. */
static int nth_on_bus(const struct cuda_driver *cuda, int count, int n)
{
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int before = 0;
        for (int other = 0; other < count; other++)
            before += pci_place(cuda, other) < pci_place(cuda, ordinal);
        if (before == n % count)
            return ordinal;
    }
    return 0;
}

bool bench_gpu_open(struct bench_gpu *gpu, int rank)
{
    const struct cuda_driver *cuda = cuda_driver(&gpu->why);
    CUcontext context;
    int count;
    if (!cuda || !cuda_succeeded(cuda->DeviceGetCount(&count), "cuDeviceGetCount", &gpu->why))
        return false;
    gpu->ordinal = nth_on_bus(cuda, count, rank);
    if (!cuda_succeeded(cuda->DevicePrimaryCtxRetain(&context, gpu->ordinal),
                        "cuDevicePrimaryCtxRetain", &gpu->why))
        return false;
    gpu->cuda = cuda;
    return GPU_CALL(gpu, CtxSetCurrent, context);
}

void bench_gpu_close(struct bench_gpu *gpu)
{
    if (gpu->cuda)
        gpu->cuda->DevicePrimaryCtxRelease(gpu->ordinal);
}

bool bench_gpu_alloc(struct bench_gpu *gpu, size_t bytes, char **buffer)
{
    CUdeviceptr address;
    if (!GPU_CALL(gpu, MemAlloc, &address, bytes))
        return false;
    *buffer = (char *)address;
    return true;
}

void bench_gpu_free(struct bench_gpu *gpu, char *buffer)
{
    gpu->cuda->MemFree((uintptr_t)buffer);
}

bool bench_gpu_copy(struct bench_gpu *gpu, void *to, const void *from, size_t bytes)
{
    return !bytes || GPU_CALL(gpu, Memcpy, (uintptr_t)to, (uintptr_t)from, bytes);
}

#else

/* No GPU opens, so nothing is ever allocated or copied. */
bool bench_gpu_open(struct bench_gpu *gpu, int rank)
{
    (void)rank;
    return cuda_driver(&gpu->why);
}

void bench_gpu_close(struct bench_gpu *gpu)
{
    (void)gpu;
}

bool bench_gpu_alloc(struct bench_gpu *gpu, size_t bytes, char **buffer)
{
    (void)gpu, (void)bytes, (void)buffer;
    abort();
}

void bench_gpu_free(struct bench_gpu *gpu, char *buffer)
{
    (void)gpu, (void)buffer;
    abort();
}

bool bench_gpu_copy(struct bench_gpu *gpu, void *to, const void *from, size_t bytes)
{
    (void)gpu, (void)to, (void)from, (void)bytes;
    abort();
}

#endif
