#include "daemon/context/each_worker.h"

#include <stdlib.h>

#include "proto/support/phrases.h"
#include "proto/support/timer.h"

#define PATIENCE (2 * SECOND)

/* It goes to the worker and back even if it has been given up. */
struct visit {
    struct task task;
    struct context *context;
    uint32_t worker;
    uint64_t posted;
    _Atomic(struct each_worker *) unclaimed; /* whichever side takes it goes on with it */
    struct each_worker *visited;
    uv_timer_t patience;
};

static void visit_next(struct each_worker *each);

static void free_visit(uv_handle_t *patience)
{
    free(container_of(patience, struct visit, patience));
}

static void on_back(struct task *task)
{
    struct visit *visit = container_of(task, struct visit, task);
    visit->context->stuck_since[visit->worker] = 0;
    uv_close((uv_handle_t *)&visit->patience, free_visit);
    if (visit->visited)
        visit_next(visit->visited);
    context_release(visit->context);
}

static void on_worker(struct task *task)
{
    struct visit *visit = container_of(task, struct visit, task);
    struct worker *worker = &visit->context->workers[visit->worker];
    struct each_worker *each = visit->visited = atomic_exchange(&visit->unclaimed, NULL);
    if (each && each->visit) {
        worker_stir(worker);
        engine_read_journals(&worker->engine);
        each->visit(each, &worker->engine);
    }
    mailbox_post(visit->context->mailbox, task, on_back);
}

static void on_impatience(uv_timer_t *timer)
{
    struct visit *visit = container_of(timer, struct visit, patience);
    if (timer_is_early(timer, on_impatience, visit->posted + PATIENCE))
        return;
    struct each_worker *each = atomic_exchange(&visit->unclaimed, NULL);
    if (!each)
        return;
    uint64_t *since = &visit->context->stuck_since[visit->worker];
    *since = *since ? *since : visit->posted;
    each->incomplete = true;
    visit_next(each);
}

static void finish(struct task *task)
{
    struct each_worker *each = container_of(task, struct each_worker, task);
    struct context *context = each->context;
    each->running = false;
    each->done(each);
    context_release(context);
}

static void visit_next(struct each_worker *each)
{
    struct context *context = each->context;
    for (; each->next < context->self->workers && context->stuck_since[each->next]; each->next++)
        each->incomplete = true;
    if (each->next == context->self->workers) {
        mailbox_post(context->mailbox, &each->task, finish);
        return;
    }
    struct visit *visit = xmalloc(sizeof(*visit));
    *visit = (struct visit){
        .context = context, .worker = each->next++, .posted = clock_now(), .unclaimed = each};
    uv_timer_init(context->loop, &visit->patience);
    timer_start_until(&visit->patience, on_impatience, visit->posted + PATIENCE);
    context_hold(context);
    mailbox_post(&context->workers[visit->worker].mailbox, &visit->task, on_worker);
}

void each_worker_start(struct each_worker *each, struct context *context)
{
    *each = (struct each_worker){each->visit, each->done, .running = true, .context = context};
    context_hold(context);
    visit_next(each);
}

bool each_worker_find_stuck(const struct context *context, uint64_t duration, struct text *why)
{
    for (uint32_t i = 0; i < context->self->workers; i++) {
        uint64_t stuck_for = clock_now() - context->stuck_since[i];
        if (!context->stuck_since[i] || stuck_for < duration)
            continue;
        text_set(why, "worker %u of the daemon on %s has been stuck for ", i, context->self->name);
        phrase_duration(why, stuck_for);
        return true;
    }
    return false;
}
