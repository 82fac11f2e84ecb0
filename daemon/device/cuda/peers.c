/* The driver can claim peer access where an IOMMU or a switch drops the writes, so a pair counts as
 * connected only once real data has crossed in every way that calls use: a kernel's loads, a
 * kernel's stores and a copy, on the kind of memory that colld_alloc gives. */
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/device/cuda/kernel_launch.h"
#include "daemon/device/cuda/runner.h"
#include "proto/cuda/mapping.h"

#define SAMPLE_BYTES ((size_t)4096)

/* The parts of each side's memory. */
enum { ORIGINAL, STORED, COPIED, PARTS };

struct side {
    struct gpu *gpu;
    char *memory;
};

static bool drain(struct gpu *gpu, struct text *why)
{
    return gpu_check(gpu, gpu->set->cuda->StreamSynchronize(gpu->setup_stream),
                     "cuStreamSynchronize", why);
}

static bool copy(struct gpu *gpu, void *to, const void *from, size_t parts, struct text *why)
{
    return gpu_enter(gpu, why) &&
           gpu_check(gpu,
                     gpu->set->cuda->MemcpyAsync(device_address(to), device_address(from),
                                                 parts * SAMPLE_BYTES, gpu->setup_stream),
                     "cuMemcpyAsync", why) &&
           drain(gpu, why);
}

static bool enable_access(struct gpu *from, struct side to, struct text *why)
{
    const struct cuda_driver *cuda = from->set->cuda;
    int claimed = 0;
    size_t bytes;
    if (cuda->DeviceCanAccessPeer(&claimed, from->device, to.gpu->device) || !claimed) {
        text_set(why, "they have no peer access");
        return false;
    }
    if (!gpu_enter(from, why))
        return false;
    CUresult result = cuda->CtxEnablePeerAccess(to.gpu->context, 0);
    return (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
            gpu_check(from, result, "cuCtxEnablePeerAccess", why)) &&
           gpu_check(from,
                     cuda->PointerGetAttribute(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                               device_address(to.memory)),
                     "cuPointerGetAttribute", why) &&
           cuda_grant(cuda, from->device, device_address(to.memory), bytes, why);
}

/* Loads the original from the other side, and stores it on both. */
static bool run_kernel(struct side from, struct side to, struct text *why)
{
    const struct job_operand operands[] = {
        {to.memory}, {from.memory}, {to.memory + STORED * SAMPLE_BYTES}};
    const struct pass pass = {
        .type = COLLD_U8, .sources = 1, .targets = 2, .count = SAMPLE_BYTES, .operands = operands};
    struct kernel_launch launch;
    return gpu_enter(from.gpu, why) && kernel_launch_prepare(&launch, &pass, 1, why) &&
           launch_kernel(from.gpu, &launch, from.gpu->setup_stream, why);
}

static bool data_crosses(struct side from, struct side to, char *samples, struct text *why)
{
    random_bytes(samples, PARTS * SAMPLE_BYTES);
    if (!enable_access(from.gpu, to, why) || !copy(to.gpu, to.memory, samples, PARTS, why) ||
        !run_kernel(from, to, why) ||
        !copy(from.gpu, to.memory + COPIED * SAMPLE_BYTES, from.memory, 1, why) ||
        !copy(to.gpu, samples, to.memory, PARTS, why))
        return false;
    text_set(why, "the driver claims peer access, but a test copy did not arrive intact");
    return memcmp(samples, samples + STORED * SAMPLE_BYTES, SAMPLE_BYTES) == 0 &&
           memcmp(samples, samples + COPIED * SAMPLE_BYTES, SAMPLE_BYTES) == 0;
}

static bool test_direction(struct side from, struct side to, char *samples)
{
    struct text why;
    bool direct = data_crosses(from, to, samples, &why) && memory_share(to.gpu, from.gpu, &why);
    if (!direct)
        log_info("copies from %s to %s go through host memory: %s",
                 gpu_uuid_format(from.gpu->uuid).chars, gpu_uuid_format(to.gpu->uuid).chars,
                 why.chars);
    return direct;
}

bool peers_test(struct gpu *a, struct gpu *b, struct text *why)
{
    struct side sides[] = {{a}, {b}};
    char *samples = gpu_scratch_new(a, PARTS * SAMPLE_BYTES, true, why);
    bool ready = samples;
    for (size_t i = 0; ready && i < COUNT_OF(sides); i++)
        ready = (sides[i].memory = gpu_scratch_new(sides[i].gpu, PARTS * SAMPLE_BYTES, false, why));
    if (ready) {
        bool there = test_direction(sides[0], sides[1], samples);
        bool back = test_direction(sides[1], sides[0], samples);
        a->peers[b->index] = b->peers[a->index] = there && back ? PEER_DIRECT : PEER_THROUGH_HOST;
    }
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (sides[i].memory)
            gpu_scratch_free(sides[i].gpu, sides[i].memory);
    if (samples)
        gpu_scratch_free(a, samples);
    return ready;
}
