/* Modules and launches. Any fat binary stands for colld's, whose kernels are built in. */
#include <stdlib.h>
#include <string.h>

#include "daemon/device/cuda/kernel_lane.h"
#include "tests/emulator/cuda/kernels.h"
#include "tests/emulator/cuda/memory.h"

#define FATBIN_MAGIC 0xba55ed50U

#define NAME(name, index) [index] = #name,
#define KERNEL_SCALE KERNEL_COUNT
static const char *const names[] = {EACH_KERNEL(NAME)[KERNEL_SCALE] = SCALE_KERNEL_NAME};

struct CUfunc_st {
    CUmodule module;
    unsigned kernel;
};

struct CUmod_st {
    CUcontext context;
    bool launched;
    struct CUfunc_st functions[KERNEL_SCALE + 1];
};

struct launch {
    struct work work;
    unsigned kernel;
    uint64_t threads;
    struct kernel_args args;
    struct scale_args scale;
    struct span spans[KERNEL_OPERANDS_MAX];
};

static CUresult load(CUmodule *module, const void *image)
{
    uint32_t magic;
    memcpy(&magic, image, sizeof(magic));
    if (magic != FATBIN_MAGIC)
        return CUDA_ERROR_INVALID_IMAGE;
    if (setting("EMULATOR_DRIVER_VERSION", CUDA_VERSION) / 1000 < CUDA_VERSION / 1000)
        return CUDA_ERROR_INVALID_IMAGE;
    *module = object_new(EMULATOR_MODULE, sizeof(**module));
    (*module)->context = context_current();
    return CUDA_SUCCESS;
}

static CUresult unload(CUmodule module)
{
    if (module->context != context_current())
        return CUDA_ERROR_INVALID_HANDLE;
    object_retire(EMULATOR_MODULE, module);
    free(module);
    return queue_drain(context_current());
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    for (unsigned kernel = 0; kernel <= KERNEL_SCALE; kernel++) {
        if (strcmp(name, names[kernel]) == 0) {
            *function = &module->functions[kernel];
            **function = (struct CUfunc_st){module, kernel};
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

/* Gives the address at which the CPU finds one of the launch's spans. */
static bool resolve(struct launch *launch, unsigned span, unsigned access, uint64_t *address)
{
    struct view view;
    if (memory_view(&view, launch->work.stream->context, launch->spans[span], access) || view.lost)
        return false;
    *address = (uintptr_t)view.bytes | (uint64_t)view.mask << KERNEL_MASK_SHIFT;
    return true;
}

static enum progress run_launch(struct work *work)
{
    struct launch *launch = (struct launch *)work;
    struct kernel_args *args = &launch->args;
    for (unsigned i = 0; i < work->span_count; i++)
        if (!resolve(launch, i,
                     i % (args->sources + args->targets) < args->sources ? 0 : ACCESS_WRITE,
                     &args->addresses[i]))
            return WORK_DONE;
    if (!kernel_emulate(launch->kernel, args, launch->threads))
        poison(CUDA_ERROR_MISALIGNED_ADDRESS, "%s made a misaligned access", names[launch->kernel]);
    return WORK_DONE;
}

static enum progress run_scale(struct work *work)
{
    struct launch *launch = (struct launch *)work;
    struct scale_args *args = &launch->scale;
    if (resolve(launch, 0, 0, &args->in) && resolve(launch, 1, ACCESS_WRITE, &args->out) &&
        (!args->factor_address || resolve(launch, 2, 0, &args->factor_address)) &&
        !scale_emulate(args, launch->threads))
        poison(CUDA_ERROR_MISALIGNED_ADDRESS, "%s made a misaligned access", names[launch->kernel]);
    return WORK_DONE;
}

static void take_scale(struct launch *launch, const struct scale_args *args)
{
    unsigned size = type_size(args->type);
    launch->scale = *args;
    launch->spans[0] = (struct span){args->in, args->count * size};
    launch->spans[1] = (struct span){args->out, args->count * size};
    launch->spans[2] = (struct span){args->factor_address, size};
    launch->work.run = run_scale;
    launch->work.spans = launch->spans;
    launch->work.span_count = args->factor_address ? 3 : 2;
}

static void find_spans(struct launch *launch)
{
    const struct kernel_args *args = &launch->args;
    uint64_t each = (uint64_t)args->sources + args->targets;
    uint64_t operands = each * args->passes;
    unsigned size = type_size(launch->kernel);
    if (!args->passes || !args->sources || !args->targets || operands > KERNEL_OPERANDS_MAX ||
        args->count > UINT64_MAX / 8 || args->head > args->count ||
        args->packets > (args->count - args->head) / (KERNEL_PACKET_BYTES / size))
        undefined("the arguments of %s contradict each other", names[launch->kernel]);
    for (unsigned i = 0; i < operands; i++) {
        uint64_t like = i % each < args->sources ? i % each : args->sources;
        bool wide = type_is_narrow(launch->kernel) && args->wide[like / 32] >> like % 32 & 1;
        launch->spans[i] = (struct span){args->addresses[i], args->count * (wide ? 4 : size)};
    }
    launch->work.spans = launch->spans;
    launch->work.span_count = args->count ? (unsigned)operands : 0;
}

static CUresult start_launch(CUfunction function, unsigned blocks, unsigned threads,
                             CUstream stream, void **parameters)
{
    CUmodule module = object_check(EMULATOR_MODULE, function->module);
    if (module->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!blocks || !threads || threads > KERNEL_BLOCK_THREADS || !parameters)
        return CUDA_ERROR_INVALID_VALUE;
    if (driver.hostile && !module->launched && queue_drain(module->context))
        return driver.self->poison;
    module->launched = true;
    struct launch *launch = zeroed(sizeof(*launch));
    launch->work.run = run_launch;
    launch->kernel = function->kernel;
    launch->threads = (uint64_t)blocks * threads;
    if (function->kernel == KERNEL_SCALE) {
        take_scale(launch, parameters[0]);
    } else {
        memcpy(&launch->args, parameters[0], sizeof(launch->args));
        find_spans(launch);
    }
    stream->counts->launches++;
    queue_add(stream, &launch->work);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return CALL(NEEDS_CONTEXT, load(module, image));
}

CUresult cuModuleUnload(CUmodule module)
{
    return CALL(NEEDS_CONTEXT, unload(object_check(EMULATOR_MODULE, module)));
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return CALL(NEEDS_CONTEXT, get_function(function, object_check(EMULATOR_MODULE, module), name));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || extra)
        return CUDA_ERROR_NOT_SUPPORTED;
    return CALL(NEEDS_CONTEXT, stream_for_work(&stream)
                                   ?: start_launch(function, grid_x, block_x, stream, parameters));
}
