#include "daemon/context/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/support/mapping.h"

/* While the kernel takes pages out of a mapping, no other thread can make one. */
#define UNMAP_STEP_BYTES (UINT64_C(32) << 20)

static void describe_failure(const struct context *context, uint64_t bytes, struct text *why)
{
    text_set(why, "the daemon on %s cannot map %" PRIu64 " bytes: %s", context->self->name, bytes,
             errno == EFBIG ? "that is over its limit on a file's size (ulimit -f)"
                            : strerror(errno));
}

void *shared_map_again(struct context *context, int fd, uint64_t bytes, struct text *why)
{
    struct need need = {.mappings = 1, .mapped = bytes};
    if (!reserve_take(&context->reserve, need, why))
        return NULL;
    void *base = mapping_open(fd, bytes);
    if (base == MAP_FAILED) {
        describe_failure(context, bytes, why);
        reserve_return(&context->reserve, need);
        return NULL;
    }
    madvise(base, bytes, MADV_DONTDUMP); /* it is the users' data */
    return base;
}

/* If the client could shrink it, the daemon would die of SIGBUS. */
static bool seal(const struct context *context, int fd, uint64_t bytes, struct text *why)
{
    if (ftruncate(fd, (off_t)bytes) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return true;
    describe_failure(context, bytes, why);
    return false;
}

void *shared_map(struct context *context, const char *name, uint64_t bytes, int *fd,
                 struct text *why)
{
    void *base = NULL;
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (reserve_allows_descriptor(&context->reserve, *fd, DESCRIPTOR_FOR_JOB, why) &&
        seal(context, *fd, bytes, why))
        base = shared_map_again(context, *fd, bytes, why);
    if (!base && *fd >= 0) {
        close(*fd);
        *fd = -1;
    }
    return base;
}

int shared_lend(struct context *context, int fd, struct text *why)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (reserve_allows_descriptor(&context->reserve, copy, DESCRIPTOR_FOR_JOB, why))
        return copy;
    if (copy >= 0)
        close(copy);
    return -1;
}

struct unmap_request {
    struct task task;
    struct reserve *reserve;
    char *base;
    uint64_t bytes;
};

static void unmap(struct task *task)
{
    struct unmap_request *request = container_of(task, struct unmap_request, task);
    for (uint64_t at = 0; at < request->bytes; at += UNMAP_STEP_BYTES)
        munmap(request->base + at, min_u64(UNMAP_STEP_BYTES, request->bytes - at));
    reserve_return(request->reserve, (struct need){.mappings = 1});
    free(request);
}

void shared_unmap(struct context *context, void *base, uint64_t bytes, int fd)
{
    close(fd); /* which is quick while the mapping holds the pages */
    struct unmap_request *request = xmalloc(sizeof(*request));
    *request = (struct unmap_request){.reserve = &context->reserve, .base = base, .bytes = bytes};
    task_thread_post(context->background, &request->task, unmap);
}
