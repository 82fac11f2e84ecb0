/* What the design assumes of the driver, tried without colld, whose fall-back would hide a failure.
 * A client's stream writes `ready` and waits for `done`, both in shared host memory. The owner of
 * the GPU memory, another process, sees `ready`, fills the memory, and stores `done` from its CPU.
 */
#include <dlfcn.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/cuda/mapping.h"
#include "proto/gpu.h"
#include "proto/support/clock.h"
#include "tools/collctl/bench_gpu.h"
#include "tools/collctl/launch.h"
#include "tools/collctl/selftest/checks.h"

#define NOBODY 65534
#define PAGE_BYTES 4096
#define WORDS 1024

struct page {
    struct gpu_slot slot;
    size_t bytes;
};

/* One of the two processes. It exits afterwards, and leaves the context to that. */
struct side {
    struct bench_gpu gpu;
    struct page *page;
    int socket;
    uint32_t rounds;
    CUdeviceptr memory;
};

/* Sends `*fd`, or receives it if it is negative. */
static bool pass_fd(struct side *side, int *fd)
{
    char byte = 0;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), fd, sizeof(int));
    ssize_t moved = *fd < 0 ? recvmsg(side->socket, &message, MSG_CMSG_CLOEXEC)
                            : sendmsg(side->socket, &message, MSG_NOSIGNAL);
    memcpy(fd, CMSG_DATA(header), sizeof(int));
    if (moved != 1 || *fd < 0)
        text_set(&side->gpu.why, "the other process has gone");
    return moved == 1 && *fd >= 0;
}

static bool map_and_release(struct side *side, CUmemGenericAllocationHandle handle)
{
    struct bench_gpu *gpu = &side->gpu;
    return cuda_map(gpu->cuda, handle, gpu->ordinal, side->page->bytes, &side->memory, &gpu->why) &&
           GPU_CALL(gpu, MemRelease, handle);
}

static bool client_has_gone(const struct side *side)
{
    char byte;
    return recv(side->socket, &byte, 1, MSG_DONTWAIT) == 0;
}

static bool be_owner(struct side *side)
{
    struct bench_gpu *gpu = &side->gpu;
    struct page *page = side->page;
    CUmemGenericAllocationHandle handle;
    int fd;
    if (!bench_gpu_open(gpu, 0))
        return false;
    CUmemAllocationProp properties = cuda_shareable(gpu->ordinal);
    bool ok = GPU_CALL(gpu, MemGetAllocationGranularity, &page->bytes, &properties,
                       CU_MEM_ALLOC_GRANULARITY_MINIMUM) &&
              GPU_CALL(gpu, MemCreate, &handle, page->bytes, &properties, 0) &&
              GPU_CALL(gpu, MemExportToShareableHandle, &fd, handle,
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) &&
              map_and_release(side, handle) && pass_fd(side, &fd);
    for (uint32_t round = 1; ok && round <= side->rounds; round++) {
        while (page->slot.ready != round && !client_has_gone(side))
            sched_yield();
        ok = GPU_CALL(gpu, MemsetD32Async, side->memory, round, WORDS, NULL) &&
             GPU_CALL(gpu, StreamSynchronize, NULL);
        page->slot.done = round;
    }
    if (ok)
        cuda_unmap(gpu->cuda, side->memory, page->bytes);
    return ok;
}

static bool run_round(struct side *side, CUdeviceptr slot, uint32_t round, uint32_t *seen)
{
    struct bench_gpu *gpu = &side->gpu;
    if (!GPU_CALL(gpu, StreamWriteValue32, NULL, slot + offsetof(struct gpu_slot, ready), round,
                  0) ||
        !GPU_CALL(gpu, StreamWaitValue32, NULL, slot + offsetof(struct gpu_slot, done), round,
                  CU_STREAM_WAIT_VALUE_GEQ) ||
        !GPU_CALL(gpu, MemcpyDtoHAsync, seen, side->memory, WORDS * sizeof(*seen), NULL) ||
        !GPU_CALL(gpu, StreamSynchronize, NULL))
        return false;
    for (int i = 0; i < WORDS; i++) {
        if (seen[i] != round) {
            text_set(&gpu->why, "in round %u the stream read %#x after its wait", round, seen[i]);
            return false;
        }
    }
    return true;
}

static bool be_client(struct side *side, int fd)
{
    struct bench_gpu *gpu = &side->gpu;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr slot;
    uint32_t *seen;
    if (!bench_gpu_open(gpu, 0) ||
        !GPU_CALL(gpu, MemImportFromShareableHandle, &handle, (void *)(uintptr_t)fd,
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) ||
        !map_and_release(side, handle) ||
        !GPU_CALL(gpu, MemHostAlloc, (void **)&seen, WORDS * sizeof(*seen), 0) ||
        !GPU_CALL(gpu, MemHostRegister, side->page, PAGE_BYTES,
                  CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) ||
        !GPU_CALL(gpu, MemHostGetDevicePointer, &slot, &side->page->slot, 0))
        return false;
    uint64_t start = clock_now();
    for (uint32_t round = 1; round <= side->rounds; round++)
        if (!run_round(side, slot, round, seen))
            return false;
    printf("  %.1f us a round\n", (double)(clock_now() - start) / 1e3 / side->rounds);
    cuda_unmap(gpu->cuda, side->memory, side->page->bytes);
    return GPU_CALL(gpu, MemFreeHost, seen) && GPU_CALL(gpu, MemHostUnregister, side->page);
}

static bool become_nobody(void)
{
    return !setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY);
}

const char *users_obstacle(void)
{
    int how = 0;
    pid_t child = geteuid() == 0 ? fork_child(SIGKILL) : -1;
    if (child == 0)
        _exit(!become_nobody());
    bool can = child > 0 && waitpid(child, &how, 0) == child && how == 0;
    return can ? NULL : "only root can act as another user";
}

/* The driver's file loads first, as the other user may not be able to read it. It opens the devices
 * only in cuInit, which comes after. */
static int run_client(struct side *side, bool other_user)
{
    int fd = -1;
    if (!pass_fd(side, &fd))
        return EXIT_FAILURE; /* the owner says why */
    if (other_user && dlopen("libcuda.so.1", RTLD_NOW) && !become_nobody())
        return complain(EXIT_FAILURE, "cannot become user %d", NOBODY);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a change of user clears it */
    prctl(PR_SET_DUMPABLE, 1);        /* and takes away the process's own /proc entries */
    return be_client(side, fd) ? EXIT_SUCCESS : complain(EXIT_FAILURE, "%s", side->gpu.why.chars);
}

static bool run_pair(bool other_user, bool quick)
{
    struct side side = {.rounds = quick ? 20 : 500};
    int ends[2], how;
    int fd = memfd_create("selftest", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, PAGE_BYTES) || socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        return complain(false, "cannot make a memfd and a socket");
    side.page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    pid_t client = side.page == MAP_FAILED ? -1 : fork_child(SIGKILL);
    if (client < 0)
        return complain(false, "cannot start a second process");
    side.socket = ends[client == 0];
    close(ends[client != 0]);
    if (client == 0)
        exit(run_client(&side, other_user));
    if (!be_owner(&side))
        return complain(false, "%s", side.gpu.why.chars);
    return waitpid(client, &how, 0) == client && how == 0;
}

bool check_release(struct bench *bench, bool quick)
{
    (void)bench;
    return run_pair(false, quick);
}

bool check_users(struct bench *bench, bool quick)
{
    (void)bench;
    return run_pair(true, quick);
}
