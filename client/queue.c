#include <errno.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "client/group.h"
#include "proto/support/mapping.h"

int queue_open(colld_group *group, const Colld__Client__Joined *layout, int fd, int doorbell)
{
    if (fd < 0 || doorbell < 0)
        return EMFILE;
    char *base = mapping_open(fd, layout->bytes);
    if (base == MAP_FAILED)
        return errno;
    /* A child has no use for it, and would keep the memory alive. */
    madvise(base, layout->bytes, MADV_DONTFORK);
    struct queue *queue = &group->queue;
    queue->base = base;
    queue->bytes = layout->bytes;
    queue->header = (struct queue_header *)base;
    queue->doorbell = doorbell;
    queue->submit_ring = base + layout->submit_offset;
    queue->submit_bytes = layout->submit_bytes;
    queue->events = (const struct queue_event *)(base + layout->event_offset);
    queue->event_count = layout->event_count;
    queue->arena_call_bytes = layout->arena_call_bytes;
    group->arena =
        (struct arena){.base = base + layout->arena_offset, .bytes = layout->arena_bytes};
    return 0;
}

void queue_close(struct queue *queue)
{
    if (!queue->base)
        return;
    munmap(queue->base, queue->bytes);
    close(queue->doorbell);
}

static void wake_daemon(struct queue *queue)
{
    /* Pairs with the daemon's fence between parking and its last look at the queue. */
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&queue->header->parked, memory_order_relaxed) &&
        atomic_exchange(&queue->header->parked, 0))
        eventfd_write(queue->doorbell, 1);
}

struct shortage {
    colld_group *group;
    uint32_t bytes;
};

static bool has_room(const void *subject)
{
    const struct shortage *shortage = subject;
    struct queue *queue = &shortage->group->queue;
    if (queue->submit_tail - queue->submit_head + shortage->bytes > queue->submit_bytes)
        queue->submit_head =
            atomic_load_explicit(&queue->header->submit_head, memory_order_acquire);
    return queue->submit_tail - queue->submit_head + shortage->bytes <= queue->submit_bytes ||
           shortage->group->client->dead;
}

void queue_submit(colld_group *group, const struct queue_entry *entry, const struct iovec *tail,
                  size_t parts)
{
    struct queue *queue = &group->queue;
    struct shortage shortage = {group, entry->bytes};
    cpu_hint_publish(&queue->header->client_cpu, cpu_hint());
    pthread_mutex_lock(&queue->submitting);
    /* The daemon makes room without ringing, hence the short timeout. */
    while (!has_room(&shortage))
        client_wait(&(struct waiter){group->client, group, false, has_room, &shortage}, 1);
    if (!group->client->dead) {
        uint32_t at = queue->submit_tail;
        ring_write(queue->submit_ring, queue->submit_bytes, at, entry, sizeof(*entry));
        at += sizeof(*entry);
        for (size_t i = 0; i < parts; at += (uint32_t)tail[i++].iov_len)
            if (tail[i].iov_len)
                ring_write(queue->submit_ring, queue->submit_bytes, at, tail[i].iov_base,
                           tail[i].iov_len);
        queue->submit_tail += entry->bytes;
        atomic_store_explicit(&queue->header->submit_tail, queue->submit_tail,
                              memory_order_release);
    }
    pthread_mutex_unlock(&queue->submitting);
    wake_daemon(queue);
}

bool group_has_events(const colld_group *group)
{
    if (!group->calls)
        return false;
    const struct queue_header *header = group->queue.header;
    return atomic_load_explicit(&header->event_tail, memory_order_relaxed) !=
               atomic_load_explicit(&header->event_head, memory_order_relaxed) ||
           group->client->dead;
}

bool queue_shares_cpu(const struct queue *queue)
{
    return atomic_load_explicit(&queue->header->worker_cpu, memory_order_relaxed) == cpu_hint();
}

static void handle_event(colld_group *group, const struct queue_event *event)
{
    struct queue *queue = &group->queue;
    colld_request *request = (colld_request *)(uintptr_t)event->cookie;
    if (event->kind == EVENT_DONE) {
        request_finish_call(request, &event->outcome);
        return;
    }
    char *window = queue->base + event->copy.queue_offset;
    if (event->kind == EVENT_FETCH)
        memcpy(window, request->in + event->copy.buffer_offset, event->copy.bytes);
    else
        memcpy(request->out + event->copy.buffer_offset, window, event->copy.bytes);
    atomic_store_explicit(&queue->header->copies_done, ++queue->copies_done, memory_order_release);
}

static colld_request *oldest_request(colld_group *group)
{
    pthread_mutex_lock(&group->lock);
    colld_request *request = TAILQ_FIRST(&group->requests);
    pthread_mutex_unlock(&group->lock);
    return request;
}

static void take_events(colld_group *group)
{
    struct queue *queue = &group->queue;
    struct queue_header *header = queue->header;
    uint32_t first = atomic_load_explicit(&header->event_head, memory_order_relaxed);
    uint32_t tail = atomic_load_explicit(&header->event_tail, memory_order_acquire);
    /* The daemon saw each request only after its submitter had let go of this lock. Taking it tells
     * the language, and ThreadSanitizer, what the other process has already ensured. */
    oldest_request(group);
    uint32_t copies = queue->copies_done;
    for (uint32_t head = first; head != tail; head++) {
        /* A worker that sleeps is woken once for many copies: halfway, so that it can work beside
         * the rest, unless it would do that on this CPU. */
        if (head - first == (tail - first) / 2 && copies != queue->copies_done &&
            !queue_shares_cpu(queue))
            wake_daemon(queue);
        handle_event(group, &queue->events[head & (queue->event_count - 1)]);
    }
    atomic_store_explicit(&header->event_head, tail, memory_order_release);
    /* A daemon that parked on a full ring has seen it emptied in at most two batches. */
    if (copies != queue->copies_done || tail - first >= queue->event_count / 2)
        wake_daemon(queue);
}

bool group_pump(colld_group *group)
{
    struct queue *queue = &group->queue;
    if (!group_has_events(group) || atomic_flag_test_and_set(&queue->pumping))
        return false;
    bool dead = group->client->dead;
    if (!queue->abandoned)
        take_events(group);
    queue->abandoned = dead;
    for (colld_request *request; dead && (request = oldest_request(group));)
        request_finish_call(request, NULL);
    atomic_flag_clear(&queue->pumping);
    bell_ring(group->client->bell);
    return true;
}
