/* Finding calls by name and version, and the names of errors. */
#include <cudaTypedefs.h>
#include <string.h>

#include "proto/cuda/driver.h"
#include "tests/emulator/cuda/driver.h"

struct symbol {
    const char *name;
    int version;
    void *address;
};

/* The compiler checks each of our functions against NVIDIA's type for that version. */
#define SYMBOL(name, version) {"cu" #name, version, 1 ? cu##name : (PFN_cu##name##_v##version)0},

/* clang-format off */
static const struct symbol symbols[] = {
    EACH_CUDA_CALL(SYMBOL)
    SYMBOL(GetProcAddress, 12000) SYMBOL(CtxDestroy, 4000) SYMBOL(MemAllocHost, 3020)
    SYMBOL(MemcpyDtoD, 3020) SYMBOL(MemsetD8, 3020) SYMBOL(MemsetD32, 3020)
    SYMBOL(StreamCreateWithPriority, 5050)
    /* From these versions on, the names stand for other signatures. */
    {"cuCtxGetDevice", 13000}, {"cuCtxSynchronize", 13000}, {"cuStreamGetCtx", 12050},
};

#define ERROR(name) {CUDA_ERROR_##name, "CUDA_ERROR_" #name}
static const struct {
    CUresult code;
    const char *name;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"}, ERROR(INVALID_VALUE), ERROR(OUT_OF_MEMORY),
    ERROR(NOT_INITIALIZED), ERROR(NO_DEVICE), ERROR(INVALID_DEVICE), ERROR(INVALID_IMAGE),
    ERROR(INVALID_CONTEXT), ERROR(NO_BINARY_FOR_GPU), ERROR(ECC_UNCORRECTABLE),
    ERROR(PEER_ACCESS_UNSUPPORTED), ERROR(OPERATING_SYSTEM), ERROR(INVALID_HANDLE),
    ERROR(ILLEGAL_STATE), ERROR(NOT_FOUND), ERROR(NOT_READY), ERROR(ILLEGAL_ADDRESS),
    ERROR(LAUNCH_TIMEOUT), ERROR(PEER_ACCESS_ALREADY_ENABLED), ERROR(CONTEXT_IS_DESTROYED),
    ERROR(ASSERT), ERROR(HOST_MEMORY_ALREADY_REGISTERED), ERROR(HOST_MEMORY_NOT_REGISTERED),
    ERROR(MISALIGNED_ADDRESS), ERROR(LAUNCH_FAILED), ERROR(NOT_PERMITTED), ERROR(NOT_SUPPORTED),
    ERROR(STREAM_CAPTURE_UNSUPPORTED), ERROR(STREAM_CAPTURE_INVALIDATED),
    ERROR(STREAM_CAPTURE_IMPLICIT), ERROR(MPS_CLIENT_TERMINATED), ERROR(UNKNOWN),
};
/* clang-format on */

static CUresult not_emulated(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    /* Some libraries refuse a driver that lacks any call that they know. */
    bool has_all = setting("EMULATOR_ALL_CALLS", 0);
    if ((version > CUDA_VERSION && !has_all) || flags > CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    struct symbol best = {0};
    for (size_t i = 0; i < sizeof(symbols) / sizeof(symbols[0]); i++)
        if (strcmp(name, symbols[i].name) == 0 && symbols[i].version <= version &&
            symbols[i].version > best.version)
            best = symbols[i];
    if (!best.address && has_all)
        best.address = not_emulated;
    *address = best.address;
    if (status)
        *status = best.address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = NULL;
    for (size_t i = 0; i < sizeof(errors) / sizeof(errors[0]); i++)
        if (errors[i].code == error)
            *name = errors[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **description)
{
    CUresult result = cuGetErrorName(error, description);
    if (!result)
        *description = "from the emulated driver";
    return result;
}
