/* The other calls that PyTorch links to. To ignore arguments is harmless in the C ABI, so none is
 * declared. */
#include <stdio.h>

#define NOT_SUPPORTED 801

static long refuse(const char *name)
{
    fprintf(stderr, "emulated CUDA: %s is not emulated\n", name);
    return NOT_SUPPORTED;
}

#define ANSWER(name, result)                                                                       \
    long name(void);                                                                               \
    long name(void)                                                                                \
    {                                                                                              \
        return result;                                                                             \
    }
#define IGNORE(name) ANSWER(name, 0)
#define REFUSE(name) ANSWER(name, refuse(#name))

/* clang-format off */
/* The emulator cannot run a program's own kernels, so tests make their data on the CPU. */
IGNORE(__cudaRegisterFatBinary) IGNORE(__cudaRegisterFatBinaryEnd) IGNORE(__cudaUnregisterFatBinary)
IGNORE(__cudaRegisterFunction) IGNORE(__cudaRegisterVar) IGNORE(__cudaInitModule)
IGNORE(__cudaPushCallConfiguration) IGNORE(__cudaPopCallConfiguration) IGNORE(__cudaGetKernel)
IGNORE(__cudaLaunchKernel) IGNORE(cudaLaunchKernel)

REFUSE(cudaDeviceCanAccessPeer) REFUSE(cudaDeviceEnablePeerAccess)
REFUSE(cudaDeviceGetDefaultMemPool) REFUSE(cudaDeviceGetGraphMemAttribute)
REFUSE(cudaDeviceGetPCIBusId) REFUSE(cudaDeviceSetGraphMemAttribute) REFUSE(cudaEventCreate)
REFUSE(cudaFreeAsync) REFUSE(cudaFuncGetAttributes) REFUSE(cudaFuncSetAttribute)
REFUSE(cudaGetDriverEntryPointByVersion) REFUSE(cudaGetSymbolAddress) REFUSE(cudaGraphAddNode)
REFUSE(cudaGraphConditionalHandleCreate) REFUSE(cudaGraphDebugDotPrint) REFUSE(cudaGraphDestroy)
REFUSE(cudaGraphExecDestroy) REFUSE(cudaGraphGetNodes) REFUSE(cudaGraphInstantiate)
REFUSE(cudaGraphInstantiateWithFlags) REFUSE(cudaGraphLaunch) REFUSE(cudaGraphNodeGetDependencies)
REFUSE(cudaGraphRetainUserObject) REFUSE(cudaHostRegister) REFUSE(cudaHostUnregister)
REFUSE(cudaIpcCloseMemHandle) REFUSE(cudaIpcGetEventHandle) REFUSE(cudaIpcGetMemHandle)
REFUSE(cudaIpcOpenEventHandle) REFUSE(cudaIpcOpenMemHandle) REFUSE(cudaKernelSetAttributeForDevice)
REFUSE(cudaLaunchCooperativeKernel) REFUSE(cudaLaunchHostFunc) REFUSE(cudaLaunchKernelExC)
REFUSE(cudaLibraryGetGlobal) REFUSE(cudaLibraryGetKernel) REFUSE(cudaLibraryGetKernelCount)
REFUSE(cudaLibraryGetManaged) REFUSE(cudaLibraryGetUnifiedFunction) REFUSE(cudaLibraryLoadData)
REFUSE(cudaLibraryLoadFromFile) REFUSE(cudaLibraryUnload) REFUSE(cudaMallocAsync)
REFUSE(cudaMallocHost) REFUSE(cudaMallocManaged) REFUSE(cudaMemPoolGetAttribute)
REFUSE(cudaMemPoolSetAccess) REFUSE(cudaMemPoolSetAttribute) REFUSE(cudaMemPoolTrimTo)
REFUSE(cudaMemcpy2DAsync) REFUSE(cudaMemcpyPeerAsync) REFUSE(cudaMemcpyToSymbol) REFUSE(cudaMemset)
REFUSE(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
REFUSE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags) REFUSE(cudaProfilerStart)
REFUSE(cudaProfilerStop) REFUSE(cudaStreamAddCallback) REFUSE(cudaStreamBeginCapture)
REFUSE(cudaStreamBeginCaptureToGraph) REFUSE(cudaStreamCreate) REFUSE(cudaStreamCreateWithFlags)
REFUSE(cudaStreamDestroy) REFUSE(cudaStreamEndCapture) REFUSE(cudaStreamGetPriority)
REFUSE(cudaStreamUpdateCaptureDependencies) REFUSE(cudaUserObjectCreate)
REFUSE(cudaUserObjectRelease)
