/* Device, pool, managed and pinned memory, and the legacy way to share it between processes. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/cuda/memory.h"

/* Descriptors and addresses are used again, and so these bytes are too. */
struct ipc_handle {
    int32_t pid, fd;
    CUdeviceptr address;
    uint64_t uid;
};

struct free_work {
    struct work work;
    struct region *region;
};

static CUresult place_block(CUdeviceptr *address, enum region_kind kind, struct block *block)
{
    *address = addresses_take(block->bytes, 0, false);
    if (*address)
        region_of_block(kind, *address, block)->opens = 1;
    block_release(block);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, enum region_kind kind)
{
    struct block *block;
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    return block_new(&block, context_current()->gpu, bytes, false)
               ?: place_block(address, kind, block);
}

static CUresult allocate_on_host(void *pointer, size_t bytes, enum region_kind kind)
{
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    char *host = bytes > GPU_BYTES ? MAP_FAILED
                                   : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!driver.dry)
        memset(host, POISON_BYTE, bytes);
    region_new(kind, (struct span){(uintptr_t)host, bytes}, host)->device_mapped = true;
    memcpy(pointer, &host, sizeof(host));
    return CUDA_SUCCESS;
}

static struct region *region_at(CUdeviceptr address, unsigned kinds)
{
    struct region *region = region_find(address);
    if (!region || region_base(region, address) != address || !(kinds >> region->kind & 1))
        return NULL;
    if (region->context)
        context_check(region->context);
    return region;
}

/* An importer holds a shared lock, which ends with it however it ends. */
static CUresult release(struct region *region)
{
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;
    if (region->kind == REGION_LEGACY && flock(region->block->fd, LOCK_EX | LOCK_NB))
        undefined("another process still has %#llx open", region->span.address);
    CUresult result = region_quiesce(region);
    region_free(region);
    return result;
}

static enum progress free_in_order(struct work *work)
{
    region_free(((struct free_work *)work)->region);
    return WORK_DONE;
}

static CUresult release_later(struct region *region, CUstream stream)
{
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;
    struct free_work *work = zeroed(sizeof(*work));
    *work = (struct free_work){{.run = free_in_order}, region};
    queue_add(stream, &work->work);
    return CUDA_SUCCESS;
}

/* Its device address differs from the CPU's, as it may on real hardware. */
static CUresult register_host(char *host, size_t bytes, unsigned flags)
{
    uint64_t offset = (uintptr_t)host % (unsigned)getpagesize();
    if (!bytes || msync(host - offset, bytes + offset, MS_ASYNC))
        return CUDA_ERROR_INVALID_VALUE;
    for (const struct region *other = region_first(); other; other = other->next)
        if (other->host < host + bytes && host < other->host + other->span.bytes)
            return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    struct span span = {addresses_take(bytes, 0, false), bytes};
    if (!span.address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct region *region = region_new(REGION_REGISTERED, span, host);
    region->portable = flags & CU_MEMHOSTREGISTER_PORTABLE;
    region->device_mapped = flags & CU_MEMHOSTREGISTER_DEVICEMAP;
    return CUDA_SUCCESS;
}

static CUresult unregister_host(void *host)
{
    struct region *region = region_at((uintptr_t)host, 1 << REGION_REGISTERED);
    return region ? release(region) : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

static CUresult get_handle(CUipcMemHandle *handle, CUdeviceptr address)
{
    const struct region *region = region_at(address, 1 << REGION_LEGACY);
    if (!region)
        return CUDA_ERROR_INVALID_VALUE;
    if (region->context != context_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    memset(handle, 0, sizeof(*handle));
    memcpy(handle, &(struct ipc_handle){getpid(), region->block->fd, address, geteuid()},
           sizeof(struct ipc_handle));
    return CUDA_SUCCESS;
}

static struct block *open_block(struct ipc_handle handle)
{
    char path[64], target[64] = "";
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
    if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, "memfd:emulated-gpu"))
        return NULL;
    return block_import(open(path, O_RDWR | O_CLOEXEC));
}

static CUresult open_handle(CUdeviceptr *address, const CUipcMemHandle *bytes, unsigned flags)
{
    struct ipc_handle handle;
    memcpy(&handle, bytes, sizeof(handle));
    if (handle.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (handle.uid != geteuid()) /* nothing documents that this works */
        return CUDA_ERROR_INVALID_HANDLE;
    struct block *block = open_block(handle);
    if (!block)
        return CUDA_ERROR_INVALID_HANDLE;
    CUcontext context = context_current();
    for (struct region *open = region_first(); open; open = open->next) {
        if (open->kind == REGION_IMPORT && open->context == context &&
            open->block->inode == block->inode) {
            block_release(block);
            open->opens++;
            *address = open->span.address;
            return CUDA_SUCCESS;
        }
    }
    if (block->gpu != context->gpu &&
        (!(flags & CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) || ordinal_of(block->gpu) < 0 ||
         !gpus_claim_link(context->gpu, block->gpu))) {
        block_release(block);
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    if (flock(block->fd, LOCK_SH | LOCK_NB))
        undefined("the exporter is freeing this memory");
    return place_block(address, REGION_IMPORT, block);
}

static CUresult close_handle(struct region *region)
{
    if (!region || region->context != context_current())
        return CUDA_ERROR_INVALID_VALUE;
    if (--region->opens)
        return CUDA_SUCCESS;
    if (queue_uses(region->span))
        undefined("a stream still uses %#llx", region->span.address);
    return release(region);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    return CALL(NEEDS_NO_CAPTURE, allocate(address, bytes, REGION_LEGACY));
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags)
{
    if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)
        return CUDA_ERROR_INVALID_VALUE;
    return CALL(NEEDS_NO_CAPTURE, allocate_on_host(address, bytes, REGION_MANAGED));
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    return CALL(NEEDS_CONTEXT, stream_for_work(&stream) ?: allocate(address, bytes, REGION_POOL));
}

CUresult cuMemFree(CUdeviceptr address)
{
    unsigned kinds = 1 << REGION_LEGACY | 1 << REGION_MANAGED | 1 << REGION_POOL;
    return CALL(NEEDS_NO_CAPTURE, address ? release(region_at(address, kinds)) : CUDA_SUCCESS);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    return CALL(NEEDS_CONTEXT, stream_for_work(&stream)
                                   ?: release_later(region_at(address, 1 << REGION_POOL), stream));
}

CUresult cuMemHostAlloc(void **host, size_t bytes, unsigned flags)
{
    (void)flags; /* with unified addresses it is always portable and mapped */
    return CALL(NEEDS_NO_CAPTURE, allocate_on_host(host, bytes, REGION_PINNED));
}

CUresult cuMemAllocHost(void **host, size_t bytes)
{
    return CALL(NEEDS_NO_CAPTURE, allocate_on_host(host, bytes, REGION_PINNED));
}

CUresult cuMemFreeHost(void *host)
{
    return CALL(NEEDS_NO_CAPTURE, release(region_at((uintptr_t)host, 1 << REGION_PINNED)));
}

CUresult cuMemHostRegister(void *host, size_t bytes, unsigned flags)
{
    return CALL(NEEDS_NO_CAPTURE, register_host(host, bytes, flags));
}

CUresult cuMemHostUnregister(void *host)
{
    return CALL(NEEDS_NO_CAPTURE, unregister_host(host));
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return CALL(NEEDS_CONTEXT, get_handle(handle, address));
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    return CALL(NEEDS_CONTEXT, open_handle(address, &handle, flags));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    return CALL(NEEDS_CONTEXT, close_handle(region_at(address, 1 << REGION_IMPORT)));
}
