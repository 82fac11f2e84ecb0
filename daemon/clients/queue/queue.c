#include "daemon/clients/queue/queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/clients/queue/handover.h"
#include "daemon/context/shared_memory.h"

#define PAGE_BYTES 4096
#define SUBMIT_MIN_BYTES (32U << 10)
#define EVENT_COUNT 512
#define ARENA_BYTES (8U << 20)
#define ARENA_CALL_BYTES (128U << 10)
#define ENTRIES_PER_TURN 64
#define SPARE_CALLS_MAX 64
#define SPARE_TAIL_MAX_BYTES 4096
/* A queue with nothing in flight stops being polled after this long, so idle ones cost nothing. */
#define IDLE_LIMIT MILLISECOND
/* A rank that has been silent for longer may be idle. If it computes, one poll costs it little. */
#define COMPUTING_LIMIT (100 * MILLISECOND)

static struct queue *queue_of(struct member_ops *ops)
{
    return container_of(ops, struct queue, ops);
}

/* ---- Polling and parking ---- */

static bool has_event_room(struct queue *queue)
{
    if (queue->event_tail - queue->event_head >= EVENT_COUNT)
        queue->event_head = atomic_load_explicit(&queue->header->event_head, memory_order_acquire);
    return queue->event_tail - queue->event_head < EVENT_COUNT;
}

/* A client that does not read its events gets no more calls accepted. */
static bool has_entries(const struct queue *queue)
{
    return atomic_load_explicit(&queue->header->submit_tail, memory_order_acquire) !=
               queue->submit_head &&
           buffer_size(&queue->backlog) <= queue->backlog_max;
}

static void unpark(struct queue *queue)
{
    queue->active_at = queue->attachment.worker->engine.now;
    if (queue->closed || !list_empty(&queue->poller.node))
        return;
    atomic_store_explicit(&queue->header->parked, 0, memory_order_relaxed);
    list_remove(&queue->parked.node);
    list_push(&queue->attachment.worker->inputs, &queue->poller.node);
    queue->attachment.worker->listening--;
}

static bool park(struct poller *poller)
{
    struct queue *queue = container_of(poller, struct queue, poller);
    atomic_store_explicit(&queue->header->parked, 1, memory_order_relaxed);
    /* Pairs with the client's fence between publishing and looking at `parked`. */
    atomic_thread_fence(memory_order_seq_cst);
    if (has_entries(queue) ||
        atomic_load_explicit(&queue->header->copies_done, memory_order_relaxed) !=
            queue->copies_done ||
        (buffer_size(&queue->backlog) && has_event_room(queue))) {
        atomic_store_explicit(&queue->header->parked, 0, memory_order_relaxed);
        return false;
    }
    list_remove(&poller->node);
    list_push(queue->attachment.worker->parked.next, &queue->parked.node);
    queue->attachment.worker->listening++;
    return true;
}

static bool shares_cpu(const struct queue *queue)
{
    return atomic_load_explicit(&queue->header->client_cpu, memory_order_relaxed) ==
           queue->attachment.worker->cpu;
}

static bool needs_cpu(struct poller *poller)
{
    const struct queue *queue = container_of(poller, struct queue, poller);
    const struct queue_header *header = queue->header;
    return shares_cpu(queue) &&
           (!atomic_load_explicit(&header->client_sleepers, memory_order_relaxed) ||
            atomic_load_explicit(&header->event_head, memory_order_relaxed) != queue->event_tail);
}

static bool needs_cpu_while_parked(struct poller *poller)
{
    struct queue *queue = container_of(poller, struct queue, parked);
    if (queue->attachment.worker->engine.now - queue->active_at < COMPUTING_LIMIT)
        return needs_cpu(&queue->poller);
    list_remove(&poller->node);
    return false;
}

static bool ring(struct poller *poller)
{
    list_remove(&poller->node);
    bell_ring(container_of(poller, struct queue, ringer)->memory->bell);
    return false;
}

/* A client that wakes on the worker's CPU may take it at once, and keep it. So its bell waits for
 * the end of the turn, when other ranks and hosts have had their news, and then rings once. */
