/* Contexts, and each thread's stack of them. */
#include <unistd.h>

#include "tests/emulator/cuda/queue.h"

#define STACK_MAX 32

static CUcontext primary[EMULATOR_GPUS_MAX];
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;

CUcontext context_current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

CUcontext context_check(CUcontext context)
{
    if (((CUcontext)object_check(EMULATOR_CONTEXT, context))->dead)
        undefined("the context has been destroyed, with all that was in it");
    return context;
}

static CUresult push(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (depth == STACK_MAX)
        undefined("%d contexts have been pushed and not popped", depth);
    stack[depth++] = context_check(context);
    return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *context)
{
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

static CUresult set_current(CUcontext context)
{
    pop(NULL);
    return context ? push(context) : CUDA_SUCCESS;
}

/* Makes the context if there is none. */
static CUresult retain(CUcontext *context, CUdevice device)
{
    if (geteuid() != driver.user)
        undefined("the user has changed since cuInit, which opened the devices as the old one");
    if (!*context) {
        *context = object_new(EMULATOR_CONTEXT, sizeof(**context));
        (*context)->gpu = driver.gpu_of[device];
    }
    (*context)->references++;
    return CUDA_SUCCESS;
}

static void destroy(CUcontext context)
{
    queue_drain(context);
    context->dead = true;
    count_gone(EMULATOR_CONTEXT);
}

static CUresult retain_primary(CUcontext *context, CUdevice device)
{
    if (!ordinal_is_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    retain(&primary[device], device);
    *context = primary[device];
    return CUDA_SUCCESS;
}

static CUresult release_primary(CUdevice device)
{
    if (!ordinal_is_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    CUcontext context = primary[device];
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->references == 0) {
        primary[device] = NULL;
        destroy(context);
    }
    return CUDA_SUCCESS;
}

static CUresult get_primary_state(CUdevice device, unsigned *flags, int *active)
{
    if (!ordinal_is_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    *active = primary[device] != NULL;
    return CUDA_SUCCESS;
}

static CUresult create(CUcontext *context, CUdevice device)
{
    if (!ordinal_is_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *context = NULL;
    retain(context, device);
    return push(*context);
}

static CUresult destroy_created(CUcontext context)
{
    if (context == primary[ordinal_of(context_check(context)->gpu)])
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context == context_current())
        pop(NULL);
    destroy(context);
    return CUDA_SUCCESS;
}

static CUresult enable_peer(CUcontext peer, unsigned flags)
{
    CUcontext context = context_current();
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (context_check(peer)->gpu == context->gpu || !gpus_claim_link(context->gpu, peer->gpu))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (context->peers[peer->gpu] == peer)
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    context->peers[peer->gpu] = peer;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    return CALL(NEEDS_HEALTH, retain_primary(context, device));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return CALL(NEEDS_INIT, release_primary(device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    return CALL(NEEDS_INIT, get_primary_state(device, flags, active));
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *options, unsigned flags,
                     CUdevice device)
{
    (void)options, (void)flags;
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
    (void)flags;
#endif
    return CALL(NEEDS_HEALTH, create(context, device));
}

CUresult cuCtxDestroy(CUcontext context)
{
    return CALL(NEEDS_INIT, destroy_created(context));
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    return CALL(NEEDS_INIT, push(context));
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    return CALL(NEEDS_INIT, pop(context));
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    return CALL(NEEDS_INIT, set_current(context));
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    return CALL(NEEDS_INIT, (*context = context_current(), CUDA_SUCCESS));
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return CALL(NEEDS_CONTEXT, (*device = ordinal_of(context_current()->gpu), CUDA_SUCCESS));
}

CUresult cuCtxSynchronize(void)
{
    return CALL(NEEDS_NO_CAPTURE, queue_drain(context_current()));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    return CALL(NEEDS_CONTEXT, enable_peer(peer, flags));
}
