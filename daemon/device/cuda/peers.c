/* The driver can claim peer access where an IOMMU or a switch drops the writes, so a pair counts as
 * connected only once real data has crossed. */
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/device/cuda/gpu.h"

#define SAMPLE_BYTES 4096

struct side {
    struct gpu *gpu;
    CUdeviceptr buffer;
};

static bool drain(struct gpu *gpu, struct text *why)
{
    return gpu_check(gpu, gpu->set->cuda->StreamSynchronize(gpu->setup_stream),
                     "cuStreamSynchronize", why);
}

static bool write_sample(struct side side, const uint8_t *sample, struct text *why)
{
    struct gpu *gpu = side.gpu;
    const struct cuda_driver *cuda = gpu->set->cuda;
    return gpu_enter(gpu, why) &&
           gpu_check(gpu,
                     cuda->MemcpyHtoDAsync(side.buffer, sample, SAMPLE_BYTES, gpu->setup_stream),
                     "cuMemcpyHtoDAsync", why) &&
           drain(gpu, why);
}

static bool read_sample(struct side side, uint8_t *sample, struct text *why)
{
    struct gpu *gpu = side.gpu;
    const struct cuda_driver *cuda = gpu->set->cuda;
    return gpu_enter(gpu, why) &&
           gpu_check(gpu,
                     cuda->MemcpyDtoHAsync(sample, side.buffer, SAMPLE_BYTES, gpu->setup_stream),
                     "cuMemcpyDtoHAsync", why) &&
           drain(gpu, why);
}

static bool enable_access(struct gpu *from, struct gpu *to, struct text *why)
{
    const struct cuda_driver *cuda = from->set->cuda;
    int claimed = 0;
    if (cuda->DeviceCanAccessPeer(&claimed, from->device, to->device) || !claimed) {
        text_set(why, "they have no peer access");
        return false;
    }
    if (!gpu_enter(from, why))
        return false;
    CUresult result = cuda->CtxEnablePeerAccess(to->context, 0);
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
           gpu_check(from, result, "cuCtxEnablePeerAccess", why);
}

static bool data_crosses(struct side from, struct side to, uint8_t *samples, struct text *why)
{
    struct gpu *gpu = from.gpu;
    uint8_t *sent = samples;
    uint8_t *arrived = samples + SAMPLE_BYTES;
    random_bytes(samples, 2 * SAMPLE_BYTES);
    if (!enable_access(gpu, to.gpu, why) || !write_sample(to, arrived, why) ||
        !write_sample(from, sent, why) ||
        !gpu_check(gpu,
                   gpu->set->cuda->MemcpyPeerAsync(to.buffer, to.gpu->context, from.buffer,
                                                   gpu->context, SAMPLE_BYTES, gpu->setup_stream),
                   "cuMemcpyPeerAsync", why) ||
        !drain(gpu, why) || !read_sample(to, arrived, why))
        return false;
    text_set(why, "the driver claims peer access, but a test copy did not arrive intact");
    return memcmp(sent, arrived, SAMPLE_BYTES) == 0;
}

static void test_direction(struct side from, struct side to, uint8_t *samples)
{
    struct text why;
    bool direct = data_crosses(from, to, samples, &why);
    from.gpu->peers[to.gpu->index] = direct ? PEER_DIRECT : PEER_THROUGH_HOST;
    if (!direct)
        log_info("copies from %s to %s go through host memory: %s",
                 gpu_uuid_format(from.gpu->uuid).chars, gpu_uuid_format(to.gpu->uuid).chars,
                 why.chars);
}

static bool side_init(struct side *side, struct text *why)
{
    struct gpu *gpu = side->gpu;
    return gpu_enter(gpu, why) &&
           gpu_check(gpu, gpu->set->cuda->MemAlloc(&side->buffer, SAMPLE_BYTES), "cuMemAlloc", why);
}

bool peers_test(struct gpu *a, struct gpu *b, struct text *why)
{
    const struct cuda_driver *cuda = a->set->cuda;
    struct side sides[] = {{a}, {b}};
    void *samples = NULL;
    bool ready =
        side_init(&sides[0], why) && side_init(&sides[1], why) &&
        gpu_check(b, cuda->MemHostAlloc(&samples, 2 * SAMPLE_BYTES, CU_MEMHOSTALLOC_PORTABLE),
                  "cuMemHostAlloc", why);
    if (ready) {
        test_direction(sides[0], sides[1], samples);
        test_direction(sides[1], sides[0], samples);
        cuda->MemFreeHost(samples);
    }
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        cuda->CtxSetCurrent(sides[i].gpu->context);
        if (sides[i].buffer)
            cuda->MemFree(sides[i].buffer);
    }
    return ready;
}
