/* An all-reduce in the order of a CUDA stream. Run it with:
 *
 *     collctl run -n 4 -- build/examples/cuda/all_reduce
 *
 * With the runtime API it is the same: pass a cudaStream_t. */
#include <colld.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 1000000

static void check(colld_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", colld_last_error());
        exit(EXIT_FAILURE);
    }
}

static void check_cuda(CUresult result)
{
    const char *name = "CUDA failed";
    if (result) {
        cuGetErrorName(result, &name);
        fprintf(stderr, "%s\n", name);
        exit(EXIT_FAILURE);
    }
}

static void sum_ranks(colld_group *group, void *numbers, CUstream stream, unsigned *last)
{
    CUdeviceptr address = (uintptr_t)numbers;
    colld_request *request;
    colld_call call = {.flags = COLLD_CUDA, .stream = stream, .request = &request};

    /* None of these four waits for the GPU. */
    check_cuda(cuMemsetD32Async(address, colld_rank(group) + 1, COUNT, stream));
    check(colld_all_reduce(group, numbers, numbers, COUNT, COLLD_U32, COLLD_SUM, &call));
    check(colld_stream_wait(request, stream));
    check_cuda(
        cuMemcpyDtoHAsync(last, address + (COUNT - 1) * sizeof(*last), sizeof(*last), stream));

    /* A failure releases the stream too, so ask how the call went before trusting its result. */
    check_cuda(cuStreamSynchronize(stream));
    check(colld_wait(request, -1));
    colld_release(request);
}

int main(void)
{
    colld_client *client;
    colld_group *group;
    check(colld_connect(NULL, &client));
    check(colld_join_env(client, NULL, &group));

    int gpus;
    CUdevice device;
    CUcontext context;
    CUstream stream;
    check_cuda(cuInit(0));
    check_cuda(cuDeviceGetCount(&gpus));
    int ordinal = colld_rank(group) % gpus;
    check_cuda(cuDeviceGet(&device, ordinal));
    check_cuda(cuDevicePrimaryCtxRetain(&context, device));
    check_cuda(cuCtxSetCurrent(context));
    check_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

    void *numbers;
    unsigned *last;
    check(colld_alloc(client, ordinal, COUNT * sizeof(*last), &numbers));
    check_cuda(cuMemAllocHost((void **)&last, sizeof(*last)));
    sum_ranks(group, numbers, stream, last);
    printf("rank %d: the sum is %u\n", colld_rank(group), *last);

    check(colld_free(numbers));
    colld_disconnect(client);
    check_cuda(cuMemFreeHost(last));
    check_cuda(cuStreamDestroy(stream));
    check_cuda(cuDevicePrimaryCtxRelease(device));
    return EXIT_SUCCESS;
}
