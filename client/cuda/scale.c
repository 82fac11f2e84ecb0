/* A call's `scale`: a kernel on the caller's stream takes the place of the staged input's copy. */
#include "client/cuda/scale_args.h"
#include "client/cuda/state.h"

/* About as many as a large GPU holds at once. Threads loop over the rest. */
#define BLOCKS_MAX 1024

extern const char scale_image[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "scale_image: .incbin \"scale.fatbin\"\n"
        ".popsection");

static bool load(struct cuda_client *cuda, struct context *context, struct text *why)
{
    const struct cuda_driver *driver = cuda->driver;
    pthread_mutex_lock(&cuda->growing);
    bool loaded =
        (context->module || cuda_succeeded(driver->ModuleLoadData(&context->module, scale_image),
                                           "cuModuleLoadData", why)) &&
        (context->scale || cuda_succeeded(driver->ModuleGetFunction(
                                              &context->scale, context->module, SCALE_KERNEL_NAME),
                                          "cuModuleGetFunction", why));
    pthread_mutex_unlock(&cuda->growing);
    return loaded;
}

/* Turns a pointer into an address that the kernel may load from. */
static colld_status reach(const struct cuda_client *cuda, const struct context *context,
                          const char *name, uint64_t *address, unsigned size, struct text *why)
{
    struct allocation allocation;
    const void *pointer = (const void *)(uintptr_t)*address;
    colld_status status = allocation_of(cuda->driver, name, pointer, size, &allocation, why);
    if (status)
        return status;
    if (allocation.pinned)
        *address = allocation.address;
    if (*address % size)
        text_set(why, "%s (%p) must be aligned to %u bytes in a call that scales", name, pointer,
                 size);
    else if (!*address ||
             (!allocation.pinned && !allocation.managed && allocation.device != context->device))
        text_set(why, "%s (%p) is not within reach of CUDA device %d, which has the stream", name,
                 pointer, context->device);
    else
        return COLLD_OK;
    return COLLD_ERR_INVALID;
}

colld_status scale_prepare(struct cuda_client *cuda, struct context *context,
                           const colld_call *options, struct scale_args *args, struct text *why)
{
    unsigned size = type_size(args->type);
    colld_status status = reach(cuda, context, "the input", &args->in, size, why);
    if (!status && options->flags & COLLD_SCALE_ON_GPU) {
        args->factor_address = device_address(options->scale);
        status = reach(cuda, context, "the scale", &args->factor_address, size, why);
    } else {
        memcpy(&args->factor, options->scale, size);
    }
    return status ? status : load(cuda, context, why) ? COLLD_OK : COLLD_ERR_DEVICE;
}

bool scale_launch(const struct cuda_client *cuda, const struct context *context, CUstream stream,
                  struct scale_args *args, struct text *why)
{
    uint64_t blocks =
        args->count * type_size(args->type) / SCALE_PACKET_BYTES / SCALE_BLOCK_THREADS + 1;
    return cuda_succeeded(cuda->driver->LaunchKernel(
                              context->scale, blocks < BLOCKS_MAX ? (unsigned)blocks : BLOCKS_MAX,
                              1, 1, SCALE_BLOCK_THREADS, 1, 1, 0, stream, (void *[]){args}, NULL),
                          "cuLaunchKernel", why);
}
