/* An ordinary NCCL program, which the test links against NVIDIA's library.
 * Usage: linked RANK SIZE ID_FILE GPUS */
#include <cuda.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT 1000
#define RANKS_MAX 8

static void check(int result, const char *call)
{
    if (!result)
        return;
    fprintf(stderr, "%s gave %d: %s\n", call, result, ncclGetLastError(NULL));
    exit(EXIT_FAILURE);
}
#define CHECK(call) check((int)(call), #call)

static ncclUniqueId exchange_id(int rank, const char *path)
{
    ncclUniqueId id;
    if (rank == 0) {
        CHECK(ncclGetUniqueId(&id));
        FILE *file = fopen(path, "wb");
        CHECK(!file || fwrite(&id, sizeof(id), 1, file) != 1 || fclose(file));
    }
    for (size_t got = rank == 0; !got; usleep(1000)) {
        FILE *file = fopen(path, "rb");
        got = file ? fread(&id, sizeof(id), 1, file) : 0;
        CHECK(file && fclose(file));
    }
    return id;
}

static void expect(const float *buffer, int blocks, int scale, int offset, int step)
{
    static float got[RANKS_MAX * COUNT];
    CHECK(cuCtxSynchronize());
    CHECK(cuMemcpyDtoH(got, (CUdeviceptr)buffer, (size_t)blocks * COUNT * sizeof(float)));
    for (int i = 0; i < blocks * COUNT; i++) {
        int wanted = i % COUNT * scale + offset + i / COUNT * step;
        CHECK(got[i] != (float)wanted);
    }
}

static void compute(ncclComm_t comm, int rank, int size, const float *in, float *out)
{
    CUstream stream;
    CUevent launched;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuEventCreate(&launched, CU_EVENT_DISABLE_TIMING));
    CHECK(ncclAllReduce(in, out, COUNT, ncclFloat, ncclSum, comm, stream));
    expect(out, 1, size, size * (size - 1) / 2, 0);

    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.launchCompletionEvent = launched;
    config.userProfilerTag = 1;
    CHECK(ncclAllGatherConfig(in, out, COUNT, ncclFloat, comm, stream, &config));
    CHECK(cuEventSynchronize(launched));
    expect(out, size, 1, 0, 1);

    CHECK(ncclGroupStart());
    CHECK(ncclSend(in, COUNT, ncclFloat, (rank + 1) % size, comm, stream));
    CHECK(pncclRecv(out, COUNT, ncclFloat, (rank + size - 1) % size, comm, stream));
    CHECK(ncclGroupEnd());
    expect(out, 1, 1, (rank + size - 1) % size, 0);

    CHECK(ncclSignal(0, 0, 0, 0, comm, stream) != ncclInvalidUsage);
    CHECK(cuEventDestroy(launched));
    CHECK(cuStreamDestroy(stream));
}

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv)
{
    CHECK(argc != 5);
    int rank = number(argv[1]);
    int size = number(argv[2]);
    CUcontext context;
    CHECK(size < 1 || size > RANKS_MAX);
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, rank % number(argv[4])));
    CHECK(cuCtxSetCurrent(context));

    int version;
    ncclComm_t comm;
    CHECK(ncclGetVersion(&version) || version != NCCL_VERSION_CODE);
    CHECK(ncclCommInitRank(&comm, size, exchange_id(rank, argv[3]), rank));

    float numbers[COUNT];
    CUdeviceptr in;
    void *out;
    for (int i = 0; i < COUNT; i++)
        numbers[i] = (float)(i + rank);
    CHECK(cuMemAlloc(&in, sizeof(numbers)));
    CHECK(cuMemcpyHtoD(in, numbers, sizeof(numbers)));
    CHECK(cuCtxSynchronize());
    CHECK(ncclMemAlloc(&out, (size_t)size * sizeof(numbers)));
    compute(comm, rank, size, (const float *)in, out);
    CHECK(ncclMemFree(out));
    CHECK(ncclCommDestroy(comm));
    printf("rank %d is right\n", rank);
    return 0;
}
