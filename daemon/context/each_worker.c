#include "daemon/context/each_worker.h"

static void finish(struct task *task)
{
    struct each_worker *each = container_of(task, struct each_worker, task);
    struct context *context = each->context;
    each->done(each);
    context_release(context);
}

static void visit_next(struct task *task)
{
    struct each_worker *each = container_of(task, struct each_worker, task);
    struct context *context = each->context;
    struct worker *worker = &context->workers[each->next++];
    worker_stir(worker);
    if (each->visit)
        each->visit(each, &worker->engine);
    if (each->next < context->self->workers)
        mailbox_post(&context->workers[each->next].mailbox, task, visit_next);
    else
        mailbox_post(context->mailbox, task, finish);
}

void each_worker_start(struct each_worker *each, struct context *context)
{
    each->context = context;
    each->next = 0;
    context_hold(context);
    mailbox_post(&context->workers[0].mailbox, &each->task, visit_next);
}