static void tell_client(struct queue *queue)
{
    if (!shares_cpu(queue))
        bell_ring(queue->memory->bell);
    else if (list_empty(&queue->ringer.node))
        list_push(&queue->attachment.worker->outputs, &queue->ringer.node);
}

static void on_doorbell(struct doorbell *doorbell)
{
    struct queue *queue = container_of(doorbell, struct queue, doorbell);
    queue->just_woken = true;
    unpark(queue);
}

/* The other ranks are about to make this collective too, and then need not ring. */
static void unpark_group(const struct queue *queue)
{
    const struct group *group = queue->attachment.member->group;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct member_ops *ops = group->members[slot].ops;
        if (ops && ops->complete == queue->ops.complete)
            unpark(queue_of(ops));
    }
}

static void detach(struct attachment *attachment)
{
    struct queue *queue = container_of(attachment, struct queue, attachment);
    if (queue->closed)
        return;
    queue->closed = true;
    attachment->worker->listening -= list_empty(&queue->poller.node);
    list_remove(&queue->poller.node);
    list_remove(&queue->parked.node);
    ring(&queue->ringer);
    worker_remove_doorbell(attachment->worker, &queue->doorbell);
}

static void on_violation(struct task *task)
{
    struct queue *queue = container_of(task, struct queue, violation);
    if (queue->owner)
        queue->violated(queue->owner, queue->how);
}

static void violate(struct queue *queue, const char *how)
{
    detach(&queue->attachment);
    queue->how = how;
    mailbox_post(queue->attachment.context->mailbox, &queue->violation, on_violation);
}

/* ---- Events for the client ---- */

static void publish(struct queue *queue, const void *event)
{
    struct queue_event *ring = (struct queue_event *)(queue->base + queue->layout.event_offset);
    uint32_t kind; /* the backlog does not align events */
    memcpy(&kind, (const char *)event + offsetof(struct queue_event, kind), sizeof(kind));
    queue->copies_asked += kind != EVENT_DONE;
    memcpy(&ring[queue->event_tail++ % EVENT_COUNT], event, sizeof(*ring));
    atomic_store_explicit(&queue->header->event_tail, queue->event_tail, memory_order_release);
}

static void post_event(struct queue *queue, const struct queue_event *event)
{
    if (queue->closed)
        return;
    unpark(queue); /* the client is likely to answer */
    if (buffer_size(&queue->backlog) || !has_event_room(queue)) {
        buffer_append(&queue->backlog, event, sizeof(*event));
        return;
    }
    publish(queue, event);
    tell_client(queue);
}

static bool flush_backlog(struct queue *queue)
{
    bool flushed = false;
    for (; buffer_size(&queue->backlog) && has_event_room(queue); flushed = true) {
        publish(queue, buffer_data(&queue->backlog));
        buffer_consume(&queue->backlog, sizeof(struct queue_event));
    }
    if (flushed)
        tell_client(queue);
    return flushed;
}

static void call_free(struct queue_call *call)
{
    free(call->tail);
    free(call);
}

static void call_give(struct queue *queue, struct queue_call *call)
{
    for (size_t i = 0; i < COUNT_OF(call->regions); i++) {
        region_release(call->regions[i]);
        call->regions[i] = NULL;
    }
    if (queue->spare_count == SPARE_CALLS_MAX || call->tail_capacity > SPARE_TAIL_MAX_BYTES) {
        call_free(call);
        return;
    }
    list_push(queue->spare_calls.next, &call->call.node);
    queue->spare_count++;
}

/* A daemon that stops makes its ranks depart. For them it is the daemon that has gone, whether they
 * see this or the closed socket first. */
static colld_status status_for_client(const struct queue *queue, colld_status status)
{
    return status == COLLD_ERR_LOST && queue->attachment.context->phase == PHASE_STOPPING
               ? COLLD_ERR_UNAVAILABLE
               : status;
}

