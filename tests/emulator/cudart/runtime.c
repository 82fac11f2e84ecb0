/* As much of libcudart as PyTorch needs for tensors, streams and events, on the emulated driver.
 * NVIDIA's own needs a private interface of the real driver. The two APIs share their handles,
 * flags and error numbers. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>

#include "tests/emulator/cuda/state.h"

static _Thread_local cudaError_t last_error;

static cudaError_t note(CUresult result)
{
    if (result && result != CUDA_ERROR_NOT_READY)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

/* Each primary context is retained once, for good. */
static CUresult enter_device(int device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static CUcontext contexts[EMULATOR_GPUS_MAX];
    if (device < 0 || device >= EMULATOR_GPUS_MAX)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    CUresult result =
        contexts[device] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&contexts[device], device);
    pthread_mutex_unlock(&lock);
    return result ?: cuCtxSetCurrent(contexts[device]);
}

static CUresult enter(void)
{
    CUcontext context = NULL;
    return cuInit(0) ?: cuCtxGetCurrent(&context) ?: context ? CUDA_SUCCESS : enter_device(0);
}

#define WRAP(name, parameters, call)                                                               \
    cudaError_t name parameters                                                                    \
    {                                                                                              \
        return note(enter() ?: (call));                                                            \
    }
#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

/* clang-format off */
WRAP(cudaDeviceSynchronize, (void), cuCtxSynchronize())
WRAP(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest),
     (*least = 0, *greatest = -1, CUDA_SUCCESS))
WRAP(cudaMalloc, (void **data, size_t bytes), cuMemAlloc((CUdeviceptr *)data, bytes))
WRAP(cudaFree, (void *data), cuMemFree(ADDRESS(data)))
WRAP(cudaHostAlloc, (void **data, size_t bytes, unsigned flags), cuMemHostAlloc(data, bytes, flags))
WRAP(cudaFreeHost, (void *data), cuMemFreeHost(data))
WRAP(cudaMemGetInfo, (size_t *available, size_t *total), cuMemGetInfo(available, total))
WRAP(cudaMemcpy, (void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind),
     ((void)kind, cuMemcpy(ADDRESS(to), ADDRESS(from), bytes)))
WRAP(cudaMemcpyAsync,
     (void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream),
     ((void)kind, cuMemcpyAsync(ADDRESS(to), ADDRESS(from), bytes, stream)))
WRAP(cudaMemsetAsync, (void *to, int value, size_t bytes, cudaStream_t stream),
     cuMemsetD8Async(ADDRESS(to), (unsigned char)value, bytes, stream))
WRAP(cudaStreamCreateWithPriority, (cudaStream_t *stream, unsigned flags, int priority),
     cuStreamCreateWithPriority(stream, flags, priority))
WRAP(cudaStreamQuery, (cudaStream_t stream), cuStreamQuery(stream))
WRAP(cudaStreamSynchronize, (cudaStream_t stream), cuStreamSynchronize(stream))
WRAP(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
     cuStreamWaitEvent(stream, event, flags))
WRAP(cudaStreamIsCapturing, (cudaStream_t stream, enum cudaStreamCaptureStatus *status),
     cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status))
WRAP(cudaThreadExchangeStreamCaptureMode, (enum cudaStreamCaptureMode *mode),
     cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode))
WRAP(cudaEventCreateWithFlags, (cudaEvent_t *event, unsigned flags), cuEventCreate(event, flags))
WRAP(cudaEventDestroy, (cudaEvent_t event), cuEventDestroy(event))
WRAP(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), cuEventRecord(event, stream))
WRAP(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
     flags ? CUDA_ERROR_NOT_SUPPORTED : cuEventRecord(event, stream))
WRAP(cudaEventQuery, (cudaEvent_t event), cuEventQuery(event))
WRAP(cudaEventSynchronize, (cudaEvent_t event), cuEventSynchronize(event))
WRAP(cudaEventElapsedTime, (float *milliseconds, cudaEvent_t start, cudaEvent_t end),
     cuEventElapsedTime(milliseconds, start, end))
/* clang-format on */

cudaError_t cudaGetDeviceCount(int *count)
{
    return note(cuInit(0) ?: cuDeviceGetCount(count));
}

cudaError_t cudaSetDevice(int device)
{
    return note(cuInit(0) ?: enter_device(device));
}

/* It makes no context. */
cudaError_t cudaGetDevice(int *device)
{
    CUcontext context = NULL;
    *device = 0;
    return note(cuInit(0) ?: cuCtxGetCurrent(&context) ?: context ? cuCtxGetDevice(device) : 0);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    return note(cuInit(0) ?: cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){.major = 9,
                                          .warpSize = 32,
                                          .multiProcessorCount = 2,
                                          .maxThreadsPerBlock = 1024,
                                          .maxThreadsPerMultiProcessor = 2048,
                                          .maxThreadsDim = {1024, 1024, 64},
                                          .maxGridSize = {INT32_MAX, 65535, 65535}};
    return note(cuInit(0)
                    ?: cuDeviceGetName(properties->name, sizeof(properties->name), device)
                    ?: cuDeviceGetUuid(&properties->uuid, device)
                       ?: cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&attributes->type, &attributes->device};
    *attributes = (struct cudaPointerAttributes){0};
    return note(enter() ?: cuPointerGetAttributes(2, names, values, ADDRESS(pointer)));
}

/* Its name and its other parameters change from one toolkit to the next. */
cudaError_t
get_capture_info(cudaStream_t stream,
                 enum cudaStreamCaptureStatus *status) __asm__("cudaStreamGetCaptureInfo");
cudaError_t get_capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return note(cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error)
{
    const char *name;
    return cuGetErrorName((CUresult)error, &name) ? "an unknown error" : name;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return cudaGetErrorName(error);
}
