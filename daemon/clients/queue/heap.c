/* A rank's calls may always hold a little, so that a neighbour who has used up the quota cannot
 * break a running group. Beyond that they are charged in large steps, which keeps the accounts off
 * the path of a call. */
#include "daemon/clients/queue/queue.h"

#define STEP_BYTES (UINT64_C(1) << 20)
/* The call, its operation or posting, and its event in the backlog. */
#define BYTES_PER_CALL 1024

bool heap_init(struct queue *queue, uint32_t uid, struct text *why)
{
    return quota_take(&queue->attachment.context->quotas, uid, QUOTA_CALL_MEMORY, sizeof(*queue),
                      &queue->charge, why);
}

void heap_take(struct queue *queue, struct queue_call *call)
{
    call->heap = BYTES_PER_CALL + call->tail_capacity;
    if (call->call.key)
        call->heap += min_u64(call->call.bytes * group_layout(call->call.member->group)->size,
                              KEYED_DOUBLING_MAX_BYTES);
    queue->heap += call->heap;
    uint64_t held = queue->heap + buffer_size(&queue->backlog);
    struct text why;
    if (held <= queue->charge.amount + STEP_BYTES || quota_resize(&queue->charge, held, &why))
        return;
    queue->backlog_max = 0;
    member_refuse(queue->attachment.member, why.chars);
}

void heap_give(struct queue *queue, const struct queue_call *call)
{
    queue->heap -= call->heap;
    uint64_t held = sizeof(*queue) + queue->heap + buffer_size(&queue->backlog);
    if (held + STEP_BYTES <= queue->charge.amount)
        quota_resize(&queue->charge, held, NULL);
}

void heap_fini(struct queue *queue)
{
    quota_return(&queue->charge);
}
