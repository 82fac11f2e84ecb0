/* Moves between GPUs that have no peer access. Each is a download and an upload through a pinned
 * buffer, and several buffers keep both directions busy. */
#include "daemon/device/cuda/runner.h"

static size_t bounce_bytes(const struct gpu_set *set)
{
    return gpu_register_bytes(set->setup.gpu_chunk_bytes);
}

/* The target of a move is a register, so one buffer holds it. */
bool bounce_enqueue(struct runner *runner, const struct pass *move, struct text *why)
{
    const struct job_operand *ends = move->operands;
    struct position down = {&runner->handles[ends[0].place - 1], STREAM_DOWNLOAD};
    struct position up = {&runner->handles[ends[1].place - 1], STREAM_UPLOAD};
    uint32_t index = runner->next_bounce++ % BOUNCES;
    struct job_operand buffer = {runner->bounces + index * bounce_bytes(up.handle->gpu->set)};
    struct position reader = {runner->bounced_to[index], STREAM_UPLOAD};
    if (reader.handle && !chain_order(reader, down, why))
        return false;
    runner->bounced_to[index] = up.handle;
    return launch_copy(down, ends[0], buffer, pass_bytes(move, 0), why) &&
           chain_order(down, up, why) && launch_copy(up, buffer, ends[1], pass_bytes(move, 0), why);
}

bool bounces_init(struct gpu *gpu, struct text *why)
{
    for (uint32_t worker = 0; worker < gpu->set->setup.worker_count; worker++) {
        struct runner *runner = &gpu->set->runners[worker];
        if (runner->bounce_owner)
            continue;
        runner->bounces = gpu_scratch_new(gpu, BOUNCES * bounce_bytes(gpu->set), true, why);
        if (!runner->bounces)
            return false;
        runner->bounce_owner = gpu;
    }
    return true;
}

void bounces_fini(struct gpu *gpu)
{
    for (uint32_t worker = 0; worker < gpu->set->setup.worker_count; worker++) {
        struct runner *runner = &gpu->set->runners[worker];
        if (runner->bounce_owner == gpu) {
            gpu->set->cuda->MemFreeHost(runner->bounces);
            runner->bounce_owner = NULL;
        }
    }
}
