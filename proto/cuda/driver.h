/* The CUDA driver, loaded at run time, so that one binary serves hosts with and without a GPU.
 * Signatures change between releases, so each call is asked for at the version named here. */
#pragma once

#include <stdbool.h>

#include "proto/support/text.h"

#ifdef COLLD_CUDA_TOOLKIT
#include <cuda.h>
#include <cudaTypedefs.h>

/* clang-format off */
#define EACH_CUDA_CALL(X)                                                                          \
    X(Init, 2000) X(DriverGetVersion, 2020) X(GetErrorName, 6000) X(GetErrorString, 6000)          \
    X(DeviceGet, 2000) X(DeviceGetCount, 2000) X(DeviceGetName, 2000) X(DeviceGetUuid, 11040)      \
    X(DeviceTotalMem, 3020) X(DeviceGetAttribute, 2000) X(DeviceCanAccessPeer, 4000)               \
    X(DevicePrimaryCtxRetain, 7000) X(DevicePrimaryCtxRelease, 11000)                              \
    X(DevicePrimaryCtxGetState, 7000)                                                              \
    X(CtxPushCurrent, 4000) X(CtxPopCurrent, 4000) X(CtxSetCurrent, 4000) X(CtxGetCurrent, 4000)   \
    X(CtxGetDevice, 2000) X(CtxSynchronize, 2000) X(CtxEnablePeerAccess, 4000)                     \
    X(ModuleLoadData, 2000) X(ModuleUnload, 2000) X(ModuleGetFunction, 2000) X(LaunchKernel, 4000) \
    X(MemGetInfo, 3020) X(MemAlloc, 3020) X(MemFree, 3020) X(MemGetAddressRange, 3020)             \
    X(MemAllocManaged, 6000) X(MemAllocAsync, 11020) X(MemFreeAsync, 11020)                        \
    X(MemHostAlloc, 2020) X(MemFreeHost, 2000) X(MemHostRegister, 6050) X(MemHostUnregister, 4000) \
    X(MemHostGetDevicePointer, 3020) X(PointerGetAttribute, 4000) X(PointerGetAttributes, 7000)    \
    X(IpcGetMemHandle, 4010) X(IpcOpenMemHandle, 11000) X(IpcCloseMemHandle, 4010)                 \
    X(MemGetAllocationGranularity, 10020) X(MemCreate, 10020) X(MemRelease, 10020)                 \
    X(MemAddressReserve, 10020) X(MemAddressFree, 10020) X(MemMap, 10020) X(MemUnmap, 10020)       \
    X(MemSetAccess, 10020) X(MemExportToShareableHandle, 10020)                                    \
    X(MemImportFromShareableHandle, 10020)                                                         \
    X(Memcpy, 4000) X(MemcpyAsync, 4000) X(MemcpyPeerAsync, 4000) X(MemcpyHtoD, 3020)              \
    X(MemcpyDtoH, 3020) X(MemcpyHtoDAsync, 3020) X(MemcpyDtoHAsync, 3020) X(MemcpyDtoDAsync, 3020) \
    X(MemsetD8Async, 3020) X(MemsetD32Async, 3020)                                                 \
    X(StreamCreate, 2000) X(StreamDestroy, 4000) X(StreamQuery, 2000) X(StreamSynchronize, 2000)   \
    X(StreamGetCtx, 9020) X(StreamWaitEvent, 3020) X(StreamWriteValue32, 11070)                    \
    X(StreamWaitValue32, 11070) X(StreamIsCapturing, 10000) X(StreamBeginCapture, 10010)           \
    X(StreamEndCapture, 10000) X(ThreadExchangeStreamCaptureMode, 10010) X(GraphDestroy, 10000)    \
    X(EventCreate, 2000) X(EventDestroy, 4000) X(EventRecord, 2000) X(EventQuery, 2000)            \
    X(EventSynchronize, 2000) X(EventElapsedTime, 2000) X(StreamGetId, 12000)
/* clang-format on */

/* The fields lack the prefix "cu", because cuda.h makes macros of those names. */
struct cuda_driver {
#define CUDA_DRIVER_FIELD(name, version) PFN_cu##name##_v##version name;
    EACH_CUDA_CALL(CUDA_DRIVER_FIELD)
#undef CUDA_DRIVER_FIELD
};

/* Whether `result` is success. If not, `why` becomes "`call` failed: NAME (description)". */
bool cuda_succeeded(CUresult result, const char *call, struct text *why);
#else
struct cuda_driver;
#endif

/* Loads and initialises the driver unless that has succeeded before, which creates no context. NULL
 * and the reason if there is no driver or GPU, or if the build had no CUDA Toolkit. */
const struct cuda_driver *cuda_driver(struct text *why);
