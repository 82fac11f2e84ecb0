/* Calls that follow a client's CUDA stream. The stream stores `ready` and wakes nobody, so the
 * worker looks for it on every turn, and only naps in between. */
#include "daemon/clients/queue/queue.h"

static bool is_ready(const struct queue_call *call)
{
    /* Acquire, so that no copy or launch for the call can come before this. */
    return atomic_load_explicit(&call->slot->ready, memory_order_acquire) == call->ticket;
}

void ready_stop(struct queue *queue)
{
    if (list_empty(&queue->ready_poller.node))
        return;
    list_remove(&queue->ready_poller.node);
    queue->attachment.worker->watching--;
}

static bool poll_ready(struct poller *poller)
{
    struct queue *queue = container_of(poller, struct queue, ready_poller);
    /* Those that are ready move aside first, since one's arrival can complete the others. */
    struct list fired;
    list_init(&fired);
    list_each (node, &queue->unready) {
        if (is_ready(container_of(node, struct queue_call, unready))) {
            list_remove(node);
            list_push(&fired, node);
        }
    }
    bool busy = !list_empty(&fired);
    while (!list_empty(&fired))
        member_ready(&list_take(&fired, struct queue_call, unready)->call);
    if (list_empty(&queue->unready))
        ready_stop(queue);
    return busy;
}

void ready_init(struct queue *queue)
{
    queue->ready_poller.poll = poll_ready;
    list_init(&queue->ready_poller.node);
    list_init(&queue->unready);
}

void ready_watch(struct queue *queue, struct queue_call *call, bool was_busy)
{
    list_init(&call->unready);
    uint8_t place = call->call.party.place;
    if (place != PLACE_HOST && region_pin(call->regions[2], queue->attachment.context->gpus, place))
        call->call.done = (struct stream_word){&call->slot->done, call->ticket};
    call->call.stream_busy = was_busy || !is_ready(call);
    if (!call->call.stream_busy)
        return;
    list_push(&queue->unready, &call->unready);
    if (list_empty(&queue->ready_poller.node)) {
        list_push(&queue->attachment.worker->outputs, &queue->ready_poller.node);
        queue->attachment.worker->watching++;
    }
}

bool ready_finish(struct queue_call *call)
{
    list_remove(&call->unready);
    if (call->call.outcome.status && atomic_load_explicit(&call->slot->held, memory_order_relaxed))
        return false;
    return atomic_load_explicit(&call->slot->done, memory_order_relaxed) != call->ticket;
}
