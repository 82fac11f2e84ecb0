/* Opening a GPU: its context, kernels and streams, and what it can do with its peers. */
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/cuda/kernel_launch.h"
#include "daemon/device/cuda/runner.h"

static bool get_attribute(struct gpu *gpu, CUdevice_attribute name, int *value, struct text *why)
{
    return gpu_check(gpu, gpu->set->cuda->DeviceGetAttribute(value, name, gpu->device),
                     "cuDeviceGetAttribute", why);
}

bool gpu_uses_mps(const struct gpu *gpu)
{
    int mps = 0; /* drivers before 12.3 do not know the attribute */
    gpu->set->cuda->DeviceGetAttribute(&mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, gpu->device);
    return mps;
}

static bool driver_suits_kernels(struct gpu *gpu, struct text *why)
{
    int version;
    if (!gpu_check(gpu, gpu->set->cuda->DriverGetVersion(&version), "cuDriverGetVersion", why))
        return false;
    text_set(why,
             "its driver supports CUDA %d.%d, and its kernels were built with CUDA %d; update "
             "the driver, or build with an older toolkit",
             version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
    return version / 1000 >= CUDA_VERSION / 1000;
}

static bool can_be_shared(struct gpu *gpu, struct text *why)
{
    int mode;
    if (!get_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, &mode, why))
        return false;
    if (mode == CU_COMPUTEMODE_DEFAULT ||
        (mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && gpu_uses_mps(gpu)))
        return true;
    text_set(why, "the GPU's compute mode is exclusive or prohibited, so the daemon cannot share "
                  "it with its clients; set the mode to DEFAULT, or run MPS");
    return false;
}

static bool load_kernels(struct gpu *gpu, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    int multiprocessors;
    if (!get_attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &multiprocessors, why) ||
        !gpu_check(gpu, cuda->ModuleLoadData(&gpu->module, kernel_image), "cuModuleLoadData", why))
        return false;
    gpu->multiprocessors = (unsigned)multiprocessors;
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        if (!gpu_check(gpu, cuda->ModuleGetFunction(&gpu->kernels[i], gpu->module, kernel_names[i]),
                       "cuModuleGetFunction", why))
            return false;
    return true;
}

static bool make_stream(struct gpu *gpu, CUstream *stream, struct text *why)
{
    return gpu_check(gpu, gpu->set->cuda->StreamCreate(stream, CU_STREAM_NON_BLOCKING),
                     "cuStreamCreate", why);
}

static bool make_streams(struct gpu *gpu, struct text *why)
{
    for (uint32_t i = 0; i < ALL_STREAMS; i++)
        if ((i < gpu->set->setup.copy_streams || i >= STREAM_UPLOAD) &&
            !make_stream(gpu, &gpu->streams[i], why))
            return false;
    return make_stream(gpu, &gpu->setup_stream, why);
}

static bool meet_peers(struct gpu *gpu, struct text *why)
{
    struct gpu_set *set = gpu->set;
    for (struct gpu *peer = set->gpus; peer < set->gpus + set->count; peer++) {
        if (!peer->open)
            continue;
        if (!peers_test(gpu, peer, why))
            return false;
        if (!gpus_are_peers(gpu, peer) && !bounces_init(gpu, why))
            return false;
    }
    return true;
}

bool gpu_open(struct gpu *gpu, struct text *why)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    gpu->open = driver_suits_kernels(gpu, why) && can_be_shared(gpu, why) &&
                gpu_check(gpu, cuda->DevicePrimaryCtxRetain(&gpu->context, gpu->device),
                          "cuDevicePrimaryCtxRetain", why) &&
                gpu_enter(gpu, why) && load_kernels(gpu, why) && make_streams(gpu, why) &&
                runners_init(gpu, why) && meet_peers(gpu, why);
    if (gpu->open)
        log_info("opened %s", gpu_uuid_format(gpu->uuid).chars);
    else
        gpu_close(gpu);
    return gpu->open;
}

void gpu_close(struct gpu *gpu)
{
    const struct cuda_driver *cuda = gpu->set->cuda;
    if (!gpu->context)
        return;
    cuda->CtxSetCurrent(gpu->context);
    memory_unshare(gpu);
    bounces_fini(gpu);
    runners_fini(gpu);
    for (size_t i = 0; i < ALL_STREAMS; i++)
        if (gpu->streams[i])
            cuda->StreamDestroy(gpu->streams[i]);
    if (gpu->setup_stream)
        cuda->StreamDestroy(gpu->setup_stream);
    if (gpu->module)
        cuda->ModuleUnload(gpu->module);
    cuda->CtxSetCurrent(NULL);
    cuda->DevicePrimaryCtxRelease(gpu->device);
    for (uint32_t i = 0; i < gpu->set->count; i++)
        gpu->peers[i] = gpu->set->gpus[i].peers[gpu->index] = PEER_UNTESTED;
    memset(gpu->streams, 0, sizeof(gpu->streams));
    gpu->setup_stream = NULL;
    gpu->module = NULL;
    gpu->context = NULL;
    gpu->open = false;
}
