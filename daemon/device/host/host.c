#include "daemon/device/host/host.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/util.h"

/* A pass that touches no more than this is over sooner than a hand-off would be. */
#define INLINE_MAX_BYTES (192U << 10)
/* Past this much in one turn, even short passes queue, so that other groups get their turn. */
#define INLINE_TURN_BYTES (8U << 20)
/* A pass over the buffers of hundreds of ranks runs in parts of this size, one a turn. */
#define PART_BYTES (8U << 20)
#define ASSUMED_CACHE_BYTES (16U << 20)

struct handle {
    alignas(64) struct device device;
    struct host_device *host;
    struct worker *worker;
    struct fair_queue jobs;
    struct poller poller;
    uint64_t inline_bytes; /* in this turn */
};

struct host_device {
    kernel_fn *kernel;
    struct task_thread *background;
    uint64_t cache_bytes;
    uint32_t count;
    struct handle handles[];
};

static struct handle *handle_of(struct device *device)
{
    return container_of(device, struct handle, device);
}

static uint64_t touched_bytes(const struct pass *pass)
{
    return pass->count * type_size(pass->type) * (pass->sources + pass->targets);
}

static void run_now(struct device *device, const struct pass *pass)
{
    const struct host_device *host = handle_of(device)->host;
    host->kernel(pass, pass->footprint > host->cache_bytes);
}

static void run_job(struct handle *handle, struct job *job)
{
    if (job->copy)
        job->copy(job);
    else
        run_now(&handle->device, &job->pass);
}

/* Leaves the rest in the job. Returns false if there is none. */
static bool run_part(struct handle *handle, struct job *job)
{
    struct pass *rest = &job->pass;
    struct pass part = *rest;
    part.count = round_up(div_up(rest->count, div_up(touched_bytes(rest), PART_BYTES)), 64);
    if (job->copy || part.count >= rest->count) {
        run_job(handle, job);
        return false;
    }
    run_now(&handle->device, &part);
    struct job_operand *operands = (struct job_operand *)rest->operands;
    for (uint32_t i = 0; i < rest->sources + rest->targets; i++)
        operands[i].data =
            (char *)operands[i].data + part.count * (operands[i].wide ? 4 : type_size(rest->type));
    rest->count -= part.count;
    return true;
}

static void report(struct task *task)
{
    struct job *job = container_of(task, struct job, task);
    job->done(job, NULL);
}

/* One long job a turn, or a few short ones, so that no call waits behind more than a chunk. */
static bool run_some(struct poller *poller)
{
    struct handle *handle = container_of(poller, struct handle, poller);
    bool busy = false;
    handle->inline_bytes = 0;
    struct fair_item *item;
    for (uint64_t bytes = 0; bytes < INLINE_MAX_BYTES && (item = fair_pop(&handle->jobs));) {
        struct job *job = container_of(item, struct job, share);
        struct handle *owner = job->owner;
        busy = true;
        worker_serve(handle->worker, item->uid);
        bytes += touched_bytes(&job->pass);
        /* Any more work comes with the next call, so polling for it may not pay. */
        handle->worker->engine.told_client |= job->last && owner != handle;
        if (run_part(handle, job))
            fair_push(&handle->jobs, &job->share, min_u64(touched_bytes(&job->pass), PART_BYTES));
        else
            worker_send(handle->worker, owner->worker, &job->task, report);
    }
    return busy;
}

static struct handle *runner_of(const struct job *job)
{
    struct handle *owner = job->owner;
    return &owner->host->handles[(owner->worker->index + job->turn) % owner->host->count];
}

static void enqueue(struct task *task)
{
    struct job *job = container_of(task, struct job, task);
    fair_push(&runner_of(job)->jobs, &job->share, min_u64(touched_bytes(&job->pass), PART_BYTES));
}

static bool submit(struct device *device, struct job *job)
{
    struct handle *handle = handle_of(device);
    if (touched_bytes(&job->pass) <= INLINE_MAX_BYTES && handle->inline_bytes < INLINE_TURN_BYTES) {
        handle->inline_bytes += touched_bytes(&job->pass);
        run_job(handle, job);
        return true;
    }
    job->owner = handle;
    worker_send(handle->worker, runner_of(job)->worker, &job->task, enqueue);
    return false;
}

static void *scratch_new(struct device *device, size_t bytes, struct text *why)
{
    (void)device;
    void *scratch = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (scratch != MAP_FAILED) {
        madvise(scratch, bytes, MADV_DONTDUMP); /* it holds the users' data */
        return scratch;
    }
    text_set(why, "cannot map %zu bytes of scratch memory: %s", bytes, strerror(errno));
    return NULL;
}

struct unmapping {
    struct task task;
    void *base;
    size_t bytes;
};

static void unmap(struct task *task)
{
    struct unmapping *unmapping = container_of(task, struct unmapping, task);
    munmap(unmapping->base, unmapping->bytes);
    free(unmapping);
}

static void scratch_free(struct device *device, void *scratch, size_t bytes)
{
    struct unmapping *unmapping = xmalloc(sizeof(*unmapping));
    *unmapping = (struct unmapping){.base = scratch, .bytes = bytes};
    task_thread_post(handle_of(device)->host->background, &unmapping->task, unmap);
}

static uint64_t last_level_cache_bytes(void)
{
    long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return bytes > 0 ? min_u64((uint64_t)bytes, 2 * (uint64_t)ASSUMED_CACHE_BYTES)
                     : ASSUMED_CACHE_BYTES;
}

struct host_device *host_device_new(struct worker *workers, uint32_t count, kernel_fn *kernel,
                                    struct task_thread *background)
{
    struct host_device *host = xcalloc_aligned(sizeof(*host) + count * sizeof(struct handle));
    host->kernel = kernel;
    host->background = background;
    host->cache_bytes = last_level_cache_bytes();
    host->count = count;
    for (uint32_t i = 0; i < count; i++) {
        struct handle *handle = &host->handles[i];
        handle->device = (struct device){submit, run_now, scratch_new, scratch_free};
        handle->host = host;
        handle->worker = &workers[i];
        handle->poller.poll = run_some;
        fair_init(&handle->jobs);
        list_push(&workers[i].outputs, &handle->poller.node);
    }
    return host;
}

void host_device_free(struct host_device *host)
{
    free(host);
}

struct device *host_device_handle(struct host_device *host, uint32_t worker)
{
    return &host->handles[worker].device;
}