static void on_complete(struct member_ops *ops, struct call *completed)
{
    struct queue *queue = queue_of(ops);
    struct queue_call *call = container_of(completed, struct queue_call, call);
    _Atomic uint64_t *calls = &queue->attachment.worker->calls;
    atomic_store_explicit(calls, atomic_load_explicit(calls, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    completed->outcome.status = (uint8_t)status_for_client(queue, completed->outcome.status);
    bool releases = call->slot && ready_finish(call);
    post_event(queue, &(struct queue_event){.cookie = call->cookie,
                                            .kind = EVENT_DONE,
                                            .outcome = completed->outcome});
    if (releases) /* only now, so that a failure shows before the stream goes on */
        atomic_store_explicit(&call->slot->done, call->ticket, memory_order_release);
    heap_give(queue, call);
    call_give(queue, call);
}

static void on_copy(struct member_ops *ops, const struct client_copy *copy)
{
    struct queue *queue = queue_of(ops);
    post_event(queue,
               &(struct queue_event){
                   .cookie = container_of(copy->call, struct queue_call, call)->cookie,
                   .kind = copy->fetches ? EVENT_FETCH : EVENT_PUT,
                   .copy = {copy->offset, (uint64_t)(copy->window - queue->base), copy->bytes}});
}

static void on_broken(struct member_ops *ops, colld_status status, const char *cause)
{
    struct queue *queue = queue_of(ops);
    snprintf(queue->header->cause, sizeof(queue->header->cause), "%s", cause);
    queue->header->culprits = queue->attachment.member->group->history->culprits;
    atomic_store_explicit(&queue->header->broken, status_for_client(queue, status),
                          memory_order_release);
    bell_ring(queue->memory->bell);
}

static void on_released(struct member_ops *ops)
{
    ready_stop(queue_of(ops));
    attachment_released(&queue_of(ops)->attachment);
}

/* ---- Entries from the client ---- */

static struct queue_call *call_take(struct queue *queue)
{
    if (!queue->spare_count)
        return xcalloc(1, sizeof(struct queue_call));
    queue->spare_count--;
    return list_take(&queue->spare_calls, struct queue_call, call.node);
}

/* Only once for each queue, as it searches. */
static void expire(struct queue *queue, uint64_t cookie)
{
    queue->has_expired = true;
    if (cookie == queue->board.cookie)
        journal_expire(queue->attachment.member);
    list_each (node, &queue->attachment.member->calls) {
        if (node == &queue->board.reader.call.node)
            continue;
        struct queue_call *call = container_of(node, struct queue_call, call.node);
        if (call->cookie == cookie)
            member_expire(&call->call);
    }
}

/* Copies the next entry out before looking at it, since the client can change it at any moment. */
static const char *take_entry(struct queue *queue)
{
    const char *ring = queue->base + queue->layout.submit_offset;
    uint32_t ring_bytes = queue->layout.submit_bytes;
    uint32_t available = atomic_load_explicit(&queue->header->submit_tail, memory_order_acquire) -
                         queue->submit_head;
    struct queue_entry entry;
    ring_read(ring, ring_bytes, queue->submit_head, &entry, sizeof(entry));
    size_t counts_bytes = queue_counts_bytes(queue, &entry);
    if (available > ring_bytes || entry.bytes > available || entry.key_bytes > NAME_MAX_BYTES ||
        entry.site_bytes > LABEL_MAX_BYTES ||
        entry.bytes != queue_entry_bytes(counts_bytes, entry.key_bytes + entry.site_bytes))
        return "its queue is corrupt";

    struct queue_call *call = call_take(queue);
    size_t tail_bytes = counts_bytes + entry.key_bytes + entry.site_bytes;
    call->entry = entry;
    call->tail = xreserve(call->tail, &call->tail_capacity, tail_bytes + 1, 1);
    ring_read(ring, ring_bytes, queue->submit_head + (uint32_t)sizeof(entry), call->tail,
              tail_bytes);
    call->tail[tail_bytes] = '\0';
    queue->submit_head += entry.bytes;

    const char *wrong = NULL;
    if (entry.flags == ENTRY_ABORT && entry.cookie && !queue->has_expired) {
        expire(queue, entry.cookie);
    } else if (entry.flags == ENTRY_ABORT) {
        member_abort(queue->attachment.member, call->tail + counts_bytes);
    } else if (entry.flags == ENTRY_NOTICE && queue->board.memory) {
        worker_stir(queue->attachment.worker);
        queue->board.cookie = entry.cookie;
        journal_notice(queue->attachment.member, entry.tag, entry.timeout_ms, entry.waited_ns);
    } else if (!(wrong = queue_decode(queue, &entry, call))) {
        if (queue->just_woken && !kind_is_p2p(entry.shape.kind))
            unpark_group(queue);
        queue->just_woken = false;
        if (call->slot)
            ready_watch(queue, call, false);
        heap_take(queue, call);
        attachment_submit(&queue->attachment, &call->call);
        return NULL;
    }
    call_give(queue, call);
    return wrong;
}

static bool poll_queue(struct poller *poller)
{
    struct queue *queue = container_of(poller, struct queue, poller);
    struct member *member = queue->attachment.member;
    const char *wrong = NULL;
    bool busy = flush_backlog(queue);
    cpu_hint_publish(&queue->header->worker_cpu, queue->attachment.worker->cpu);

    uint32_t copies = atomic_load_explicit(&queue->header->copies_done, memory_order_acquire) -
                      queue->copies_done;
    if (copies) {
        busy = true;
        worker_serve(queue->attachment.worker, member->group->roster->uid);
        /* Each copy may bring another. So a client that could report those that it has not been
         * shown would keep this thread to itself, and fill the backlog without end. */
        bool shown = copies <= queue->copies_asked - queue->copies_done;
        queue->copies_done += copies;
        if (!shown || !member_copied(member, copies))
            wrong = "its queue is corrupt";
    }
    if (has_entries(queue)) {
        busy = true;
        for (int taken = 0; !wrong && taken < ENTRIES_PER_TURN && has_entries(queue); taken++)
            wrong = take_entry(queue);
        atomic_store_explicit(&queue->header->submit_head, queue->submit_head,
                              memory_order_release);
    }

    uint64_t now = queue->attachment.worker->engine.now;
    if (wrong)
        violate(queue, wrong);
    else if (busy)
        queue->active_at = now;
    else if (now - queue->active_at > IDLE_LIMIT)
        park(poller);
    return busy;
}

/* ---- Life ---- */

static uint64_t windows_offset(const struct queue *queue)
{
    return queue->layout.arena_offset + queue->layout.arena_bytes;
}

static void attach(struct attachment *attachment)
{
    struct queue *queue = container_of(attachment, struct queue, attachment);
    attachment->worker->listening++;
    member_attach(attachment->member, &queue->ops, queue->base + windows_offset(queue));
    if (queue->board.memory)
        attachment->member->journal = &queue->board.reader;
    if (worker_add_doorbell(attachment->worker, &queue->doorbell))
        violate(queue, "the daemon cannot watch any more queues");
}

static void queue_free(struct attachment *attachment)
{
    struct queue *queue = container_of(attachment, struct queue, attachment);
    while (!list_empty(&queue->spare_calls))
        call_free(list_take(&queue->spare_calls, struct queue_call, call.node));
    buffer_fini(&queue->backlog);
    heap_fini(queue);
    board_leave(queue);
    if (queue->base)
        shared_unmap(attachment->context, queue->base, queue->layout.bytes, queue->fd);
    const int fds[] = {queue->fds[0], queue->fds[1], queue->fds[2], queue->doorbell.fd};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    client_memory_release(queue->memory);
    free(queue);
}

static void lay_out(struct queue *queue, const struct context *context, const struct roster *roster)
{
    Colld__Client__Joined *layout = &queue->layout;
    uint32_t largest = queue_entry_bytes(2 * sizeof(uint64_t) * roster->layout.size,
                                         NAME_MAX_BYTES + LABEL_MAX_BYTES);
    colld__client__joined__init(layout);
    layout->submit_offset = round_up(sizeof(struct queue_header), PAGE_BYTES);
    for (layout->submit_bytes = SUBMIT_MIN_BYTES; layout->submit_bytes < 2 * largest;)
        layout->submit_bytes *= 2;
    layout->event_offset = layout->submit_offset + layout->submit_bytes;
    layout->event_count = EVENT_COUNT;
    colld__client__board__init(&queue->board.layout);
    queue->board.layout.journal_offset =
        layout->event_offset + EVENT_COUNT * sizeof(struct queue_event);
    layout->arena_offset =
        round_up(queue->board.layout.journal_offset + sizeof(struct journal), PAGE_BYTES);
    layout->arena_bytes = ARENA_BYTES;
    layout->arena_call_bytes = ARENA_CALL_BYTES;
    layout->bytes =
        windows_offset(queue) + member_window_bytes(&context->workers->engine, &roster->tuning);
}

static bool acquire(struct queue *queue, uint32_t uid, struct text *why)
{
    struct context *context = queue->attachment.context;
    queue->doorbell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!reserve_allows_descriptor(&context->reserve, queue->doorbell.fd, DESCRIPTOR_FOR_JOB, why))
        return false;
    queue->fds[1] = shared_lend(context, queue->doorbell.fd, why);
    if (queue->fds[1] >= 0 && heap_init(queue, uid, why))
        queue->base = shared_map(context, "colld-queue", queue->layout.bytes, &queue->fd, why);
    if (queue->base)
        queue->fds[0] = shared_lend(context, queue->fd, why);
    return queue->fds[0] >= 0;
}

static struct queue *blank_queue(struct context *context, const struct roster *roster,
                                 struct client_memory *memory, struct text *why)
{
    static const struct attachment_ops ops = {attach, detach, queue_free, board_make};
    struct queue *queue = xmalloc(sizeof(*queue));
    *queue = (struct queue){
        .fds = {-1, -1, -1},
        .doorbell = {-1, on_doorbell},
        .ops = {on_complete, on_copy, on_broken, on_released, queue_save_call, queue_restore_call},
        .poller = {.poll = poll_queue, .park = park, .needs_cpu = needs_cpu},
        .parked = {.needs_cpu = needs_cpu_while_parked},
        .ringer = {.poll = ring},
        .backlog_max = CALLS_IN_FLIGHT_MAX * sizeof(struct queue_event)};
    if (!attachment_init(&queue->attachment, &ops, context, roster, why)) {
        free(queue);
        return NULL;
    }
    queue->memory = client_memory_hold(memory);
    list_init(&queue->ringer.node);
    list_init(&queue->parked.node);
    list_init(&queue->poller.node);
    list_init(&queue->spare_calls);
    ready_init(queue);
    return queue;
}

struct queue *queue_new(struct context *context, const struct roster *roster,
                        struct client_memory *memory, struct text *why)
{
    struct queue *queue = blank_queue(context, roster, memory, why);
    if (!queue)
        return NULL;
    lay_out(queue, context, roster);
    if (!acquire(queue, roster->uid, why)) {
        attachment_discard(&queue->attachment);
        return NULL;
    }
    queue->header = (struct queue_header *)queue->base;
    queue->header->parked = 1;
    return queue;
}

struct queue *queue_adopt(struct context *context, const struct roster *roster,
                          struct client_memory *memory, const Colld__Client__Joined *layout, int fd,
                          int doorbell, struct text *why)
{
    uint64_t windows = layout->bytes - layout->arena_offset - layout->arena_bytes;
    if (layout->event_count != EVENT_COUNT ||
        windows < member_window_bytes(&context->workers->engine, &roster->tuning)) {
        text_set(why, "the ranks' queues are laid out in a way that it cannot use");
        return NULL;
    }
    struct queue *queue = blank_queue(context, roster, memory, why);
    if (!queue || !heap_init(queue, roster->uid, why))
        return NULL;
    queue->layout = *layout;
    queue->layout.base = (ProtobufCMessage){layout->base.descriptor}; /* it borrows nothing */
    queue->layout.board = NULL;
    queue->fd = fd;
    queue->doorbell.fd = doorbell;
    queue->base = shared_map_again(context, fd, layout->bytes, why);
    queue->header = (struct queue_header *)queue->base;
    return queue->base ? queue : NULL;
}

void queue_take_fds(struct queue *queue, int fds[QUEUE_FDS])
{
    memcpy(fds, queue->fds, sizeof(queue->fds));
    queue->fds[0] = queue->fds[1] = queue->fds[2] = -1;
}
