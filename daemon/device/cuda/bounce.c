/* Moves between GPUs that have no peer access. Each is a run of ordinary downloads and uploads
 * through a pinned buffer, and several of them under way keep both directions busy. */
#include "daemon/base/util.h"
#include "daemon/device/cuda/runner.h"

#define BOUNCE_BYTES (256U << 10)

static void leg_done(struct job *leg, const char *error);

static void start_leg(struct bounce *bounce, bool down)
{
    const struct pass *move = &bounce->move->pass;
    struct job_operand far = move->operands[!down];
    far = (struct job_operand){(char *)far.data + bounce->moved, far.place};
    bounce->operands[!down] = far;
    bounce->operands[down] = (struct job_operand){bounce->buffer, PLACE_HOST};
    bounce->leg = (struct job){
        .pass = {.type = COLLD_U8,
                 .sources = 1,
                 .targets = 1,
                 .count = min_u64(BOUNCE_BYTES, pass_bytes(move, 0) - bounce->moved),
                 .operands = bounce->operands},
        .share = {.flow = bounce->move->share.flow, .weight = bounce->move->share.weight},
        .done = leg_done};
    handle_submit(&bounce->runner->handles[far.place - 1], &bounce->leg);
}

static void start_move(struct bounce *bounce, struct job *move)
{
    bounce->move = move;
    bounce->moved = 0;
    start_leg(bounce, true);
}

static void leg_done(struct job *leg, const char *error)
{
    struct bounce *bounce = container_of(leg, struct bounce, leg);
    struct job *move = bounce->move;
    bool was_up = bounce->operands[0].place == PLACE_HOST;
    bounce->moved += was_up ? leg->pass.count : 0;
    if (!error && bounce->moved < pass_bytes(&move->pass, 0)) {
        start_leg(bounce, was_up);
        return;
    }
    struct fair_item *next = fair_pop(&bounce->runner->waiting_moves);
    if (next)
        start_move(bounce, container_of(next, struct job, share));
    else
        list_push(&bounce->runner->spare_bounces, &bounce->node);
    move->done(move, error);
}

void bounce_submit(struct runner *runner, struct job *move)
{
    if (list_empty(&runner->spare_bounces))
        fair_push(&runner->waiting_moves, &move->share, pass_bytes(&move->pass, 0));
    else
        start_move(list_take(&runner->spare_bounces, struct bounce, node), move);
}

static bool equip(struct runner *runner, struct gpu *gpu, struct text *why)
{
    void *buffers;
    if (!gpu_enter(gpu, why) ||
        !gpu_check(gpu,
                   gpu->set->cuda->MemHostAlloc(&buffers, BOUNCES * BOUNCE_BYTES,
                                                CU_MEMHOSTALLOC_PORTABLE),
                   "cuMemHostAlloc", why))
        return false;
    gpu->allocations_made++;
    runner->bounce_owner = gpu;
    fair_init(&runner->waiting_moves);
    list_init(&runner->spare_bounces);
    for (size_t i = 0; i < BOUNCES; i++) {
        runner->bounces[i] =
            (struct bounce){.runner = runner, .buffer = (char *)buffers + i * BOUNCE_BYTES};
        list_push(&runner->spare_bounces, &runner->bounces[i].node);
    }
    return true;
}

bool bounces_init(struct gpu *gpu, struct text *why)
{
    for (uint32_t worker = 0; worker < gpu->set->setup.worker_count; worker++) {
        struct runner *runner = &gpu->set->runners[worker];
        if (!runner->bounce_owner && !equip(runner, gpu, why))
            return false;
    }
    return true;
}

void bounces_fini(struct gpu *gpu)
{
    for (uint32_t worker = 0; worker < gpu->set->setup.worker_count; worker++) {
        struct runner *runner = &gpu->set->runners[worker];
        if (runner->bounce_owner == gpu) {
            gpu->set->cuda->MemFreeHost(runner->bounces[0].buffer);
            runner->bounce_owner = NULL;
        }
    }
}
